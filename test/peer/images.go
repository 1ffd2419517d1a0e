package peer

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"muster/internal/lab"
)

func controlPlaneOnly(program string) bool {
	return slices.Contains([]string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}, program)
}

// makeImages assembles each image that kubeadm asks for, and flannel's, unless that has been done.
func (k *Kubeadm) makeImages(ctx context.Context, host *lab.Host) error {
	if k.images != nil {
		return nil
	}
	if err := host.CopyIn(filepath.Join(k.Programs, "kubeadm"), "/usr/local/bin/kubeadm"); err != nil {
		return err
	}
	version, err := host.Output(ctx, "kubeadm", "version", "--output", "short")
	if k.version = strings.TrimSpace(version); err != nil {
		return err
	}
	list, err := host.Output(ctx, "kubeadm", "config", "images", "list", "--kubernetes-version", k.version, "--image-repository", "localhost/peer")
	if err != nil {
		return err
	}
	k.images = map[string]string{}
	for _, reference := range append(strings.Fields(list), "localhost/peer/flannel:1") {
		tag, err := name.NewTag(reference)
		if err != nil {
			return err
		}
		program := path.Base(tag.RepositoryStr())
		k.images[program] = filepath.Join(k.Scratch, program+".tar")
		if err := k.makeImage(ctx, tag, program); err != nil {
			return err
		}
	}
	return nil
}

// makeImage writes an image that holds the program alone. kube-proxy's also has nft, which it runs.
func (k *Kubeadm) makeImage(ctx context.Context, tag name.Tag, program string) error {
	source := filepath.Join(k.Programs, program)
	if program == "pause" {
		source = k.packedFile(program)
	}
	args := []string{"--create", "--dereference", "--owner=0", "--group=0", "--transform", "s,^" + program + "$,usr/local/bin/&,", "--directory", filepath.Dir(source), program}
	if program == "kube-proxy" {
		const nft = "/usr/sbin/nft"
		libraries, err := exec.CommandContext(ctx, "ldd", nft).Output()
		if err != nil {
			return err
		}
		args = slices.Concat(args, []string{nft}, regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1))
	}
	files, err := exec.CommandContext(ctx, "tar", args...).Output()
	if err != nil {
		return err
	}
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{program}, Env: []string{"PATH=/usr/local/bin:/usr/sbin"}},
	})
	if err == nil {
		built, err = mutate.AppendLayers(built, static.NewLayer(files, types.DockerUncompressedLayer))
	}
	if err != nil {
		return err
	}
	archive, err := os.Create(k.images[program])
	if err != nil {
		return err
	}
	return errors.Join(tarball.Write(tag, built, archive), archive.Close())
}
