package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

func (h *Host) supervisor() *lab.Service { return cluster.Supervisor(h.Lab) }

// Found starts a server that creates a cluster. It does not wait.
func (h *Host) Found(flags ...string) {
	h.c.t.Helper()
	h.Join(cluster.Server, "", flags...)
}

// Join starts a node with the token in its environment, and has later boots
// start it again. It does not wait.
func (h *Host) Join(role cluster.Role, token string, flags ...string) {
	h.c.t.Helper()
	h.role, h.noPods = role, slices.Contains(flags, NoPods)
	if !h.noPods {
		h.must(cluster.AddImage(h.Lab, Workload(h.c.t)))
	}
	h.must(cluster.Start(h.Lab, role, token, flags...))
	if h.noPods {
		h.must(h.supervisor().Enable("muster", string(role), NoPods))
	}
}

// Installed tells the test that a node runs on the host which it has not started itself.
func (h *Host) Installed(role cluster.Role) { h.role, h.installed = role, role != "" }

func (h *Host) running() bool { return h.installed || h.supervisor().Running() }

// Start runs muster in the background with just these arguments, the first
// being "server" or "agent". It does not wait, and a boot does not repeat it.
func (h *Host) Start(args ...string) {
	h.c.t.Helper()
	h.StartWith(nil, args...)
}

// StartWith is Start with NAME=VALUE variables.
func (h *Host) StartWith(variables []string, args ...string) {
	h.c.t.Helper()
	h.role, h.noPods = cluster.Role(args[0]), slices.Contains(args, NoPods)
	h.must(h.supervisor().Start(append([]string{"muster"}, args...), variables...))
}

// Restart starts a node that has ended, with no token and no flag but NoPods.
func (h *Host) Restart() {
	h.c.t.Helper()
	if h.noPods {
		h.Start(string(h.role), NoPods)
	} else {
		h.Start(string(h.role))
	}
}

// Signal sends a signal to the supervisor alone.
func (h *Host) Signal(signal syscall.Signal) {
	h.c.t.Helper()
	h.must(h.supervisor().Signal(signal))
}

// SignalPID sends a signal to the process with that ID in the host.
func (h *Host) SignalPID(pid int, signal syscall.Signal) {
	h.c.t.Helper()
	p, err := h.Lab.Process(pid)
	h.must(err)
	h.must(p.Signal(signal))
}

// WantExit waits until the supervisor ends, and checks its status.
func (h *Host) WantExit(want int) {
	h.c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	status, err := h.supervisor().Wait(ctx)
	h.must(err)
	if status != want {
		h.c.t.Fatalf("Muster on %s exited with status %d, want %d", h.Name, status, want)
	}
}

// Stop sends SIGTERM, and wants a clean exit.
func (h *Host) Stop() {
	h.c.t.Helper()
	h.Signal(syscall.SIGTERM)
	h.WantExit(0)
}

// Kill is kill -9 of the supervisor.
func (h *Host) Kill() {
	h.c.t.Helper()
	h.Signal(syscall.SIGKILL)
	h.WantExit(128 + int(syscall.SIGKILL))
}

// Log returns what the supervisor has printed since its latest start.
func (h *Host) Log() string {
	h.c.t.Helper()
	if h.installed {
		return h.ReadFile("/var/log/muster.log")
	}
	log, err := h.supervisor().Log()
	h.must(err)
	return log
}

// await waits until check accepts the log. Once the supervisor has ended there
// is nothing to wait for.
func (h *Host) await(what string, check func(log string) error) {
	h.c.t.Helper()
	h.c.Eventually(what, func() error {
		h.c.t.Helper()
		running := h.running()
		log := h.Log()
		err := check(log)
		if err != nil && !running {
			h.c.t.Fatalf("Muster on %s ended before %s: %v\n%s", h.Name, what, err, tail(log))
		}
		return err
	})
}

// WantLog waits until the supervisor's latest run has printed text.
func (h *Host) WantLog(text string) {
	h.c.t.Helper()
	h.await(fmt.Sprintf("%s logs %q", h.Name, text), func(log string) error {
		if !strings.Contains(log, text) {
			return errors.New("it is not in the log")
		}
		return nil
	})
}

