package state_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
)

func stat(path string) fs.FileInfo { return testkit.Must(os.Stat(path)) }

func TestWriteFileReplacesWholeFilesForTheOwnerAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "file")
	testkit.OK(t, state.WriteFile(path, []byte("old")))
	first := stat(path)
	testkit.Equal(t, first.Mode(), 0o600)
	testkit.Equal(t, stat(filepath.Dir(path)).Mode().Perm(), 0o700)

	testkit.OK(t, state.WriteFileMode(path, []byte("old"), 0o644))
	testkit.Equal(t, os.SameFile(stat(path), first), true)
	testkit.Equal(t, stat(path).Mode(), 0o644)

	testkit.OK(t, state.WriteFile(path, []byte("new")))
	testkit.Equal(t, os.SameFile(stat(path), first), false)
	testkit.Equal(t, stat(path).Mode(), 0o600)
	testkit.Equal(t, contents(filepath.Dir(path)), map[string]string{"file": "new"})
}

func TestWriteFileSparesWhatIsNotAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "socket")
	testkit.OK(t, syscall.Mknod(path, syscall.S_IFSOCK|0o600, 0))
	testkit.Code(t, state.WriteFile(path, []byte("data")), finding.ConfigInvalid)
	testkit.Equal(t, stat(path).Mode().Type(), fs.ModeSocket)
}

func TestExplainWrite(t *testing.T) {
	for cause, want := range map[error]finding.Code{
		syscall.ENOSPC: finding.DiskFull, syscall.EDQUOT: finding.DiskFull, syscall.EROFS: finding.HostUnsupported, errors.New("odd"): finding.Unknown,
	} {
		testkit.Equal(t, finding.From(state.ExplainWrite("file", &fs.PathError{Err: cause})).Code, want)
	}
}
