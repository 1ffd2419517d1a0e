//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// workFolder is where a manual's reader keeps their files. It survives a reboot.
const workFolder = "/var/lib/work/"

// manual hands out the commands in the sh blocks of a page, in order.
type manual struct {
	t        *testing.T
	c        *harness.Cluster
	commands []string
}

func openManual(t *testing.T, c *harness.Cluster, path string) *manual {
	page, err := os.ReadFile(filepath.Join("../..", path))
	c.Must(err)
	book := &manual{t: t, c: c}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		book.commands = append(book.commands, strings.Split(block[1], "\n")...)
	}
	return book
}

// next returns the next command, which must start with the words, with each placeholder replaced by its value.
func (b *manual) next(words string, placeholders ...string) string {
	b.t.Helper()
	if len(b.commands) == 0 || !strings.HasPrefix(strings.TrimPrefix(b.commands[0], "(umask 077; "), words) {
		b.t.Fatalf("the story is at %q, and the page at %q", words, b.commands)
	}
	command := b.commands[0]
	b.commands = b.commands[1:]
	return strings.NewReplacer(placeholders...).Replace(command)
}

// do runs the next command, which is Muster's, and returns what it prints.
func (b *manual) do(on *harness.Host, words string, placeholders ...string) string {
	b.t.Helper()
	command := b.next("muster "+words, placeholders...)
	if words == "server" {
		on.Start(strings.Fields(command)[1:]...)
		on.WantLog("is ready")
		return ""
	}
	result := on.RunWith(harness.Input{Stdin: "y\n"}, "sh", "-ec", "mkdir -p "+workFolder+"; cd "+workFolder+"; "+command)
	b.c.Must(result.Err())
	return result.Stdout
}

// takeFrom splits off the first command that starts with the words, and all after it, for another scenario to run.
func (b *manual) takeFrom(words string) *manual {
	i := slices.IndexFunc(b.commands, func(command string) bool { return strings.HasPrefix(command, words) })
	rest := &manual{b.t, b.c, b.commands[i:]}
	b.commands = b.commands[:i]
	return rest
}

func (b *manual) wantFinished() {
	b.t.Helper()
	if len(b.commands) > 0 {
		b.t.Errorf("the story never ran %q", b.commands)
	}
}

// install runs the three lines with which both pages make a cluster.
func (b *manual) install() (s1, a1 *harness.Host) {
	s1, a1 = b.c.Host("s1"), b.c.Host("a1")
	for _, h := range []*harness.Host{s1, a1} {
		b.c.Must(cluster.AddImage(h.Lab, harness.Workload(b.t)))
	}
	b.do(s1, "install server")
	s1.Installed(cluster.Server)
	b.do(a1, "install agent", "TOKEN", strings.TrimSpace(b.do(s1, "token create")))
	a1.Installed(cluster.Agent)
	return s1, a1
}

func TestTheReadmesCommands(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	book, name := openManual(t, c, "README.md"), harness.NewLabName(t)
	t.Cleanup(func() { harness.Outside(t, harness.Binary(t), "lab", "down", "--yes", "--name", name) })
	// The binary is built already, and other tests are running it.
	demo := harness.Outside(t, "sh", "-ec", "cd ../..; "+book.next("make demo", "make demo", "make demo MAKE=true LAB="+name))
	wantOutput(t, demo, true, `"pod":"web"`, "The cluster is still running")
	// That one is what runs this test.
	book.next("make test")

	_, a1 := book.install()
	c.WantPodRuns(a1)
	book.wantFinished()
}

func TestGettingStarted(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	book := openManual(t, c, "docs/getting-started.md")
	s1, a1 := book.install()
	testkit.Contains(t, book.do(s1, "status"), "members: 2")
	testkit.Contains(t, book.do(s1, "kubectl get nodes"), "s1", "a1")

	// A lab host reaches no registry.
	book.do(s1, "kubectl create deployment", "nginx:1.29", image.Name)
	book.do(s1, "kubectl expose", "--target-port 80", "--target-port 8080")
	book.do(s1, "kubectl rollout status")
	fetch := book.next("curl", "ADDRESS:8000", a1.At(8000))
	c.Eventually("the Service answers", func() error {
		if page := s1.Run("sh", "-c", fetch); !strings.Contains(page.Stdout, "web-") {
			return fmt.Errorf("curl prints %q", page.Output())
		}
		return nil
	})

	book.do(s1, "backup key")
	testkit.Contains(t, s1.ReadFile(workFolder+"recovery.key"), "AGE-SECRET-KEY-")
	book.do(s1, "kubeconfig")
	carry(s1, a1, "cluster.kubeconfig")
	testkit.Contains(t, a1.Output("muster", "kubectl", "--kubeconfig", workFolder+"cluster.kubeconfig", "get", "deployments"), "web", "2/2")

	dashboard := s1.Lab.Service("ui")
	c.Must(dashboard.Start(strings.Fields(book.next("muster ui"))))
	c.Eventually("it prints its link", func() error {
		if log := testkit.Must(dashboard.Log()); !strings.Contains(log, "http://127.0.0.1:9480/open/") {
			return fmt.Errorf("it has printed %q", log)
		}
		return nil
	})
	c.Must(dashboard.Signal(syscall.SIGINT))

	book.do(a1, "uninstall")
	a1.Installed("")
	c.WantRemoved("a1")
	book.wantFinished()
}
