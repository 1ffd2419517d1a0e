//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// The lab numbers its hosts from 11 up, so these are free.
const firstPooled, lastPooled = 240, 249

func poolFlags(c *harness.Cluster) (flags []string) {
	last := c.OnLAN(lastPooled)
	for i, first := range c.OnLAN(firstPooled) {
		flags = append(flags, "--load-balancer-pool", fmt.Sprint(first, "-", last[i]))
	}
	return flags
}

// wantPooled waits until the Service has an address in each family.
func wantPooled(c *harness.Cluster, service string) (addresses []netip.Addr) {
	c.Eventually(service+" has its addresses", func() (err error) {
		if addresses, err = listedAddresses(c, service); err == nil && len(addresses) != len(c.OnLAN(firstPooled)) {
			err = fmt.Errorf("it lists %v", addresses)
		}
		return err
	})
	return addresses
}

func putAnnotated(t *testing.T, c *harness.Cluster, name, annotations, spec string) {
	c.Apply(fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: %s}", name, annotations, strings.ReplaceAll(spec, "\n\t\t", " ")))
	t.Cleanup(func() { _ = c.Call(http.MethodDelete, servicesPath+"/"+name, nil, nil) })
}

func fixedAt(addresses []netip.Addr) string {
	return fmt.Sprintf("metallb.io/loadBalancerIPs: %q", strings.ReplaceAll(strings.Trim(fmt.Sprint(addresses), "[]"), " ", ", "))
}

func poolGivesAddresses(t *testing.T, c *harness.Cluster) {
	s1, a1, a2, visitor := c.On("s1"), c.On("a1"), c.On("a2"), c.On("visitor")
	left, right := c.RunPod(a1, image.Pod{Name: "left", Args: []string{"relay"}}), c.RunPod(a2, image.Pod{Name: "right", Args: []string{"relay"}})
	squat := func(verb string, addresses []netip.Addr) {
		for _, address := range addresses {
			visitor.Shell(`case $2 in *:*) ip address "$1" "$2" dev eth0 nodad ;; *) ip address "$1" "$2/32" dev eth0 ;; esac`, verb, address.String())
		}
	}
	mac := visitor.Shell("cat /sys/class/net/eth0/address")

	// The first address is another machine's, and is passed over. Two Services have the same port.
	squat("add", c.OnLAN(firstPooled))
	put(t, c, servicesPath, "left", balancer(left.Name(), 80))
	wantListed(c, "left", c.OnLAN(firstPooled+1))
	put(t, c, servicesPath, "right", balancer(right.Name(), 80, "externalTrafficPolicy: Local"))
	wantListed(c, "right", c.OnLAN(firstPooled+2))
	for _, from := range []dialler{onHost{visitor}, onHost{s1}, onHost{a2}} {
		wantAnswered(c, left.Name(), from, withPort(c.OnLAN(firstPooled+1), 80))
	}
	for i, entrance := range withPort(c.OnLAN(firstPooled+2), 80) {
		if seen := wantAnswered(c, right.Name(), onHost{visitor}, []string{entrance}); seen != visitor.Addresses()[i] && seen != c.OnLAN(firstPooled)[i] {
			t.Errorf("the pod saw %s, which is not the visitor", seen)
		}
	}

	putAnnotated(t, c, "greedy", fixedAt(c.OnLAN(firstPooled)), balancer(left.Name(), 80))
	wantWarning(c, "greedy", mac)
	wantListed(c, "greedy")
	c.Must(c.Call(http.MethodDelete, servicesPath+"/greedy", nil, nil))
	squat("del", c.OnLAN(firstPooled))

	shared := c.OnLAN(lastPooled)
	for port, pod := range map[int]harness.Pod{81: left, 82: right} {
		putAnnotated(t, c, fmt.Sprint("shared", port), fixedAt(shared)+", metallb.universe.tf/allow-shared-ip: both", balancer(pod.Name(), port))
		wantAnswered(c, pod.Name(), onHost{visitor}, withPort(shared, uint16(port)))
	}

	// A visitor that has forgotten all must ask the LAN again.
	s1.Stop()
	visitor.Shell("ip neighbour flush all")
	wantAnswered(c, left.Name(), onHost{visitor}, withPort(c.OnLAN(firstPooled+1), 80))
	wantAnswered(c, right.Name(), onHost{visitor}, withPort(shared, 82))
	s1.Restart()
	s1.WantReady()

	// The node that has the pod is the only one that could answer, so it is the one to notice.
	a2.Stop()
	squat("add", c.OnLAN(firstPooled+2))
	a2.Restart()
	taken := a2.WantFinding(finding.AddressTaken, mac)
	squat("del", c.OnLAN(firstPooled+2))
	a2.WantCleared(taken)
	wantAnswered(c, right.Name(), onHost{visitor}, withPort(c.OnLAN(firstPooled+2), 80))

	elsewhere := map[bool]string{true: "198.18.0.0/30", false: "2001:db8:18::/126"}[shared[0].Is4()]
	c.WantFailure(s1.Report("config", "set", "load-balancer-pool", elsewhere), finding.ConfigInvalid, "no LAN")
	s1.Output("muster", "config", "set", "load-balancer-pool", "none")
	wantListed(c, "left", s1.Addresses(), a1.Addresses(), a2.Addresses())
	wantWarning(c, "right", "held by the Service default/left")
	s1.Output("muster", "config", "set", "load-balancer-pool", strings.ReplaceAll(strings.Join(poolFlags(c)[1:], ","), ",--load-balancer-pool", ""))
	wantAnswered(c, right.Name(), onHost{visitor}, withPort(wantPooled(c, "right"), 80))
	testkit.Omits(t, harness.Texts(a1.Status().Findings), string(finding.AddressTaken))
}
