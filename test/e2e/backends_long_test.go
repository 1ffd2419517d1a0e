//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/podnet"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// installBridgeCNI does what another CNI's installer would, with a range for each family that is not the node's own.
func installBridgeCNI(h *harness.Host) {
	var ranges [][]image.Object
	var routes []image.Object
	for _, own := range h.Addresses() {
		subnet, everywhere := "fd77::/64", "::/0"
		if own.Is4() {
			subnet, everywhere = "10.77.0.0/24", "0.0.0.0/0"
		}
		ranges, routes = append(ranges, []image.Object{{"subnet": subnet}}), append(routes, image.Object{"dst": everywhere})
	}
	h.Shell(`mkdir -p /opt/cni/bin /etc/cni/net.d; cp /var/lib/muster/bin/*/bridge /var/lib/muster/bin/*/host-local /opt/cni/bin`)
	h.WriteFile("/etc/cni/net.d/10-other.conflist", testkit.JSON(image.Object{"cniVersion": "1.0.0", "name": "other", "plugins": []image.Object{
		{"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": image.Object{"type": "host-local", "ranges": ranges, "routes": routes}},
	}}), 0o644)
}

func TestAnotherCNI(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	s1.Found("--flannel-backend", "none")
	s1.WantLog("s1 is ready")
	waiting := s1.WantFinding(finding.CNIMissing, "/etc/cni/net.d")
	testkit.Equal(t, s1.Shell("ls /sys/class/net; ls /run/muster/cni 2>/dev/null || true"), "eth0\nlo")
	testkit.Omits(t, s1.Output("nft", "list", "table", "inet", "muster"), "masquerade")

	installBridgeCNI(s1)
	s1.WantCleared(waiting)
	s1.WantReady()
	pod := c.WantPodRuns(s1)
	testkit.Contains(t, pod.Status.PodIP.String(), "77")
	wantResolves(c, pod, "kubernetes.default", c.Kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}"))
	c.Eventually("the pod reaches the API", func() error { return c.Exec(pod.Name(), "workload", "api", "/version").Err() })

	neighbour := c.Host("neighbour")
	c.Must(neighbour.Connect(s1.At(6443), harness.Patience))
	for _, port := range []uint16{podnet.DNSPort, 6444} {
		if neighbour.Connect(s1.At(port), time.Second) == nil {
			t.Errorf("port %d answers a neighbour on the wire", port)
		}
	}
}

// translate has the lab's router give the host outside addresses, one to one.
func translate(c *harness.Cluster, h *harness.Host, outside []string) {
	for i, own := range h.Addresses() {
		header := "ip6"
		if own.Is4() {
			header = "ip"
		}
		c.Must(c.Lab.Nft(fmt.Sprintf(`table inet cloud {
			chain in { type nat hook prerouting priority dstnat; %[1]s daddr %[3]s dnat %[1]s to %[2]s; }
			chain out { type nat hook postrouting priority srcnat; ct status dnat %[1]s saddr %[2]s snat %[1]s to %[3]s; }
			chain apart { type filter hook forward priority filter; ct status dnat accept; meta l4proto udp drop; }
		}
		`, header, own, outside[i])))
	}
}

func TestOverlayBetweenExternalAddresses(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Host("s1"), c.Host("a1", lab.OnSegment(lab.Annex))
	externally := func(h *harness.Host, network byte) []string {
		translate(c, h, outsideAddresses(h, network))
		return []string{"--node-external-ip", strings.Join(outsideAddresses(h, network), ",")}
	}
	s1.Found(append(externally(s1, 1), "--flannel-backend", "vxlan")...)
	s1.WantReady()
	a1.Join(cluster.Agent, c.Token(cluster.Agent), externally(a1, 1)...)
	a1.WantReady()
	onServer, onAgent := c.WantPodRuns(s1), c.WantPodRuns(a1)
	c.WantFailure(s1.Report("doctor", "--cluster"), finding.OverlayBlocked, "UDP 8472")

	s1.Stop()
	s1.Start("server", "--flannel-external-ip")
	s1.WantReady()
	wantPodsSeeEachOther(t, c, onServer, onAgent)
	wantExternalIPs(c, s1, outsideAddresses(s1, 1))
	c.Eventually("doctor is content", func() error { return s1.Muster("doctor", "--cluster").Err() })

	// The old address leads nowhere any more, as when a cloud has taken it back.
	a1.Stop()
	c.Must(c.Lab.Nft("delete table inet cloud\n"))
	externally(s1, 1)
	a1.Start(append([]string{"agent"}, externally(a1, 2)...)...)
	wantExternalIPs(c, a1, outsideAddresses(a1, 2))
	wantPodsSeeEachOther(t, c, onServer, onAgent)

	// With an external address, the internal one is the server's to write too.
	external := outsideAddresses(a1, 2)
	a1.Renumber()
	wantExternalIPs(c, a1, external)
}

func TestWireGuardNativeIsTheMeshOnFlannelsPort(t *testing.T) {
	c := harness.StartExactly(t, lab.IPv4)
	s1, a1 := c.Server("s1", "--flannel-backend", "wireguard-native"), c.Agent("a1")
	wantPodsSeeEachOther(t, c, c.WantPodRuns(s1), c.WantPodRuns(a1))
	s1.Output("muster", "config", "set", "flannel-backend", "mesh")
	wantOutput(t, s1.Muster("ping", "a1", "--count", "2"), true, "direct, at "+a1.At(51820))
}

func TestClusterDNSIsHandedToTheUser(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1")
	restart := func(flags ...string) {
		s1.Stop()
		s1.Start(append([]string{"server"}, flags...)...)
		s1.WantReady()
	}
	wantObjects := func(want string) {
		c.Eventually("kube-dns is as wanted", func() error {
			got := c.Kubectl("-n", "kube-system", "get", "service", "kube-dns", "--ignore-not-found", "-o", "jsonpath={.spec.internalTrafficPolicy}")
			if c.Kubectl("-n", "kube-system", "get", "endpointslices", "-l", "kubernetes.io/service-name=kube-dns,endpointslice.kubernetes.io/managed-by=muster", "-o", "name") != "" {
				got += " with the nodes"
			}
			if got != want {
				return errors.New("it is " + got)
			}
			return nil
		})
	}
	wantObjects("Local with the nodes")

	restart("--disable", "coredns")
	wantObjects("")
	testkit.Omits(t, testkit.JSON(s1.Status().Components), "coredns")

	restart("--enable", "coredns")
	wantObjects("Local with the nodes")
	wantNodeResolves(c, s1, "s1.", s1.Addresses()[0].String())

	c.Kubectl("-n", "kube-system", "patch", "service", "kube-dns", "-p", `{"spec": {"selector": {"app": "own-dns"}}}`)
	restart("--disable", "coredns")
	wantObjects("Cluster")
}
