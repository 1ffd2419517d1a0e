//go:build e2e && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/call"
)

func TestOnlyRoutedNetworksReachPodsAndClusterIPs(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"mesh", "vxlan", "host-gw"} {
		t.Run(backend, func(t *testing.T) {
			c := harness.Start(t, lab.Dual)
			r := startRelaysOn(c, c.Server("s1", "--flannel-backend", backend), c.Host("a1"))
			put(t, c, servicesPath, "web", balancer("server", 80))
			c.Run("neighbour", r.neighbourNeedsARoutedNetwork)
			c.Run("second address", r.nodeWithASecondAddressIsNoStranger)
		})
	}
}

func TestAnEarlierAgentKeepsItsNetworkAndPolicies(t *testing.T) {
	t.Parallel()
	earlier := lab.WithBinary(harness.Built(t, "build/earlier/muster", "long-test-inputs"))
	for _, backend := range []string{"vxlan", "host-gw"} {
		t.Run(backend, func(t *testing.T) {
			c := harness.Start(t, lab.Dual)
			r := startRelaysOn(c, c.Server("s1", "--flannel-backend", backend), c.Host("a1", earlier))
			put(t, c, servicesPath, "web", balancer("server", 80))
			r.wantClusterWorks(c)
			wantAnswered(c, "distant", r.friend, r.distant.at(8080))
			wantAnswered(c, "distant", onHost{r.friend.host}, r.distant.at(8080))
			c.Run("ingress", r.ingressIsFiltered)
			c.Run("other nodes' pods", r.nodeLearnsOnlyOutlines)
			c.Run("egress", r.egressIsFiltered)
		})
	}
}

// wantClusterWorks tries every way to the Service web that needs no route from outside.
func (r *relays) wantClusterWorks(c *harness.Cluster) {
	a1, s1 := r.server.host, r.distant.host
	nodes := slices.Concat(a1.Addresses(), s1.Addresses())
	published := slices.Concat(withPort(nodes, 80), withPort(nodes, nodePortOf(c, "web")))
	wantAnswered(c, "server", onHost{r.visitor}, published)
	for _, from := range []dialler{onHost{s1}, onHost{a1}, r.distant, r.friend} {
		wantAnswered(c, "server", from, slices.Concat(published, r.server.at(8080), serviceAddresses(c, "default", "web", 80)))
	}
}

func (r *relays) neighbourNeedsARoutedNetwork(t *testing.T, c *harness.Cluster) {
	a1, s1, visitor := r.server.host, r.distant.host, onHost{r.visitor}
	inside := slices.Concat(r.server.at(8080), serviceAddresses(c, "default", "web", 80))
	routeThrough := func(node *harness.Host) {
		for _, target := range inside {
			to := netip.MustParseAddrPort(target).Addr()
			via := slices.IndexFunc(node.Addresses(), func(a netip.Addr) bool { return a.Is4() == to.Is4() })
			visitor.Output("ip", "route", "replace", to.String(), "via", node.Addresses()[via].String())
		}
	}
	var closed []path
	for _, target := range inside {
		closed = append(closed, path{visitor, "tcp", []string{target}, false}, path{visitor, "udp", []string{target}, false})
	}
	r.wantClusterWorks(c)
	for _, node := range []*harness.Host{s1, a1} {
		routeThrough(node)
		c.Must(checkPaths(closed...))
	}

	s1.Output("muster", "config", "set", "routed-networks", strings.Join(rangesOf(visitor.Addresses()), ","))
	wantAnswered(c, "server", visitor, inside)
	flow, err := visitor.Lab.Dial(context.Background(), "udp", inside[0])
	c.Must(err)
	defer flow.Close()
	c.Eventually("the neighbour has a flow", func() error {
		_, err := call.Over(flow)
		return err
	})
	routeThrough(s1)
	wantAnswered(c, "server", visitor, serviceAddresses(c, "default", "web", 80))
	routeThrough(a1)

	s1.Output("muster", "config", "set", "routed-networks", "none")
	wantPaths(c, "the neighbour is shut out again", closed...)
	if page, err := call.Over(flow); err == nil {
		t.Errorf("its flow is still answered: %s", page)
	}
	testkit.Omits(t, a1.Log(), "restarting this node's components")

	s1.Stop()
	s1.Start("server", "--routed-networks", strings.Join(rangesOf(visitor.Addresses()), ","))
	wantAnswered(c, "server", visitor, inside)
	s1.WantReady()
}

// The kernel prefers to send from the address that is first in IPv4, and in IPv6 from one that is not deprecated.
func (r *relays) nodeWithASecondAddressIsNoStranger(_ *testing.T, c *harness.Cluster) {
	s1, spare := r.distant.host, c.Guest()
	spare.Cut()
	for i, own := range s1.Addresses() {
		other := spare.Addresses()[i]
		if own.Is4() {
			s1.Shell(`sysctl -qw net.ipv4.conf.eth0.promote_secondaries=1
				printf 'address add %s/24 dev eth0\naddress del %s/24 dev eth0\naddress add %s/24 dev eth0\n' "$1" "$2" "$2" | ip -batch -`, other.String(), own.String())
		} else {
			s1.Shell(`ip address add "$1/64" dev eth0 nodad; ip address change "$2/64" dev eth0 nodad preferred_lft 0`, other.String(), own.String())
		}
		c.Eventually("s1 prefers its other address", func() error {
			if route := s1.Output("ip", "route", "get", r.server.host.Addresses()[i].String()); !strings.Contains(route, fmt.Sprintf("src %s ", other)) {
				return errors.New(route)
			}
			return nil
		})
	}
	r.wantClusterWorks(c)
}
