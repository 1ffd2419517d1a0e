//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/fleet"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/sshlab"
)

const clusterFile = "/root/site/cluster.yaml"

// site is a laptop, and the file on it.
type site struct {
	t      *testing.T
	c      *harness.Cluster
	ssh    sshlab.Fleet
	laptop *harness.Host
	// program is the Muster that applies.
	program string
	head    string
	hosts   []string
}

func newSite(t *testing.T) *site {
	c := harness.Start(t, lab.IPv4)
	s := &site{t: t, c: c, laptop: c.Host("laptop"), program: "muster"}
	var err error
	s.ssh, err = sshlab.New(t.Context(), s.laptop.Lab, harness.Built(t, "build/stock/sshd", "test-inputs"))
	c.Must(err)
	return s
}

// add makes a bare host, and lists it. more is the rest of its entry.
func (s *site) add(name, role, more string) *harness.Host {
	h := s.c.Host(name)
	s.c.Must(s.ssh.Serve(s.t.Context(), h.Lab, true))
	s.c.Must(cluster.AddImage(h.Lab, harness.Workload(s.t)))
	s.hosts = append(s.hosts, fmt.Sprintf("  - {address: '%s', role: %s, %s}\n", h.Addresses()[0], role, more))
	return h
}

func (s *site) command(flags ...string) []string {
	s.laptop.WriteFile(clusterFile, s.head+"hosts:\n"+strings.Join(s.hosts, ""), 0o600)
	return append([]string{s.program, "apply", "-f", clusterFile, "-o", "json"}, flags...)
}

// apply returns the report, and the plan as NAME:ACTION words.
func (s *site) apply(flags ...string) (report harness.Report, plan string) {
	s.t.Helper()
	result := s.laptop.RunWith(harness.Input{Patience: 5 * harness.Patience}, s.command(flags...)...)
	s.t.Log(result.Stderr)
	var applied fleet.Result
	s.c.Must(json.Unmarshal([]byte(result.Stdout), &applied))
	var words []string
	for _, change := range applied.Plan {
		words = append(words, change.Name+":"+string(change.Action))
	}
	return harness.Report{Exit: result.Code, Findings: applied.Findings}, strings.Join(words, " ")
}

func (s *site) want(plan string, flags ...string) {
	s.t.Helper()
	report, got := s.apply(flags...)
	if s.c.WantSuccess(report); got != plan {
		s.t.Fatalf("the plan was %q, want %q", got, plan)
	}
}

func (s *site) wantRefusal(code finding.Code, mentions ...string) *finding.Finding {
	s.t.Helper()
	report, _ := s.apply()
	return s.c.WantFailure(report, code, mentions...)
}

