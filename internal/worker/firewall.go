package worker

import (
	"context"
	"fmt"
	"slices"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/roster"
)

// Firewall reports rules on this machine that keep the node's traffic out.
type Firewall struct {
	Env        *loop.Env
	Node       *plan.Node
	Interfaces func() []host.Interface
	// Check is podnet.CheckFirewall.
	Check func(podnet.Openings) *finding.Finding
}

// Run returns when ctx ends.
func (f *Firewall) Run(ctx context.Context) {
	f.Env.Keep(ctx, loop.New("firewall", networkInterval, f.check))
}

func (f *Firewall) check(context.Context) error {
	var needed podnet.Openings
	for _, network := range host.Networks(f.Interfaces()) {
		if slices.ContainsFunc(f.Node.Self.Addresses, network.Contains) {
			needed.Networks = append(needed.Networks, network)
		}
	}
	if f.Node.Self.Role == roster.Server {
		needed.Ports = append(needed.Ports, fmt.Sprint(f.Node.Self.Port, "/tcp"))
	}
	if !f.Node.Self.NoPods && f.Node.Backend() != podnet.OtherCNI {
		needed.Pods = f.Node.Settings.ClusterCIDRs
		for _, addr := range f.Node.Self.Addresses {
			if port := f.Node.Backend().Port(addr); port != 0 {
				needed.Ports = append(needed.Ports, fmt.Sprint(port, "/udp"))
			}
		}
	}
	needed.Ports = slices.Compact(needed.Ports)
	f.Env.Board.Set("firewall's rules", f.Check(needed).OrNil())
	return nil
}
