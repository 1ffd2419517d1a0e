//go:build e2e && long

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

func TestFirstDayOnEachKindOfHost(t *testing.T) {
	t.Parallel()
	for _, kind := range harness.Kinds {
		t.Run(kind.Name, func(t *testing.T) { firstDay(t, harness.Start(t, lab.IPv4), kind) })
	}
}

// firstDay installs a server and an agent of one kind, uses what a first application uses, and removes them again.
func firstDay(t *testing.T, c *harness.Cluster, kind harness.Kind) {
	s1, a1 := c.HostOf("s1", kind), c.HostOf("a1", kind)
	open := func(h *harness.Host) {
		if kind.Refuses {
			h.WantFixWorks(h.WantFinding(finding.FirewallClosed), harness.Fix{})
		}
	}
	s1.InstallAs(kind, cluster.Server)
	open(s1)
	a1.InstallAs(kind, cluster.Agent, "--token", c.Token(cluster.Agent))
	open(a1)

	unprivileged := image.Object{"securityContext": image.Object{"runAsUser": 1000, "runAsGroup": 1000}}
	server := runPodWith(c, image.Pod{Name: "web", ScheduledOn: "s1"}, unprivileged, nil)
	client := runPodWith(c, image.Pod{Name: "client", ScheduledOn: "a1", HostPort: 8088}, unprivileged, nil)
	c.Kubectl("expose", "pod", "web", "--port", "80", "--target-port", "8080")
	c.WantAnswer(server.Name(), c.From(client), "http://web")
	c.WantAnswer(client.Name(), c.From(server), client.URL())
	c.WantAnswer(client.Name(), s1, "http://"+a1.At(8088))
	c.Kubectl("logs", client.Name())
	makeClaim(c, "data", nil)
	fillVolume(c, "data", a1).wantReadable(t, c)
	s1.Output("muster", "backup", "create")

	// The umask, the niceness, the ignored and blocked signals, the processors and the limit on file size.
	const state = `umask; cut -d' ' -f19 /proc/self/stat; grep -E '^(Sig(Ign|Blk)|Cpus_allowed_list)' /proc/self/status; ulimit -f`
	testkit.Equal(t, strings.Fields(c.Exec(client.Name(), "sh", "-c", state).Stdout),
		strings.Fields("0022 0 SigBlk: 0000000000000000 SigIgn: 0000000000000000 "+a1.Shell("grep Cpus_allowed_list /proc/1/status")+" unlimited"))
	testkit.Equal(t, c.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.taints}"), "")
	s1.WantWell()
	a1.WantWell()

	for _, h := range []*harness.Host{a1, s1} {
		h.Output("muster", "uninstall", "--yes", "--purge")
		h.Installed("")
		testkit.Equal(t, h.Shell("grep -E 'kubelet/pods|/run/muster|-elsewhere/' /proc/mounts || pgrep -l 'workload|containerd|muster' || true"), "")
	}
}

func failQuery(packet []byte) ([]byte, error) {
	var query dnsmessage.Message
	if err := query.Unpack(packet); err != nil {
		return nil, err
	}
	return (&dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, RCode: dnsmessage.RCodeServerFailure}, Questions: query.Questions}).Pack()
}

