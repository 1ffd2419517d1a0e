package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestWhichUpgradesOfAServerAreRefused(t *testing.T) {
	peer := func(role roster.Role, kubernetes string) []roster.Peer {
		return []roster.Peer{{ID: "other", Name: "other", Role: role, Machine: roster.Machine{Kubernetes: kubernetes}}}
	}
	for name, c := range map[string]struct {
		had     string
		peers   []roster.Peer
		refusal string
	}{
		"the next minor":                {"v1.36.4", peer(roster.Agent, "v1.34.0"), ""},
		"an earlier patch":              {"v1.37.9", nil, ""},
		"a restart amid an upgrade":     {"v1.37.0", peer(roster.Server, "v1.38.0"), ""},
		"catching up":                   {"v1.36.0", peer(roster.Server, "v1.38.0"), ""},
		"back":                          {"v1.38.0", nil, "cannot go back"},
		"over a minor":                  {"v1.35.0", nil, "one minor version"},
		"away from another server":      {"v1.36.0", peer(roster.Server, "v1.35.0"), "until other has been upgraded"},
		"out of an agent's reach":       {"v1.36.0", peer(roster.Agent, "v1.33.0"), "until other has been upgraded"},
		"a kubelet of no known version": {"v1.36.0", peer(roster.Agent, ""), ""},
	} {
		err := upgradeProblem("self", state.Build{Muster: "v0.1.0", Kubernetes: c.had}, c.peers, "v1.37.1")
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(finding.From(err).Text(), c.refusal) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// unwritable returns a member whose membership cannot be saved.
func unwritable(t *testing.T, role roster.Role) (*member, context.Context) {
	ctx, end := context.WithCancelCause(t.Context())
	t.Cleanup(func() { end(nil) })
	m := &member{node: &node{paths: state.Paths{Data: t.TempDir()}, end: end}, self: roster.Peer{ID: "self", Role: role}, keeper: &join.Keeper{}}
	testkit.OK(t, os.Mkdir(m.paths.Membership(), 0o700))
	return m, ctx
}

func TestMemoryNeverRunsAheadOfTheDisk(t *testing.T) {
	m, _ := unwritable(t, roster.Agent)
	confirm := func(saved *state.Membership) { saved.Confirmed = true }
	testkit.Equal(t, m.remember(confirm) != nil, true)
	testkit.Equal(t, m.remembered().Confirmed, false)
	testkit.OK(t, os.Remove(m.paths.Membership()))
	testkit.OK(t, m.remember(confirm))
	testkit.Equal(t, m.remembered().Confirmed, true)
}

func TestRemovedServerStopsServingThoughItsDiskIsFull(t *testing.T) {
	m, run := unwritable(t, roster.Server)
	m.keeper.Trouble.Set(finding.New(finding.NodeRemoved, "removed"))
	_ = m.followVerdict(run)
	heard, ended := errors.AsType[removal](context.Cause(run))
	testkit.Equal(t, ended && heard.memberID == "self" && errors.Is(heard, errRestart), true)
}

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
