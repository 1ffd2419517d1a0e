package overlay

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"muster/contract"
)

// maxPlanSize leaves room for some 50,000 dual-stack nodes.
const maxPlanSize = 16 << 20

func kindOf(d contract.Device) backendKind { return kinds[d.Backend] }

func familyOf(d contract.Device) int {
	if d.Network.Addr().Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

func readPlan(path string) (contract.OverlayPlan, error) {
	file, err := os.Open(path)
	if err != nil {
		return contract.OverlayPlan{}, err
	}
	defer func() { _ = file.Close() }()
	return decodePlan(file)
}

func decodePlan(r io.Reader) (contract.OverlayPlan, error) {
	var p contract.OverlayPlan
	if err := json.NewDecoder(io.LimitReader(r, maxPlanSize)).Decode(&p); err != nil {
		return contract.OverlayPlan{}, err
	}
	p.Retired = slices.DeleteFunc(p.Retired, func(d contract.Device) bool { return kindOf(d) == nil })
	for _, t := range p.Tunnels {
		if kindOf(t.Device) == nil {
			return contract.OverlayPlan{}, fmt.Errorf("there is no backend %.32q", t.Device.Backend)
		}
		// Flannel panics on an address of the wrong family.
		for _, e := range append([]contract.Endpoint{t.Device.Self}, t.Peers...) {
			if !inNetwork(e, t.Device.Network) || !kindOf(t.Device).fits(e) {
				return contract.OverlayPlan{}, fmt.Errorf("endpoint %v does not fit the network %v", e, t.Device.Network)
			}
		}
	}
	return p, nil
}

func inNetwork(e contract.Endpoint, network netip.Prefix) bool {
	return e.PodCIDR.IsValid() && network.Contains(e.PodCIDR.Addr()) && e.Address.BitLen() == network.Addr().BitLen()
}
