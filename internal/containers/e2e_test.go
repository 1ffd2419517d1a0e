//go:build e2e

package containers

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/nstest"
	"muster/internal/payload"
	"muster/internal/state"
)

// newRuntime uses the programs that `make programs` leaves behind.
func newRuntime(t *testing.T) Runtime {
	dir, err := filepath.Abs("../../build/" + runtime.GOARCH)
	must(t, err)
	must(t, unix.Mount("tmpfs", "/var/lib", "tmpfs", 0, ""))
	return Runtime{Paths: state.NewPaths(state.DefaultDataDir), Programs: payload.Programs{Dir: dir}, RestrictOOMScore: true}
}

func startContainerd(t *testing.T, r Runtime) {
	process := r.Process()
	must(t, process.Prepare(t.Context()))
	command := exec.CommandContext(t.Context(), process.Path, process.Args...)
	command.Args[0], command.Env, command.Stderr = process.Name, process.Env, os.Stderr
	must(t, command.Start())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, process.Ready(ctx))
}

func ociArchive(t *testing.T, name, architecture string) []byte {
	files := []tarFile{{"oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)}}
	blob := func(mediaType string, data []byte) string {
		files = append(files, tarFile{fmt.Sprintf("blobs/sha256/%x", sha256.Sum256(data)), data})
		return fmt.Sprintf(`"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%x","size":%d`, mediaType, sha256.Sum256(data), len(data))
	}
	layer, err := tarOf(tarFile{"name", bytes.Repeat([]byte(name), 20000)})
	must(t, err)
	config := fmt.Appendf(nil, `{"os":"linux","architecture":%q,"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, architecture, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"config":{%s},"layers":[{%s}]}`, blob("config.v1+json", config), blob("layer.v1.tar", layer))
	index := fmt.Appendf(nil, `{"schemaVersion":2,"manifests":[{%s,"annotations":{"org.opencontainers.image.ref.name":%q}}]}`, blob("manifest.v1+json", manifest), name)
	archive, err := tarOf(append(files, tarFile{"index.json", index})...)
	must(t, err)
	return archive
}

func pinnedNames(t *testing.T, r Runtime) []string {
	images, err := r.List(t.Context())
	must(t, err)
	var names []string
	for _, image := range images {
		if image.Pinned && image.Size > 0 {
			names = append(names, image.Name)
		}
	}
	return names
}

func TestContainerdTakesTheDropFolder(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		r := newRuntime(t)
		drop := func(name string, data []byte) { must(t, state.WriteFile(filepath.Join(r.Paths.Images(), name), data)) }
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, err := zipper.Write(ociArchive(t, "gz:1", runtime.GOARCH))
		must(t, errors.Join(err, zipper.Close()))
		encoder, err := zstd.NewWriter(nil)
		must(t, err)
		late := ociArchive(t, "example.test/late:1", runtime.GOARCH)
		drop("a.tar.gz", zipped.Bytes())
		drop("b.tar.zst", encoder.EncodeAll(ociArchive(t, "example.test/zst:1", runtime.GOARCH), nil))
		drop("cut.tar", late[:len(late)/2])
		drop("foreign.tar", ociArchive(t, "gz:1", "s390x"))
		drop("nameless.tar", ociArchive(t, "latest", runtime.GOARCH))
		drop("notes.txt", []byte("not an image"))

		var board finding.Board
		imported := make(chan struct{})
		go func() {
			if err := r.ServeImages(t.Context(), &board, slog.New(slog.DiscardHandler), func() { close(imported) }); err != nil {
				t.Error(err)
			}
		}()
		startContainerd(t, r)
		<-imported
		want := []string{"docker.io/library/gz:1", "example.test/zst:1", SandboxImage}
		if got := pinnedNames(t, r); !slices.Equal(got, want) {
			t.Errorf("pinned images are %q, want %q", got, want)
		}
		for _, f := range board.Current() {
			t.Log(f.Text())
			if f.Code != finding.ImageUnreadable || !strings.Contains(f.Summary, r.Paths.Images()) {
				t.Errorf("unexpected finding %v", f)
			}
		}
		if got := len(board.Current()); got != 4 {
			t.Errorf("%d findings for 4 bad archives", got)
		}

		drop("cut.tar", late)
		for _, name := range []string{"foreign.tar", "nameless.tar", "notes.txt"} {
			must(t, os.Remove(filepath.Join(r.Paths.Images(), name)))
		}
		eventually(t, "the findings clear", func() bool { return len(board.Current()) == 0 })
		if got := pinnedNames(t, r); !slices.Contains(got, "example.test/late:1") {
			t.Errorf("the completed archive is not among %q", got)
		}
		must(t, r.StopPods(t.Context()))
	})
}
