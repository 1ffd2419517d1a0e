package offline

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/state"
	"muster/internal/testkit"
)

func makeTree(t *testing.T, root string, files ...string) {
	for _, file := range files {
		path, target, isLink := strings.Cut(file, " -> ")
		testkit.OK(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		if isLink {
			testkit.OK(t, os.Symlink(filepath.Join(root, target), filepath.Join(root, path)))
		} else {
			testkit.OK(t, os.WriteFile(filepath.Join(root, path), []byte("1\n"), 0o600))
		}
	}
}

func TestWhatAWipeLeaves(t *testing.T) {
	for name, c := range map[string]struct {
		before, after []string
		purge         bool
	}{
		"all of Muster's goes":       {[]string{"data/format", "data/etcd/db", "data/backups/.muster"}, nil, false},
		"volumes stay, stamped":      {[]string{"data/format", "data/bin/node", "data/storage/v/file"}, []string{"data/format", "data/storage/v/file"}, false},
		"unless purged":              {[]string{"data/format", "data/storage/v/file", "data/notes.txt"}, []string{"data/notes.txt"}, true},
		"nothing goes with no stamp": {[]string{"data/backups/theirs", "data/images/photo"}, []string{"data/backups/theirs", "data/images/photo"}, true},
		"etcd's data that was set aside stays": {
			[]string{"data/format", "data/set-aside/1/node.key", "data/set-aside/2/etcd/db", "data/set-aside/2/pki/key"},
			[]string{"data/format", "data/set-aside/2/etcd/db", "data/set-aside/2/pki/key"}, false,
		},
		"unless that is purged": {[]string{"data/format", "data/set-aside/2/etcd/db"}, nil, true},
		"no link is followed": {
			[]string{"data/format", "disk/logs/app.log", "disk/volumes/file", "data/logs -> disk/logs", "data/storage -> disk/volumes"},
			[]string{"data/format", "data/storage", "disk/logs/app.log", "disk/volumes/file"}, true,
		},
		"the data directory is a link": {[]string{"disk/format", "disk/etcd/db", "disk/storage/file", "data -> disk"}, []string{"data", "disk/format", "disk/storage/file"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			makeTree(t, root, c.before...)
			testkit.OK(t, testkit.Err(wipeDataDir(state.Paths{Data: filepath.Join(root, "data")}, c.purge)))
			var left []string
			testkit.OK(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					left = append(left, path)
				}
				return err
			}))
			testkit.Equal(t, left, c.after)
		})
	}
}

func TestPurgeSparesWhatWasThereBeforeMuster(t *testing.T) {
	paths := state.Paths{Data: t.TempDir(), Run: t.TempDir()}
	makeTree(t, paths.Data, "storage/theirs")
	testkit.Must(paths.Create()).Release()
	makeTree(t, paths.Data, "backups/ours")
	testkit.Must(paths.Create()).Release()
	testkit.Equal(t, testkit.Must(wipeDataDir(paths, true)), []string{paths.Volumes()})
	testkit.Equal(t, len(testkit.Must(os.ReadDir(paths.Data))), 1)
	testkit.Equal(t, state.Exists(paths.InData("storage", "theirs")), true)
}
