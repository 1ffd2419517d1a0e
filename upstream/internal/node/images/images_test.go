package images

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"io"
	"slices"
	"strings"
	"testing"

	"muster/contract"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestChoose(t *testing.T) {
	manifest := func(imageName, refName, platform string) ocispec.Descriptor {
		return ocispec.Descriptor{
			Annotations: map[string]string{images.AnnotationImageName: imageName, ocispec.AnnotationRefName: refName},
			Platform:    new(platforms.MustParse("linux/" + platform)),
		}
	}
	for _, c := range []struct {
		manifests []ocispec.Descriptor
		want      string
	}{
		{[]ocispec.Descriptor{manifest("busybox", "latest", "amd64")}, "docker.io/library/busybox:latest"},
		{[]ocispec.Descriptor{manifest("", "example.test/app:1", "amd64"), manifest("", "", "amd64")}, "example.test/app:1"},
		{[]ocispec.Descriptor{manifest("a.test/x:1", "", "amd64"), manifest("a.test/x:1", "", "s390x")}, "a.test/x:1"},
		{[]ocispec.Descriptor{manifest("a.test/x:1", "", "s390x")}, "it is for linux/s390x"},
		{[]ocispec.Descriptor{manifest("", "latest", "amd64")}, "no image in it has a name"},
		{[]ocispec.Descriptor{manifest("Not A Name", "", "amd64")}, `image name "Not A Name"`},
	} {
		records, err := choose(ocispec.Index{Manifests: c.manifests}, platforms.Only(platforms.MustParse("linux/amd64")))
		if err != nil && !strings.HasPrefix(err.Error(), c.want) || err == nil && (len(records) != 1 || records[0].Name != c.want) {
			t.Errorf("got %v and %v, want %s", records, err, c.want)
		}
	}
}

func TestWithoutAliases(t *testing.T) {
	tagged, untagged, bare := ocispec.Descriptor{Digest: "a"}, ocispec.Descriptor{Digest: "b"}, ocispec.Descriptor{Digest: "c"}
	var got []string
	for _, record := range withoutAliases([]images.Image{
		{Name: "x:1", Target: tagged}, {Name: "x:2", Target: tagged}, {Name: "x@a", Target: tagged}, {Name: "sha256:1", Target: tagged},
		{Name: "x@b", Target: untagged}, {Name: "sha256:2", Target: untagged}, {Name: "sha256:3", Target: bare},
	}) {
		got = append(got, record.Name)
	}
	if want := []string{"x:1", "x:2", "x@b", "sha256:3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDecompress(t *testing.T) {
	for format, encoded := range map[string]string{
		"plain": "746172",
		"gzip":  "1f8b08000000000002032b492c02006853546e03000000",
		"zstd":  "28b52ffd0058190000746172",
		"bzip2": "425a68393141592653594587f48c00000101802000140020002198198461772453850904587f48c0",
		"xz":    "fd377a585a000004e6d6b4460200210116000000742fe5a301000274617200004b67bb31e4407d0900011b030b2fb9101fb6f37d010000000004595a",
	} {
		data, err := hex.DecodeString(encoded)
		if err != nil {
			t.Fatal(err)
		}
		plain, err := decompress(bytes.NewReader(data))
		if err != nil {
			t.Fatalf("%s: %v", format, err)
		}
		if got, err := io.ReadAll(plain); string(got) != "tar" || err != nil {
			t.Errorf("%s gives %q and %v", format, got, err)
		}
	}
}

func TestLongZstdWindowIsTakenIfTheMachineHasRoom(t *testing.T) {
	// One raw block, in a frame with the window of 2 GiB that `zstd --long=31` gives a pipe.
	frame := append(slices.Clone(zstdMagic), 0, 21<<3, 3<<3|1, 0, 0, 't', 'a', 'r')
	plain, err := decompressZstd(bufio.NewReader(bytes.NewReader(frame)), 4<<30)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(plain); string(got) != "tar" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
	if _, err := decompressZstd(bufio.NewReader(bytes.NewReader(frame)), 512<<20); err == nil || causeOf(err) != contract.WindowTooLarge {
		t.Errorf("on a small machine: %v", err)
	}
}
