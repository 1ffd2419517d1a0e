// Package image assembles the workload's image archive, with no registry.
package image

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"muster/internal/state"
)

// Name is the workload's usual name.
const Name = "localhost/muster/workload:1"

// Build compiles the workload, and writes it with busybox to path, as a Docker
// archive. Each name gives an image with an ID of its own. The working directory
// must be inside the module.
func Build(path, imageName string) error { return BuildFor(runtime.GOARCH, path, imageName) }

// BuildFor is Build for an architecture. Only this machine's own has busybox.
func BuildFor(architecture, path, imageName string) error {
	tag, err := name.NewTag(imageName)
	if err != nil {
		return err
	}
	files, err := rootFiles(architecture)
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil })
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/bin/workload"}, Cmd: []string{"serve"}, Env: []string{"PATH=/bin"},
			Labels: map[string]string{"org.opencontainers.image.title": imageName},
		},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	var archive bytes.Buffer
	if err := tarball.Write(tag, image, &archive); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return state.WriteFileMode(path, archive.Bytes(), 0o644)
}

// rootFiles returns the image's file system as a tar.
func rootFiles(architecture string) ([]byte, error) {
	workload, err := compile(architecture)
	if err != nil {
		return nil, err
	}
	busybox, applets, err := staticBusybox()
	if err != nil {
		return nil, err
	}
	var files bytes.Buffer
	writer := tar.NewWriter(&files)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		err = errors.Join(err, writer.WriteHeader(&header))
		_, writeErr := writer.Write(content)
		err = errors.Join(err, writeErr)
	}
	add(tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}, nil)
	add(tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "bin/workload", Mode: 0o755}, workload)
	if architecture == runtime.GOARCH {
		add(tar.Header{Name: "bin/busybox", Mode: 0o755}, busybox)
	} else {
		applets = nil
	}
	for _, applet := range applets {
		if applet != "busybox" {
			add(tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777}, nil)
		}
	}
	err = errors.Join(err, writer.Close())
	return files.Bytes(), err
}

func compile(architecture string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "workload")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program := filepath.Join(dir, "workload")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "muster/test/workload")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+architecture)
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compile the workload: %w\n%s", err, output)
	}
	return os.ReadFile(program)
}

func staticBusybox() (program []byte, applets []string, err error) {
	const fix = "install Debian's busybox-static, or its equal"
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %s", err, fix)
	}
	if program, err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	parsed, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || slices.ContainsFunc(parsed.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, nil, fmt.Errorf("%s is not a static program: %s", path, fix)
	}
	list, err := exec.Command(path, "--list").Output()
	return program, strings.Fields(string(list)), err
}

// WithNoise returns the archive's image with one more layer, which no node can have yet.
func WithNoise(path string) (v1.Image, error) {
	base, err := tarball.ImageFromPath(path, nil)
	if err != nil {
		return nil, err
	}
	noise, err := random.Layer(1<<20, types.DockerLayer)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, noise)
}
