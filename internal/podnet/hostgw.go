package podnet

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"muster/contract"
	"muster/internal/finding"
)

const (
	// routeProtocol marks host-gw's routes as Muster's. No routing daemon has this number.
	routeProtocol = 77
	// mostEvidence bounds the lines of a finding that lists what is wrong.
	mostEvidence = 5
)

// isNeighbour reports whether packets for the address leave by the link, and through no router.
func isNeighbour(address netip.Addr, link string) bool {
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Gw != nil || routes[0].Via != nil {
		return false
	}
	way, err := netlink.LinkByIndex(routes[0].LinkIndex)
	return err == nil && way.Attrs().Name == link
}

// keepNeighbours takes out of the tunnels the peers that host-gw cannot route to, and names them.
func keepNeighbours(tunnels []contract.Tunnel, isNeighbour func(netip.Addr, string) bool) *finding.Finding {
	var distant []contract.Endpoint
	for i, t := range tunnels {
		if t.Device.Backend != string(HostGW) {
			continue
		}
		if t.Device.Name == "" {
			continue // the node has lost its own address, which is a finding of its own
		}
		tunnels[i].Peers = slices.DeleteFunc(t.Peers, func(peer contract.Endpoint) bool {
			if isNeighbour(peer.Address, t.Device.Name) {
				return false
			}
			distant = append(distant, peer)
			return true
		})
	}
	if len(distant) == 0 {
		return nil
	}
	f := finding.New(finding.OverlayBlocked, "%s is not on this node's network, and host-gw cannot cross a router", distant[0].Node).AsWarning().
		WithFix("put all nodes on one network, and give each its address there as --node-ip; or, %s", MoveToMesh)
	for _, peer := range distant[:min(len(distant), mostEvidence)] {
		f = f.With("no route", "to the pods of %s, at %s", peer.Node, peer.Address)
	}
	return f
}

// removeRoutes deletes the routes of host-gw, which have no device of Muster's to go with.
func removeRoutes() error {
	routes, err := uninterrupted(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	})
	for _, route := range routes {
		if deleteErr := netlink.RouteDel(&route); !errors.Is(deleteErr, unix.ESRCH) {
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}