func TestApplyCreatesGrowsAndShrinks(t *testing.T) {
	s := newSite(t)
	c := s.c
	secret, _ := json.Marshal(awkwardSecret)
	s.head = "settings:\n  token: " + string(secret) + "\n"
	s1 := s.add("s1", "[etcd, control-plane]", "")
	// The agent is reached through the server, under an alias, as a user with sudo.
	a1 := s.add("a1", "agent", "")
	s.laptop.WriteFile("/root/.ssh/config", fmt.Sprintf("Host inner\n  HostName %s\n  ProxyJump [%s]\n", a1.Addresses()[0], s1.Addresses()[0]), 0o600)
	inner := "  - {address: inner, role: agent, ssh: {user: " + sshlab.User + "}, settings: {node-label: zone=a}%s}\n"
	s.hosts[1] = fmt.Sprintf(inner, "")
	untouched := func() {
		t.Helper()
		for _, h := range []*harness.Host{s1, a1} {
			if found := h.Shell("ls -d /etc/muster /var/lib/muster-apply /var/lib/muster/node.key /usr/local/bin/muster 2>/dev/null || true"); found != "" {
				t.Fatalf("%s has %s", h.Name, found)
			}
		}
	}

	stranger := s.add("stranger", "agent", "")
	stranger.Cut()
	_ = s.wantRefusal(finding.SSHFailed, "cannot be reached")
	stranger.Heal()
	stranger.Shell(`mkdir -p /usr/local/sbin; printf '#!/bin/sh\necho armv7l\n' | tee /usr/local/bin/uname >/usr/local/sbin/uname; chmod +x /usr/local/*bin/uname`)
	_ = s.wantRefusal(finding.HostUnsupported, "armv7l")
	stranger.Reimage()
	c.Must(s.ssh.Serve(t.Context(), stranger.Lab, false))
	_ = s.wantRefusal(finding.SSHFailed, "another host key", "ssh-keygen -R")
	s.hosts = []string{s.hosts[0], fmt.Sprintf(inner, ", name: S1")}
	_ = s.wantRefusal(finding.NameInUse, `both have the name "s1"`)
	s.hosts[1] = fmt.Sprintf(inner, "")
	c.Must(c.Lab.Drop(lab.Traffic{From: "a1", To: "s1", Protocol: "tcp", Port: 6443}))
	_ = s.wantRefusal(finding.PortFiltered, "a1")
	c.Must(c.Lab.ClearDrops())
	s.want("s1:create a1:join", "--dry-run")
	untouched()

	// It is killed once the server is up.
	interrupted := s.laptop.Lab.Service("apply")
	c.Must(interrupted.Start(s.command()))
	c.Eventually("the server is starting", func() error { return s1.Run("test", "-e", "/var/lib/muster/membership.json").Err() })
	c.Must(interrupted.Signal(syscall.SIGKILL))
	report, _ := s.apply()
	c.WantSuccess(report)
	s1.Installed(cluster.Server)
	a1.Installed(cluster.Agent)
	wantOutput(t, kubectlWith(s.laptop, "/root/site/kubeconfig")("get", "nodes", "--selector", "zone=a"), true, "a1", " Ready")
	pod := c.WantPodRuns(a1)
	wantNoTokenKept(c, s1, "$HOME", "muster1-")
	wantNoTokenKept(c, a1, "$HOME", "muster1-")

	before := fmt.Sprint(s1.Status().Components, a1.Status().Components, s.laptop.Shell("ls /root/site; cat /root/site/kubeconfig"), len(s1.Report("token", "list").Tokens))
	s.want("s1:keep a1:keep")
	if now := fmt.Sprint(s1.Status().Components, a1.Status().Components, s.laptop.Shell("ls /root/site; cat /root/site/kubeconfig"), len(s1.Report("token", "list").Tokens)); now != before {
		t.Error("a second run has changed something")
	}
	byHand := c.Host("by-hand")
	byHand.Join(cluster.Agent, awkwardSecret, harness.NoPods, "--server", s1.At(6443))
	byHand.WantJoined()

	s.head += "  agent-token: " + agentSecret + "\n"
	s.want("s1:reconfigure a1:keep by-hand:unlisted")
	wantNoTokenKept(c, s1, agentSecret)
	c.WantSuccess(stranger.ReportWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + agentSecret}}, "doctor", "--server", s1.At(6443)))

	a2 := s.add("a2", "agent", "")
	s.head += "  kubelet-arg: max-pods=50\n"
	s.want("s1:reconfigure a1:reconfigure a2:join by-hand:unlisted")
	wantUndisturbed(t, c, pod)
	c.Kubectl("wait", "node/a1", "--for=jsonpath={.status.capacity.pods}=50", "--timeout=100s")

	s.hosts = s.hosts[:2]
	s.want("s1:keep a1:keep a2:remove by-hand:remove", "--prune", "--yes")
	c.WantRemoved("a2")
	byHand.WantFinding(finding.NodeRemoved)
	if a2.Has("/usr/local/bin/muster") || a2.Has("/var/lib/muster/node.key") {
		t.Error("a2 still has Muster")
	}
}
