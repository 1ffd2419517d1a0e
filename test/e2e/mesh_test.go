//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

func addRouter(c *harness.Cluster, name string, kind lab.RouterKind) *lab.Router {
	router, err := c.Lab.AddRouter(name, kind)
	c.Must(err)
	return router
}

// joinAll joins the hosts side by side.
func joinAll(c *harness.Cluster, hosts ...*harness.Host) {
	for _, h := range hosts {
		h.Join(cluster.Agent, c.Token(cluster.Agent))
	}
	for _, h := range hosts {
		h.WantReady()
	}
}

// wantWay waits until an echo is answered, and the way is direct or else has been found not to be. It asks for no new search.
func wantWay(c *harness.Cluster, from, to *harness.Host, direct bool, pod harness.Pod) {
	c.Eventually(fmt.Sprintf("the way from %s to %s is direct: %v", from.Name, to.Name, direct), func() error {
		if _, err := harness.Ask(from, pod.URL()); err != nil {
			return err
		}
		var list api.Members
		c.Must(json.Unmarshal([]byte(from.Muster("node", "list", "-o", "json").Stdout), &list))
		for _, member := range list.Members {
			if way := member.Way; member.Name == to.Name && way != nil && way.Direct == direct && (direct || way.Fix != "") {
				return nil
			} else if member.Name == to.Name {
				return fmt.Errorf("it is %+v", way)
			}
		}
		return fmt.Errorf("%s is not listed", to.Name)
	})
}

func wantBackend(c *harness.Cluster, h *harness.Host, links string, unmoved ...string) {
	c.Eventually(h.Name+" has the interfaces "+links, func() error {
		var status api.Status
		c.Must(json.Unmarshal([]byte(h.Muster("status", "-o", "json").Stdout), &status))
		got := h.Shell(`ls /sys/class/net | grep -E 'flannel|mesh' | sed 's/-v6//' | sort -u | xargs`)
		if got != links || fmt.Sprint(status.Cluster.Unmoved) != fmt.Sprint(unmoved) {
			return fmt.Errorf("it has %q, and waits for %q", got, status.Cluster.Unmoved)
		}
		return nil
	})
}

