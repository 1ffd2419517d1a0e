package overlay

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestCompare(t *testing.T) {
	peer := endpoint{netip.MustParseAddr("192.0.2.2"), netip.MustParsePrefix("10.42.2.0/24"), "02:00:00:00:00:02"}
	moved, successor := peer, peer
	moved.Address = netip.MustParseAddr("192.0.2.99")
	successor.MAC = "02:00:00:00:00:03"
	for name, c := range map[string]struct {
		peers          []endpoint
		present, stray []entry
		missing        int
	}{
		"settled":        {[]endpoint{peer}, peer.entries(), nil, 0},
		"new":            {[]endpoint{peer}, nil, nil, 1},
		"route flushed":  {[]endpoint{peer}, peer.entries()[1:], nil, 1},
		"left":           {nil, peer.entries(), peer.entries(), 0},
		"renumbered":     {[]endpoint{moved}, peer.entries(), peer.entries()[2:], 1},
		"range taken on": {[]endpoint{successor}, peer.entries(), peer.entries()[1:], 1},
	} {
		present := entries{}
		for _, e := range c.present {
			present[e] = nil
		}
		missing, stray := compare(c.peers, present)
		unexpected := func(e entry) bool { return !slices.Contains(c.stray, e) }
		if len(missing) != c.missing || len(stray) != len(c.stray) || slices.ContainsFunc(stray, unexpected) {
			t.Errorf("%s: missing %v, stray %v", name, missing, stray)
		}
	}
}

func FuzzDecodePlan(f *testing.F) {
	const good = `{"tunnels":[{"device":{"network":"10.42.0.0/16","self":{"address":"192.0.2.1","podCIDR":"10.42.1.0/24","mac":"02:00:00:00:00:01"}}}]}`
	if _, err := decodePlan(strings.NewReader(good)); err != nil {
		f.Fatal(err)
	}
	f.Add(good)
	f.Add(strings.Replace(good, "192.0.2.1", "fd00::1", 1))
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