// TestEveryKindOfResolvConf runs the table in docs/dns.md.
func TestEveryKindOfResolvConf(t *testing.T) {
	c := harness.StartExactly(t, lab.Dual)
	s1, office := c.Server("s1", "--cluster-cidr", "10.42.0.0/16"), c.Host("office")
	ordinary, other := office.Addresses()[0].String(), office.Addresses()[1].String()
	office.Shell("ip address add fe80::53/64 dev eth0 nodad")
	s1.Shell("ip address add fe80::1/64 dev eth0 nodad")
	serveNames(t, c, office, "[::]:53", answerQuery)
	serveNames(t, c, s1, "127.0.0.1:53", answerQuery)
	serveNames(t, c, s1, "127.0.0.53:53", failQuery)
	serveNames(t, c, s1, "127.0.0.2:53", func(packet []byte) ([]byte, error) {
		conn, err := s1.Lab.Dial(t.Context(), "udp", "10.43.0.10:53")
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		reply := make([]byte, 4096)
		_, _ = conn.Write(packet)
		n, err := conn.Read(reply)
		return reply[:n], err
	})
	usual := c.WantPodRuns(s1)
	for i, kind := range []struct {
		name, resolvConf, resolveds, podsAsk string
		trouble                              string
	}{
		{"ordinary servers", "nameserver " + ordinary, "", ordinary, ""},
		{"as saved on Windows", "\ufeffnameserver " + ordinary + "\r\nsearch office.test\r\n", "", ordinary, ""},
		{"systemd-resolved", "nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .", "nameserver " + ordinary + "\nsearch .", ordinary, ""},
		{"a loopback stub", "nameserver 127.0.0.1", "", "10.43.0.10", ""},
		{"a link-local server", "nameserver fe80::53%eth0", "", "10.43.0.10", ""},
		{"a family that pods lack", "nameserver " + other, "", "10.43.0.10", ""},
		{"no server", "# empty", "", "10.43.0.10", "has no name server"},
		{"cluster DNS itself", "nameserver 10.43.0.10", "", "10.43.0.10", "has no name server"},
		{"a server that forwards back", "nameserver 127.0.0.2", "", "10.43.0.10", "back to cluster DNS"},
	} {
		c.Run(kind.name, func(t *testing.T, c *harness.Cluster) {
			s1.WriteFile("/etc/resolv.conf", kind.resolvConf+"\n", 0o644)
			s1.WriteFile("/run/systemd/resolve/resolv.conf", kind.resolveds+"\n", 0o644)
			s1.Output("muster", "restart", "coredns")
			hosts := runPodWith(c, image.Pod{Name: fmt.Sprint("default-", i), Node: "s1"}, image.Object{"dnsPolicy": "Default"}, nil)
			testkit.Contains(t, c.Exec(hosts.Name(), "cat", "/etc/resolv.conf").Stdout, "nameserver "+kind.podsAsk)
			wantResolves(c, usual, "kubernetes", "10.43.0.1")
			for _, pod := range []harness.Pod{usual, hosts} {
				if kind.trouble == "" {
					wantResolves(c, pod, outsideName, outsideAddress.String())
				} else {
					wantOutput(t, c.Exec(pod.Name(), "workload", "resolve", outsideName), false)
				}
			}
			if kind.trouble != "" {
				s1.WantFinding(finding.DNSUpstreamMissing, kind.trouble)
			} else {
				wantResolves(c, usual, "s1", s1.Addresses()[0].String())
			}
		})
	}
	c.Run("the log says why a server fails", func(t *testing.T, c *harness.Cluster) {
		s1.WriteFile("/etc/resolv.conf", "nameserver 127.0.0.3\n", 0o644)
		s1.Output("muster", "restart", "coredns")
		wantOutput(t, c.Exec(usual.Name(), "workload", "resolve", outsideName), false)
		testkit.Contains(t, s1.Output("muster", "logs", "coredns"), "127.0.0.3:53", "connection refused")
	})
}

func TestFirewallIsJudgedByWhatItDoes(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	s1.Found("--flannel-backend", "none")
	s1.WantLog("s1 is ready")
	family, pods := "ip", netip.MustParsePrefix(s1.Status().Node.PodCIDRs[0])
	if pods.Addr().Is6() {
		family = "ip6"
	}
	// This stands for the interface that another CNI gives a pod.
	s1.Shell(`ip link add cni0 type veth peer name pod0; ip link set cni0 up; ip link set pod0 up; ip route add "$1" dev cni0`, pods.String())
	wall := func(rules string) {
		s1.Nft("add table inet wall; delete table inet wall; table inet wall { chain in { type filter hook input priority 0; " +
			"ct state established,related accept; iif lo accept; meta l4proto ipv6-icmp accept; " + rules + "; reject; }; }")
		s1.Output("muster", "restart")
	}
	c.Run("a rule that names the port and comes too late", func(t *testing.T, _ *harness.Cluster) {
		wall(`iifname cni0 accept; tcp dport 6000-7000 drop; tcp dport 6443 accept`)
		closed := s1.WantFinding(finding.FirewallClosed, "inet wall in", "dport 6443")
		testkit.Omits(t, closed.Text(), "saddr")
		s1.WantFixWorks(closed, harness.Fix{})
	})
	c.Run("another CNI's pods, and a rule that opens the port without naming it", func(t *testing.T, _ *harness.Cluster) {
		wall(`iifname eth0 tcp dport 6000-7000 accept`)
		closed := s1.WantFinding(finding.FirewallClosed, family+" saddr")
		testkit.Omits(t, closed.Text(), "6443")
		s1.WantFixWorks(closed, harness.Fix{})
	})
	if left := s1.Shell("ip link; nft list tables"); slices.Contains(strings.Fields(left), "muster-trial") {
		t.Errorf("the trials have left:\n%s", left)
	}
}
