//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// labCommands runs `muster lab` on the real machine, for a lab of its own.
type labCommands struct{ binary, name string }

func newLabCommands(t *testing.T) labCommands {
	m := labCommands{binary: harness.Binary(t), name: harness.NewLabName(t)}
	t.Cleanup(func() { m.must(t, "down", "--yes") })
	return m
}

func (m labCommands) args(verb string, args ...string) []string {
	return append([]string{"lab", verb, "--name", m.name}, args...)
}

func (m labCommands) run(t *testing.T, verb string, args ...string) harness.Result {
	t.Helper()
	return harness.Outside(t, m.binary, m.args(verb, args...)...)
}

func (m labCommands) must(t *testing.T, verb string, args ...string) string {
	t.Helper()
	result := m.run(t, verb, args...)
	if err := result.Err(); err != nil {
		t.Fatalf("muster lab %s: %v", verb, err)
	}
	return result.Stdout
}

func TestLabCommands(t *testing.T) {
	m, stock := newLabCommands(t), harness.Stock(t, "kubectl")
	up := m.run(t, "up", "--agents", "1", "--image", harness.Workload(t), "--ip-family", string(harness.Family(t, lab.IPv4)))
	t.Log(up.Output())
	c := harness.Adopt(t, m.name)
	c.Must(up.Err())
	s1, a1, kubeconfig := c.On("s1"), c.On("a1"), cluster.Kubeconfig(c.Lab)

	c.Run("stock kubectl", func(t *testing.T, c *harness.Cluster) {
		kubectl := func(args ...string) string {
			result := harness.Outside(t, stock, append([]string{"--kubeconfig", kubeconfig, "--cache-dir", t.TempDir()}, args...)...)
			c.Must(result.Err())
			return result.Stdout
		}
		kubectl("wait", "--for=condition=Ready", "--timeout=0", "node/s1", "node/a1")
		pod := c.WantPodRuns(a1)
		if got := kubectl("exec", pod.Name(), "--", "hostname"); got != pod.Name()+"\n" {
			t.Errorf("exec printed %q", got)
		}
	})
	c.Run("status and list", func(t *testing.T, c *harness.Cluster) {
		var status struct {
			lab.Status
			Kubeconfig string
		}
		c.Must(json.Unmarshal([]byte(m.must(t, "status", "-o", "json")), &status))
		if !status.Up || len(status.Hosts) != 2 || status.Kubeconfig != kubeconfig || !strings.Contains(up.Stdout, kubeconfig) {
			t.Errorf("the status is %+v", status)
		}
		if list := m.must(t, "list"); !strings.Contains(list, m.name) {
			t.Errorf("the list is\n%s", list)
		}
	})
	c.Run("shell", func(t *testing.T, _ *harness.Cluster) {
		if got := m.run(t, "shell", "a1", "--", "sh", "-c", `uname -n; echo "$0"; exit 7`, "$HOME two"); got.Stdout != "a1\n$HOME two\n" || got.Code != 7 {
			t.Errorf("got %+v", got)
		}
	})
	c.Run("refusals", func(t *testing.T, _ *harness.Cluster) {
		wantRefusal(t, m.run(t, "up"), finding.AlreadyRunning, 1, m.name)
		wantRefusal(t, m.run(t, "cut", "a9"), finding.NotFound, 1, "a9")
		wantRefusal(t, m.run(t, "reimage", "s1", "--yes"), finding.QuorumAtRisk, 1, "s1")
	})
	c.Run("cut and heal", func(t *testing.T, c *harness.Cluster) {
		m.must(t, "cut", "a1")
		if err := a1.Connect(s1.At(6443), time.Second); !os.IsTimeout(err) {
			t.Errorf("while cut: got %v, want silence", err)
		}
		m.must(t, "heal", "a1")
		c.Must(a1.Connect(s1.At(6443), harness.Patience))
	})
	c.Run("reboot", func(t *testing.T, c *harness.Cluster) {
		before := a1.Status().Node.ID
		m.must(t, "reboot", "a1")
		a1.WantReady()
		if now := a1.Status().Node.ID; now != before {
			t.Errorf("a1 was %s, and is %s", before, now)
		}
		c.WantPodRuns(a1)
	})
	c.Run("reimage", func(t *testing.T, c *harness.Cluster) {
		before := a1.Status().Node.ID
		m.must(t, "reimage", "a1", "--yes")
		if a1.Status().Node.ID == before {
			t.Error("a1 kept its key")
		}
		c.WantPodRuns(a1)
	})
	if t.Failed() {
		return // the lab's logs are still to be kept
	}
	config, err := os.ReadFile(kubeconfig)
	c.Must(err)
	port := regexp.MustCompile(`127\.0\.0\.1:\d+`).Find(config)
	wantDownLeavesNothing(t, c, m)
	if conn, err := net.Dial("tcp", string(port)); err == nil || port == nil {
		t.Errorf("the forwarder at %q is left: %v", port, conn)
	}
}

func TestLabDownAfterUpIsKilled(t *testing.T) {
	m := newLabCommands(t)
	up := exec.Command(m.binary, m.args("up", "--agents", "1")...)
	output, err := up.StdoutPipe()
	if err == nil {
		err = up.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	kill := sync.OnceFunc(func() { _, _ = up.Process.Kill(), up.Wait() })
	t.Cleanup(kill)
	// Its first words come once the hosts exist.
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatalf("up printed nothing: %v", err)
	}
	c := harness.Adopt(t, m.name)
	c.Eventually("Muster on s1 has a child", func() error {
		const firstProcessShellAndSupervisor = 3
		processes, err := c.On("s1").Lab.Processes()
		if len(processes) <= firstProcessShellAndSupervisor {
			return errors.Join(err, fmt.Errorf("it runs %d processes", len(processes)))
		}
		return nil
	})
	kill()
	wantDownLeavesNothing(t, c, m)
}

func wantDownLeavesNothing(t *testing.T, c *harness.Cluster, m labCommands) {
	var processes []lab.HostProcess
	for _, name := range []string{"s1", "a1"} {
		running, err := c.On(name).Lab.Processes()
		c.Must(err)
		processes = append(processes, running...)
	}
	m.must(t, "down", "--yes")
	for _, process := range processes {
		c.Within(10*time.Second, fmt.Sprintf("%q has ended", process.Args), func() error {
			if process.Alive() {
				return errors.New("it runs")
			}
			return nil
		})
	}
	if _, err := os.Stat(c.Lab.InDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the state directory is left: %v", err)
	}
	c.Must(filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if strings.Contains(path, m.name) {
			return fmt.Errorf("the cgroup %s is left", path)
		}
		return nil
	}))
	if mounts, err := os.ReadFile("/proc/self/mountinfo"); err != nil || strings.Contains(string(mounts), m.name) {
		t.Errorf("a mount is left: %v\n%s", err, mounts)
	}
}
