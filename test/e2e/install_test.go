//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// awkwardSecret has what a shell, YAML or a unit file would each take for its own.
const awkwardSecret = `it's a "$HOME" #1: \n %i` + "`id`"

// mindfulPod notes in its volume that it was asked to stop, and takes a while over it.
const mindfulPod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "mindful"}, "spec": {"nodeName": "a1",
	"volumes": [{"name": "notes", "hostPath": {"path": "/var/lib/notes", "type": "DirectoryOrCreate"}}],
	"containers": [{"name": "c", "image": "` + image.Name + `", "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
		"command": ["sh", "-c", "trap 'sleep 7; echo closed >/notes/end; exit' TERM; touch /notes/start; while :; do sleep 0.2; done"]}]}}`

// wantNoTokenKept waits until none of the host's settings, their earlier copies or Muster's logs has any of the texts.
func wantNoTokenKept(c *harness.Cluster, h *harness.Host, texts ...string) {
	c.Eventually(h.Name+" keeps no token", func() error {
		search := h.RunWith(harness.Input{Stdin: strings.Join(texts, "\n")}, "grep", "-rlFf-", "/etc/muster", "/var/lib/muster/logs", "/var/log/muster.log")
		if search.Code != 1 {
			return fmt.Errorf("grep finds: %s", search.Output())
		}
		return nil
	})
}

func wantHiddenFromTheProcessList(t *testing.T, h *harness.Host, secret string) {
	t.Helper()
	if list := h.Output("pgrep", "--list-full", "--exact", "muster"); strings.Contains(list, secret) || !strings.Contains(list, "--token=(hidden)") {
		t.Errorf("the process list of %s has:\n%s", h.Name, strings.ReplaceAll(list, secret, "THE SECRET"))
	}
}

func TestInstall(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Host("s1"), c.Host("a1")
	c.Must(cluster.AddImage(a1.Lab, harness.Workload(t)))
	listing := func() string {
		return a1.Shell("find /etc/muster /opt/bin /usr/local/bin/muster* /run/muster /var/lib/kubelet /var/log/muster.log 2>/dev/null || true; ls /sys/class/net; nft list ruleset; grep -c . /proc/mounts")
	}

	a1.Shell("mount -o bind,ro /usr /usr")
	uninstalled := listing()

	c.Run("a mistake changes nothing", func(t *testing.T, _ *harness.Cluster) {
		wantOutput(t, s1.Muster("install", "server", "--node-ip", "203.0.113.9"), false, "not an address of this machine")
		wantOutput(t, s1.Muster("install", "agent", "--tls-san", "api.test"), false, "setting of servers")
		if s1.Has("/etc/muster") || s1.Has("/usr/local/bin/muster") {
			t.Error("something was written")
		}
	})

	wantOutput(t, s1.RunWith(harness.Input{Env: []string{"K3S_TOKEN=" + awkwardSecret}}, "muster", "install", "server", harness.NoPods, "--tls-san", "api.test", "--advertise-address", "203.0.113.1"),
		true, "s1 has joined", "no systemd")
	s1.Installed(cluster.Server)

	c.Run("a refusal is the outcome, and the next try goes on", func(t *testing.T, c *harness.Cluster) {
		revoked := c.Token(cluster.Agent)
		s1.Output("muster", "token", "revoke", revoked)
		wantOutput(t, a1.RunWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + revoked}}, "muster", "install"), false, "token-revoked")
		wantOutput(t, a1.RunWith(harness.Input{Env: []string{"K3S_URL=" + s1.At(6443), "K3S_TOKEN=" + awkwardSecret}}, "muster", "install", "--node-label", "zone=a", "--flannel-iface", "eth0"),
			true, "a1 has joined", "as an agent", "/etc/muster/config.yaml.d/80-install.yaml")
		a1.Installed(cluster.Agent)
	})

	c.Run("no secret is kept once the node has joined", func(t *testing.T, c *harness.Cluster) {
		for _, h := range []*harness.Host{s1, a1} {
			wantNoTokenKept(c, h, "$HOME", "muster1-")
		}
		wantOutput(t, s1.Muster("install", "--agent-token", awkwardSecret), false, "every agent could join as a server")
	})

	c.Run("nor by an installation that is killed before the node joins", func(t *testing.T, c *harness.Cluster) {
		late, token := c.Guest(), c.Token(cluster.Agent)
		late.Cut()
		install := late.Lab.Service("install")
		c.Must(install.Start([]string{"muster", "install", "agent", harness.NoPods, "--token", token}))
		c.Eventually("the node tries to join", func() error { return late.Run("test", "-e", "/var/lib/muster/node.key").Err() })
		wantHiddenFromTheProcessList(t, late, token)
		c.Must(install.Signal(syscall.SIGKILL))
		late.Heal()
		wantNoTokenKept(c, late, token)
		late.Installed(cluster.Agent)
		late.WantJoined()
		wantOutput(t, late.Muster("status"), true, "/var/log/muster.log")
	})

	c.Run("install.sh passes a token on, and does not show it", func(t *testing.T, c *harness.Cluster) {
		h := c.Guest()
		c.Must(h.Lab.CopyIn(harness.Built(t, "install.sh", "build"), "/root/install.sh"))
		// In place of a release, a program that prints its arguments and those of the script.
		h.WriteFile("/root/bin/muster", "#!/bin/sh\nprintf '[%s]' \"$@\"; tr '\\0' ' ' </proc/$PPID/cmdline\n", 0o755)
		h.Shell(`cd /root; for arch in amd64 arm64; do tar -czf muster-linux-$arch.tar.gz bin/muster; done; sha256sum *.tar.gz >SHA256SUMS`)
		secret := awkwardSecret + "\n\nmore"
		testkit.Equal(t, h.Output("sh", "/root/install.sh", "/root", "agent", "--token", secret, ""), "[install][agent][--token]["+secret+"][]sh -- /root/install.sh")
	})
	pod := c.WantPodRuns(a1)

	c.Run("rerun install with a newer binary and no flags", func(t *testing.T, c *harness.Cluster) {
		components := a1.Status().Components
		if again := a1.Muster("install"); again.Code != 0 || strings.Contains(again.Output(), "wrote") || a1.Status().Components[0] != components[0] {
			t.Errorf("with nothing to do, it says %s", again.Output())
		}
		// A byte after the archive makes another file of the same program.
		a1.Shell(`cp "$(command -v muster)" /root/muster; printf x >>/root/muster`)
		wantOutput(t, a1.Run("/root/muster", "install"), true, "wrote /opt/bin/muster", "as an agent")
		wantOutput(t, a1.Muster("config", "show"), true, "zone=a", "80-install.yaml:")
		wantUndisturbed(t, c, pod)
	})

	c.Run("a cluster's setting is changed once, for all", func(t *testing.T, c *harness.Cluster) {
		wantOutput(t, s1.Muster("config", "set", "cert-lifetime", "90d"), true)
		c.Eventually("the agent has it", func() error {
			return a1.Run("sh", "-c", "muster config show | grep 'cert-lifetime .*2160h.*cluster'").Err()
		})
		c.WantFailure(s1.Report("config", "set", "cluster-cidr", "10.99.0.0/16"), finding.SettingConflict, "cannot change")
		c.WantFailure(s1.Report("config", "set", "debug", "true"), finding.ConfigInvalid, "each node")
		wantOutput(t, s1.Muster("endpoint", "list"), true, "api.test", "203.0.113.1")
	})

	c.Run("a firewall that drops by default", func(_ *testing.T, c *harness.Cluster) { firewallsAreHandled(c, s1, a1, pod) })

	c.Run("stop --pods is graceful, and unmounts", func(t *testing.T, c *harness.Cluster) {
		c.Apply(mindfulPod)
		c.Eventually("the pod runs", func() error { return a1.Run("test", "-e", "/var/lib/notes/start").Err() })
		a1.Output("muster", "stop")
		c.WantAnswer(pod.Name(), a1, pod.URL())
		a1.Output("muster", "stop", "--pods")
		if left := a1.Shell("cat /var/lib/notes/end; grep /var/lib/kubelet/ /proc/mounts || pgrep -l 'workload|containerd' || true"); left != "closed" {
			t.Errorf("there is:\n%s", left)
		}
		a1.Output("muster", "install")
		c.WantPodRuns(a1)
		c.Must(c.Call(http.MethodDelete, "/api/v1/namespaces/default/pods/mindful?gracePeriodSeconds=0", nil, nil))
	})

	c.Run("stop --pods runs hooks before what they need stops", hooksRunBeforeWhatTheyNeedStops)

	c.Run("uninstall leaves first, and removes only what is Muster's", func(t *testing.T, c *harness.Cluster) {
		a1.Output("muster", "uninstall", "--yes")
		a1.Installed("")
		c.WantRemoved("a1")
		a1.Shell("rmdir /opt/bin; nft delete table ip filter")
		if now := listing(); now != uninstalled {
			t.Errorf("the host had\n%s\nand has\n%s", uninstalled, now)
		}
	})
}

func firewallsAreHandled(c *harness.Cluster, s1, a1 *harness.Host, pod harness.Pod) {
	restart := func() { a1.Shell("muster stop; muster install") }
	s1.Serve(80, func(http.ResponseWriter, *http.Request) {})
	podReachesOutside := func() error {
		_, err := c.From(pod).Get("http://" + s1.At(80))
		return err
	}
	a1.Shell("iptables-nft -N DOCKER-USER; iptables-nft -A FORWARD -j DOCKER-USER; iptables-nft -P FORWARD DROP")
	restart()
	c.Eventually("the pod gets through Docker's chain", podReachesOutside)
	// Docker must still be able to read its own chain.
	a1.Shell("iptables-nft -S FORWARD | grep -c ACCEPT || [ -z \"$(ip -4 route)\" ]")

	a1.Nft(`table inet guard {
		chain in { type filter hook input priority 0; policy drop; ct state established,related accept; iif lo accept; meta l4proto ipv6-icmp accept; }
		chain through { type filter hook forward priority 0; policy drop; }
	}`)
	restart()
	a1.WantFixWorks(a1.WantFinding(finding.FirewallClosed, "inet guard"), harness.Fix{})
	c.Eventually("the pod gets through the firewall", podReachesOutside)
	a1.Nft("delete table inet guard")
}