// WantReady waits until the node says that it is up and, if it runs pods, its
// Node is Ready.
func (h *Host) WantReady() {
	h.c.t.Helper()
	h.await(h.Name+" is up", func(log string) error {
		if !cluster.SaysReady(log) {
			return fmt.Errorf("it has not said so; it has logged the errors %v", cluster.LoggedErrors(log))
		}
		return nil
	})
	if !h.noPods {
		name := h.NodeName()
		h.await("the Node "+name+" is Ready", func(string) error {
			return cluster.NodeReady(context.Background(), h.c.AnyServer().Lab, name)
		})
	}
}

// Status is the output of `muster status -o json`.
type Status struct {
	Node    Member
	Ready   bool
	Cluster struct {
		ID                string
		FailuresTolerated int
		Quorum            bool
	}
	Components []Component
	Findings   []*finding.Finding
}

// Member is a node as the roster knows it.
type Member struct {
	Name, ID, Role      string
	Kubernetes          string
	Online, Leader      bool
	Addresses, PodCIDRs []string
}

// Component is one of a supervisor's children.
type Component struct {
	Name          string
	PID, Restarts int
	Ready, Hung   bool
}

// TryStatus returns the status, even one that holds errors, if there is one.
func (h *Host) TryStatus() (Status, error) {
	h.c.t.Helper()
	var status Status
	result := h.Muster("status", "-o", "json")
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil {
		return status, fmt.Errorf("the status of %s: %w: %s", h.Name, err, result.Output())
	}
	h.wantNoRepeat(status.Findings)
	return status, nil
}

// Status returns the node's status.
func (h *Host) Status() Status {
	h.c.t.Helper()
	status, err := h.TryStatus()
	h.must(err)
	return status
}

// NodeName returns the name that the node goes by, which need not be the host's.
func (h *Host) NodeName() string {
	h.c.t.Helper()
	status := h.Status()
	if status.Node.Name == "" {
		h.c.t.Fatalf("%s has no node name; its findings are %v", h.Name, status.Findings)
	}
	return status.Node.Name
}

// WantWell waits until `muster status` exits 0 with every component ready.
func (h *Host) WantWell() {
	h.c.t.Helper()
	h.await(h.Name+" is well", func(string) error {
		result := h.Muster("status", "-o", "json")
		var status Status
		if err := errors.Join(result.Err(), json.Unmarshal([]byte(result.Stdout), &status)); err != nil {
			return err
		}
		if slices.ContainsFunc(status.Components, func(c Component) bool { return !c.Ready }) {
			return fmt.Errorf("its components are %+v", status.Components)
		}
		return nil
	})
}

// WantFinding waits until the node's status, or the log of its latest run,
// shows the code in a finding that mentions each of the texts.
func (h *Host) WantFinding(code finding.Code, mentions ...string) (found *finding.Finding) {
	h.c.t.Helper()
	h.await(fmt.Sprintf("%s reports %s", h.Name, code), func(log string) error {
		status, _ := h.TryStatus() // a node that has exited has only its log
		shown := append(status.Findings, cluster.LoggedErrors(log)...)
		i := slices.IndexFunc(shown, func(f *finding.Finding) bool { return f.Code == code && Mentions(f, mentions...) })
		if i < 0 {
			return fmt.Errorf("none that mentions %q is among:\n%s", mentions, Texts(shown))
		}
		found = shown[i]
		return nil
	})
	return found
}

// Token makes a token on this server.
func (h *Host) Token(role cluster.Role, flags ...string) string {
	h.c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	token, err := cluster.CreateToken(ctx, h.Lab, role, flags...)
	h.must(err)
	return token
}

// Members returns the roster, as a live server lists it.
func (c *Cluster) Members() []Member {
	c.t.Helper()
	var list struct{ Members []Member }
	c.Must(json.Unmarshal([]byte(c.AnyServer().Output("muster", "node", "list", "-o", "json")), &list))
	return list.Members
}
