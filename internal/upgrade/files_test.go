package upgrade

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/blakesmith/ar"
	"github.com/cavaliergopher/cpio"

	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/version"
)

func wrap(t testing.TB, kind roster.FileKind, program []byte) []byte {
	var packed, whole bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	if kind == roster.RPM {
		entries := cpio.NewWriter(zipped)
		testkit.OK(t, cmp.Or(entries.WriteHeader(&cpio.Header{Name: "./usr/bin/muster", Size: int64(len(program))}), testkit.Err(entries.Write(program)), entries.Close(), zipped.Close()))
		// The signature has one entry and three bytes of data, and so five of padding.
		signature := slices.Concat(make([]byte, 8), []byte{0, 0, 0, 1, 0, 0, 0, 3}, make([]byte, 16+3+5))
		return slices.Concat([]byte(magics[kind]), make([]byte, 92), signature, make([]byte, 16), packed.Bytes())
	}
	entries := tar.NewWriter(zipped)
	testkit.OK(t, cmp.Or(entries.WriteHeader(&tar.Header{Name: "share/muster"}), entries.WriteHeader(&tar.Header{Name: "bin/muster", Size: int64(len(program))}),
		testkit.Err(entries.Write(program)), entries.Close(), zipped.Close()))
	if kind == roster.Tarball {
		return packed.Bytes()
	}
	members := ar.NewWriter(&whole)
	testkit.OK(t, cmp.Or(members.WriteGlobalHeader(), members.WriteHeader(&ar.Header{Name: "control.tar.gz"}),
		members.WriteHeader(&ar.Header{Name: "data.tar.gz", Size: int64(packed.Len())}), testkit.Err(members.Write(packed.Bytes()))))
	return whole.Bytes()
}

func saved(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	testkit.OK(t, os.WriteFile(path, content, 0o600))
	return path
}

// stamped makes a Muster of some program.
func stamped(t *testing.T, release version.Release, tail string) []byte {
	path := filepath.Join(t.TempDir(), "muster")
	testkit.OK(t, payload.Append(path, saved(t, append(testkit.Must(os.ReadFile("/bin/true")), tail...)), nil, release))
	return testkit.Must(os.ReadFile(path))
}

func TestEachKindOfFileIsKnownByItsContent(t *testing.T) {
	program := stamped(t, newRelease, "")
	paths := []string{saved(t, program), saved(t, program)}
	for _, kind := range []roster.FileKind{roster.Tarball, roster.Deb, roster.RPM} {
		paths = append(paths, saved(t, wrap(t, kind, program)))
	}
	request, err := Examine(paths)
	testkit.OK(t, err)
	testkit.Equal(t, request.Release, newRelease)
	var kinds []roster.FileKind
	for _, file := range request.Files {
		kinds = append(kinds, file.Kind)
		testkit.Equal(t, file.Build, payload.StampOf(paths[0]).Digest)
		testkit.Equal(t, file.Digest, testkit.Must(state.Digest(request.Paths[file.Digest])))
	}
	testkit.Equal(t, kinds, []roster.FileKind{roster.Binary, roster.Tarball, roster.Deb, roster.RPM})
}

func TestUnfitFilesAreNamed(t *testing.T) {
	program := stamped(t, newRelease, "")
	flipped, good := slices.Clone(program), saved(t, program)
	flipped[len(flipped)/2] ^= 1
	cut := func(content []byte) string { return saved(t, content[:len(content)-6]) }
	for _, c := range []struct {
		want  string
		paths []string
	}{
		{"cannot be read", []string{"/no/such/file"}},
		{"cannot be read", []string{t.TempDir()}},
		{"cut short", []string{saved(t, nil)}},
		{"cut short", []string{cut(program)}},
		{"cut short", []string{cut(wrap(t, roster.Tarball, program))}},
		{"cut short", []string{cut(wrap(t, roster.Deb, program))}},
		{"cut short", []string{cut(wrap(t, roster.RPM, program))}},
		{"not a Muster", []string{"/bin/true"}},
		{"checksum", []string{saved(t, flipped)}},
		{"v1.0.0", []string{good, saved(t, stamped(t, oldRelease, "old"))}},
		{"two builds", []string{good, saved(t, stamped(t, newRelease, "other"))}},
		{"at most 12", slices.Repeat([]string{good}, MostFiles+1)},
	} {
		_, err := Examine(c.paths)
		if err == nil {
			t.Fatalf("%v were taken, want %q", c.paths, c.want)
		}
		testkit.Contains(t, finding.From(err).Summary, c.want)
	}
}

func FuzzExtract(f *testing.F) {
	kinds := []roster.FileKind{roster.Tarball, roster.Deb, roster.RPM}
	for i, kind := range kinds {
		f.Add(uint8(i), wrap(f, kind, []byte("program")))
	}
	f.Add(uint8(1), append([]byte(ar.GLOBAL_HEADER), bytes.Repeat([]byte(" "), 60)...))
	f.Fuzz(func(t *testing.T, which uint8, file []byte) {
		kind := kinds[int(which)%len(kinds)]
		var program, again bytes.Buffer
		if extract(kind, bytes.NewReader(file), &program) != nil {
			return
		}
		testkit.OK(t, extract(kind, bytes.NewReader(wrap(t, kind, program.Bytes())), &again))
		testkit.Equal(t, again.String(), program.String())
	})
}
