package overlay

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
)

// maxPlanSize leaves room for some 50,000 dual-stack nodes.
const maxPlanSize = 16 << 20

// plan is the file that the supervisor's podnet package writes.
type plan struct {
	Tunnels []tunnelPlan `json:"tunnels"`
}

// tunnelPlan is the overlay of one IP family.
type tunnelPlan struct {
	Device device     `json:"device"`
	Peers  []endpoint `json:"peers"`
}

// device is all that is fixed when a VXLAN device is made.
type device struct {
	Network netip.Prefix `json:"network"`
	VNI     int          `json:"vni"`
	Port    int          `json:"port"`
	MTU     int          `json:"mtu"`
	Self    endpoint     `json:"self"`
}

// endpoint is one node's end of a tunnel.
type endpoint struct {
	Address netip.Addr   `json:"address"`
	PodCIDR netip.Prefix `json:"podCIDR"`
	MAC     string       `json:"mac"`
}

// name is the one that flannel gives the device.
func (d device) name() string {
	if d.Network.Addr().Is4() {
		return fmt.Sprintf("flannel.%d", d.VNI)
	}
	return fmt.Sprintf("flannel-v6.%d", d.VNI)
}

func readPlan(path string) (plan, error) {
	file, err := os.Open(path)
	if err != nil {
		return plan{}, err
	}
	defer func() { _ = file.Close() }()
	return decodePlan(file)
}

func decodePlan(r io.Reader) (plan, error) {
	var p plan
	if err := json.NewDecoder(io.LimitReader(r, maxPlanSize)).Decode(&p); err != nil {
		return plan{}, err
	}
	// Flannel panics on an address of the wrong family.
	for _, t := range p.Tunnels {
		for _, e := range append([]endpoint{t.Device.Self}, t.Peers...) {
			if !e.fits(t.Device.Network) {
				return plan{}, fmt.Errorf("endpoint %v does not fit the network %v", e, t.Device.Network)
			}
		}
	}
	return p, nil
}

func (e endpoint) fits(network netip.Prefix) bool {
	mac, err := net.ParseMAC(e.MAC)
	return err == nil && mac.String() == e.MAC && e.PodCIDR.IsValid() && network.Contains(e.PodCIDR.Addr()) &&
		e.Address.BitLen() == network.Addr().BitLen()
}
