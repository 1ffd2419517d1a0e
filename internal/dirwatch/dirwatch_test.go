package dirwatch

import (
	"os"
	"path/filepath"
	"testing"

	"muster/internal/testkit"
)

func TestFolderThatIsSwappedForAnotherIsWatchedAgain(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "folder")
	watcher := testkit.Must(New())
	defer watcher.Close()
	for range 100 {
		testkit.OK(t, os.Mkdir(folder, 0o700))
		added := make(chan error, 1)
		go func() { added <- watcher.Add(folder) }()
		testkit.OK(t, testkit.Receive(t, added))
		testkit.OK(t, os.Rename(folder, folder+".old"))
		testkit.OK(t, os.Remove(folder+".old"))
		testkit.Receive(t, watcher.Changes())
	}
}