func TestAClusterMovesToTheMeshAndBack(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", "--flannel-backend", "vxlan")
	a1, far := c.Host("a1"), c.Host("far", lab.Behind(addRouter(c, "home", lab.UDPBlocked)))
	joinAll(c, a1, far)
	onServer, near, distant := c.WantPodRuns(s1), c.WantPodRuns(a1), c.WantPodRuns(far)
	c.Run("overlay strangers", overlayIgnoresStrangers)
	cutOff := far.WantFinding(finding.OverlayBlocked, "behind NAT", "muster config set flannel-backend mesh")

	wantOutput(t, s1.Muster("config", "set", "flannel-backend", "mesh"), false, "s1 is given vxlan")
	s1.Stop()
	s1.Start("server")
	s1.WantReady()
	taken, err := a1.Lab.ListenPacket("udp", "[::]:8473")
	c.Must(err)
	far.WantFixWorks(cutOff, harness.Fix{})
	wantBackend(c, s1, "flannel.77 muster-mesh", "a1")
	wantPodsSeeEachOther(t, c, onServer, distant)
	a1.WantFinding(finding.PortInUse, "UDP port 8473")
	wantPodsSeeEachOther(t, c, onServer, near)
	a1.Stop()
	c.Must(taken.Close())
	c.WantAnswer(near.Name(), c.From(onServer), near.URL())

	a1.Restart()
	for _, h := range []*harness.Host{s1, a1, far} {
		wantBackend(c, h, "muster-mesh")
	}
	wantPodsSeeEachOther(t, c, near, distant)
	wantWay(c, a1, s1, true, onServer)
	wantWay(c, a1, far, false, distant)
	wantOutput(t, a1.Muster("ping", "S1", "-c", "1"), true, "s1: direct, at ", " ms")
	wantOutput(t, a1.Muster("node", "list"), true, "relayed by s1, ", "let UDP 8473 pass between a1 and far")
	wantOutput(t, a1.Muster("doctor"), true, "✓ direct, ", "✓ relayed by s1, ", "path-relayed")

	c.Eventually("the server has heard of that way", func() error {
		return s1.Run("sh", "-c", `muster node list -o json | grep '"to": "far"' | sed -n 2p | grep .`).Err()
	})
	wantOutput(t, s1.Muster("config", "set", "flannel-backend", "vxlan"), false, "far", "NAT")

	c.Run("host-network pods are reached", func(t *testing.T, c *harness.Cluster) { hostNetworkIsReached(t, c, far, 81, near) })
	c.Run("a pod reaches a node port behind NAT", func(t *testing.T, c *harness.Cluster) {
		put(t, c, servicesPath, "ported", "{type: NodePort, selector: {app: "+distant.Name()+"}, ports: [{port: 80, targetPort: 8080}]}")
		c.WantAnswer(distant.Name(), c.From(near), "http://"+far.At(nodePortOf(c, "ported")))
	})
	c.Run("direct paths need no Muster", func(t *testing.T, c *harness.Cluster) {
		before := a1.Shell("pgrep -f '^mesh '")
		a1.Kill()
		s1.Stop()
		c.WantAnswer(onServer.Name(), a1, onServer.URL())
		s1.Restart()
		a1.Restart()
		a1.WantReady()
		s1.WantReady()
		testkit.Equal(t, a1.Shell("pgrep -f '^mesh '"), before)
	})
	c.Run("a removed node is cut off", func(_ *testing.T, c *harness.Cluster) {
		c.WantAnswer(near.Name(), far, near.URL())
		s1.Output("muster", "node", "remove", "far", "--yes")
		c.Eventually("nobody knows it, and it runs no mesh", func() error {
			return errors.Join(a1.Run("sh", "-c", "! grep far /run/muster/mesh/plan.json").Err(), far.Run("sh", "-c", "! pgrep -f '^mesh '").Err())
		})
	})

	s1.Output("muster", "config", "set", "flannel-backend", "vxlan")
	wantBackend(c, a1, "flannel.77")
	wantBackend(c, s1, "flannel.77")
	wantPodsSeeEachOther(t, c, onServer, near)
	testkit.Equal(t, a1.Shell("pgrep -f '^mesh ' || true"), "")
	wantUndisturbed(t, c, near)
}

// hostNetworkIsReached puts a host-network pod on the host, behind a Service.
func hostNetworkIsReached(t *testing.T, c *harness.Cluster, on *harness.Host, port uint16, from ...harness.Pod) {
	name := "host-" + on.Name
	runPodWith(c, image.Pod{Name: name, Node: on.Name, HostPort: 8080}, image.Object{"hostNetwork": true}, nil)
	put(t, c, servicesPath, name, fmt.Sprintf("{type: LoadBalancer, selector: {app: %s}, ports: [{port: %d, targetPort: 8080}]}", name, port))
	service := netip.AddrPortFrom(netip.MustParseAddr(c.Kubectl("get", "service", name, "-o", "jsonpath={.spec.clusterIP}")), port)
	// Such a pod goes by its host's name.
	for _, pod := range from {
		testkit.Equal(t, c.WantAnswer(on.Name, c.From(pod), "http://"+service.String()).Caller, pod.Status.PodIP)
	}
	c.WantAnswer(on.Name, c.On("s1"), "http://"+service.String())
	c.WantAnswer(on.Name, c.On("s1"), "http://"+c.On("s1").At(port))
	for path, want := range map[string]string{on.Name + ":8080/proxy/": `"` + on.Name + `"`, on.Name + "/proxy/healthz": "ok"} {
		if got := c.Kubectl("get", "--raw", "/api/v1/nodes/"+strings.Replace(path, on.Name+":", "http:"+on.Name+":", 1)); !strings.Contains(got, want) {
			t.Errorf("%s gives %q", path, got)
		}
	}
}
