package overlay

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"muster/contract"
)

func TestCompare(t *testing.T) {
	peer := contract.Endpoint{Address: netip.MustParseAddr("192.0.2.2"), PodCIDR: netip.MustParsePrefix("10.42.2.0/24"), MAC: "02:00:00:00:00:02"}
	moved, successor := peer, peer
	moved.Address = netip.MustParseAddr("192.0.2.99")
	successor.MAC = "02:00:00:00:00:03"
	vxlan, routed := vxlanKind{}, hostGWKind{}
	for name, c := range map[string]struct {
		kind           backendKind
		peers          []contract.Endpoint
		present, stray []entry
		missing        int
	}{
		"settled":        {vxlan, []contract.Endpoint{peer}, vxlan.entriesOf(peer), nil, 0},
		"new":            {vxlan, []contract.Endpoint{peer}, nil, nil, 1},
		"route flushed":  {vxlan, []contract.Endpoint{peer}, vxlan.entriesOf(peer)[1:], nil, 1},
		"left":           {vxlan, nil, vxlan.entriesOf(peer), vxlan.entriesOf(peer), 0},
		"renumbered":     {vxlan, []contract.Endpoint{moved}, vxlan.entriesOf(peer), vxlan.entriesOf(peer)[2:], 1},
		"range taken on": {vxlan, []contract.Endpoint{successor}, vxlan.entriesOf(peer), vxlan.entriesOf(peer)[1:], 1},

		"host-gw, renumbered":     {routed, []contract.Endpoint{moved}, routed.entriesOf(peer), routed.entriesOf(peer), 1},
		"host-gw, range taken on": {routed, []contract.Endpoint{successor}, routed.entriesOf(peer), nil, 0},
	} {
		present := entries{}
		for _, e := range c.present {
			present[e] = nil
		}
		missing, stray := compare(c.kind, c.peers, present)
		unexpected := func(e entry) bool { return !slices.Contains(c.stray, e) }
		if len(missing) != c.missing || len(stray) != len(c.stray) || slices.ContainsFunc(stray, unexpected) {
			t.Errorf("%s: missing %v, stray %v", name, missing, stray)
		}
	}
}

func FuzzDecodePlan(f *testing.F) {
	const good = `{"tunnels":[{"device":{"backend":"vxlan","network":"10.42.0.0/16","self":{"address":"192.0.2.1","podCIDR":"10.42.1.0/24","mac":"02:00:00:00:00:01"}}}]}`
	if _, err := decodePlan(strings.NewReader(good)); err != nil {
		f.Fatal(err)
	}
	f.Add(good)
	f.Add(strings.Replace(good, "192.0.2.1", "fd00::1", 1))
	f.Add(strings.Replace(good, "vxlan", "host-gw", 1))
	f.Add(`{"tunnels":[{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		p, _ := decodePlan(strings.NewReader(text))
		for _, tunnel := range p.Tunnels {
			source := &leases{device: tunnel.Device}
			for _, e := range append(tunnel.Peers, tunnel.Device.Self) {
				if source.leaseOf(e).EnableIPv4 != source.config().EnableIPv4 {
					t.Errorf("%v was accepted into %v", e, tunnel.Device.Network)
				}
			}
		}
	})
}
