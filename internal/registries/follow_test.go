package registries

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
	"muster/internal/testkit"
)

type node struct {
	t     *testing.T
	file  string
	paths state.Paths
	*Follower
}

func newNode(t *testing.T, text string) *node {
	n := &node{t: t, file: write(t, folder(t)+"/registries.yaml", text), paths: state.Paths{Data: t.TempDir()}}
	n.reboot()
	return n
}

func (n *node) reboot() {
	n.paths.Run = n.t.TempDir()
	n.Follower = NewFollower(n.file, n.paths, forwarderAddress)
}

func (n *node) save(text string) error {
	write(n.t, n.file, text)
	_ = n.Step()
	return n.Step()
}

func (n *node) want(err error, broken bool, hosts ...string) {
	n.t.Helper()
	if finding.Is(err, finding.ConfigInvalid) != broken || !broken && err != nil {
		n.t.Errorf("the outcome is %v", err)
	}
	entries, _ := os.ReadDir(HostsDir(n.paths))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	testkit.Equal(n.t, slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ":443") }), hosts)
}

func TestFirstStartWithABrokenFileAppliesItsSoundEntries(t *testing.T) {
	n := newNode(t, "mirrors:\n  a: {endpoint: m}\n  b: {endpoints: m}\n")
	n.want(n.Step(), true, "a")
}

func TestBrokenFileRemovesNothingEvenAcrossAReboot(t *testing.T) {
	n := newNode(t, "mirrors:\n  a: {endpoint: first}\n  b: {endpoint: first}\n")
	n.want(n.Step(), false, "a", "b")
	n.want(n.save("mirrors:\n  a:\n  endpoint: second\n  c: {endpoint: second}\n"), true, "a", "b", "c")
	n.reboot()
	n.want(n.Step(), true, "a", "b", "c")
	c, _ := InForce(n.file, n.paths)
	testkit.Equal(t, c.Mirrors["a"].Endpoints, []string{"https://first/v2"})

	n.want(n.save("mirrors: {c: {endpoint: second}}"), false, "c")
	n.want(n.save(""), false)
	if routes, _ := os.ReadFile(RoutesFile(n.paths)); string(routes) != "{}" {
		t.Errorf("the routes that are left: %s", routes)
	}
}

func TestFileCaughtWhileBeingWrittenIsNotTakenForEmpty(t *testing.T) {
	n := newNode(t, "mirrors: {a: {endpoint: m}}")
	n.want(n.Step(), false, "a")
	write(t, n.file, "")
	n.want(n.Step(), false, "a")
	n.want(n.save("mirrors: ["), true, "a")
}

// Each version of the file adds a registry, and names it in the entry for "*".
func TestPullNeverSeesHalfAChange(t *testing.T) {
	n := newNode(t, "")
	n.want(n.Step(), false)
	inFolder := func(name string) string { return filepath.Join(HostsDir(n.paths), name, "hosts.toml") }
	named := ""
	for version := range 12 {
		added := fmt.Sprintf("r%d.test:5000", version)
		named += fmt.Sprintf("  %s: {endpoint: own.test}\n", added)
		saved := make(chan error, 1)
		go func() { saved <- n.save(fmt.Sprintf("mirrors:\n  '*': {endpoint: all.%s}\n%s", added, named)) }()
		for applying := true; applying; {
			applying = len(saved) == 0
			forAll, _ := os.ReadFile(inFolder("_default"))
			_, noFolder := os.Stat(filepath.Dir(inFolder(added)))
			_, noFile := os.Stat(inFolder(added))
			begun := noFolder == nil || strings.Contains(string(forAll), added)
			if noFile != nil && (begun || !applying) {
				t.Errorf("a pull from %s would pass its mirror by", added)
				break
			}
		}
		if err := <-saved; err != nil {
			t.Fatal(err)
		}
	}
}

func TestChangesAreTakenUpWithNoPoll(t *testing.T) {
	const text = "mirrors:\n  %s: {endpoint: m}\n"
	for name, prepare := range map[string]func(t *testing.T, file string) (written string){
		"a file that is edited": func(t *testing.T, file string) string { return write(t, file, fmt.Sprintf(text, "old")) },
		"a folder that is made later": func(t *testing.T, file string) string {
			testkit.OK(t, os.Remove(filepath.Dir(file)))
			return file
		},
		"the target of a link": func(t *testing.T, file string) string {
			target := write(t, t.TempDir()+"/elsewhere.yaml", fmt.Sprintf(text, "old"))
			testkit.OK(t, os.Symlink(target, file))
			return target
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := &node{t: t, file: t.TempDir() + "/registries.yaml", paths: state.Paths{Data: t.TempDir()}}
			written := prepare(t, n.file)
			n.reboot()
			// The first step learns the files' names, and two more settle on them.
			testkit.OK(t, errors.Join(n.Step(), n.Step(), n.Step()))
			var steps latest.Value[int]
			testkit.Go(t, func(ctx context.Context) {
				n.Run(ctx, time.Hour, func(error) { steps.Update(func(count int) int { return count + 1 }) })
			})
			// A step that follows a stir shows that the folders are watched.
			for ctx := testkit.Context(t); steps.Get() == 0 && latest.Sleep(ctx, 10*time.Millisecond); {
				testkit.OK(t, os.WriteFile(filepath.Join(foldersOf([]string{written})[0], "stir"), nil, 0o600))
			}
			testkit.OK(t, os.MkdirAll(filepath.Dir(written), 0o700))
			write(t, written, fmt.Sprintf(text, "new"))
			testkit.Await(t, &steps, func(int) bool { return state.Exists(filepath.Join(HostsDir(n.paths), "new", "hosts.toml")) })
		})
	}
}
