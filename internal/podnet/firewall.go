package podnet

import (
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"muster/internal/finding"
)

// Openings are what a node needs of its host's firewall, and what it takes to try that out.
type Openings struct {
	// Networks are the node's own addresses, each with the length of its network, and Peers some of the other nodes'.
	Networks []netip.Prefix
	Peers    []netip.Addr
	// Door is a server's TCP port, and Overlay the backend's UDP port. Zero means none.
	Door, Overlay uint16
	// Pods are the cluster's ranges, and Services the addresses at which they reach this node. Both are empty on a node that runs none.
	Pods     []netip.Prefix
	Services []netip.Addr
	// OwnPods is this node's part of them, unless another CNI decides that.
	OwnPods []netip.Prefix
}

// need is one thing that a firewall can stand in the way of: a port, or else a side of the pods' traffic.
type need struct {
	hook, family string
	port         uint16
	protocol     string
	pods         netip.Prefix
	// side is "s" for what pods send, and "d" for what is sent to them.
	side string
}

// mostSenders bounds the trials of one need. It is met if any of them passes, since a firewall may rightly admit only some.
const mostSenders = 4

// Firewall judges the host's by what becomes of packets, and tries again only when the rules or the needs have changed.
type Firewall struct {
	walls   []wall
	trials  []trial
	verdict *finding.Finding
}

// Check lets pods through Docker's FORWARD chain, whose policy nobody chose, and reports any
// other firewall that is in their way. That one is its owner's to change.
func (f *Firewall) Check(needed Openings) (*finding.Finding, error) {
	walls := findWalls()
	for _, w := range slices.Clone(walls) {
		if w.letPodsThroughDocker(needed.Pods) {
			walls = findWalls()
		}
	}
	if len(walls) == 0 {
		return nil, nil
	}
	trials := needed.trials(linkTo, podSenders(needed.Pods))
	if reflect.DeepEqual(walls, f.walls) && slices.Equal(trials, f.trials) {
		return f.verdict, nil
	}
	var checkpoints []checkpoint
	for _, w := range walls {
		checkpoints = append(checkpoints, w.before(), w.after())
	}
	seen, err := runTrials(trials, checkpoints)
	if err != nil {
		return nil, err
	}
	f.walls, f.trials, f.verdict = walls, trials, nil
	var names, commands []string
	lasting := true
	for _, w := range walls {
		lacking := w.lacks(trials, seen)
		if len(lacking) == 0 {
			continue
		}
		names, commands, lasting = append(names, w.Family+" "+w.Table+" "+w.Name), append(commands, w.fix(lacking)...), lasting && w.fixLasts()
	}
	if len(names) > 0 {
		f.verdict = finding.New(finding.FirewallClosed, "the firewall refuses packets that this node needs").
			With("chains", "%s", strings.Join(names, ", ")).WithFix("run %s%s", strings.Join(lastOfEach(commands), ", "), map[bool]string{false: ", and keep that across reboots"}[lasting])
	}
	return f.verdict, nil
}

// lastOfEach drops repeats, and leaves a command that saves or reloads after all that it follows.
func lastOfEach(commands []string) (distinct []string) {
	for i, command := range commands {
		if !slices.Contains(commands[i+1:], command) {
			distinct = append(distinct, command)
		}
	}
	return distinct
}

// lacks returns the needs whose every trial that got as far as the wall has ended there.
func (w wall) lacks(trials []trial, seen sightings) (lacking []need) {
	arrived, passed := map[need]bool{}, map[need]bool{}
	for number, t := range trials {
		arrived[t.need], passed[t.need] = arrived[t.need] || seen[w.before()][number], passed[t.need] || seen[w.after()][number]
	}
	var untried []need
	for _, t := range trials {
		switch n := t.need; {
		case !w.concerns(n) || passed[n] || slices.Contains(lacking, n) || slices.Contains(untried, n):
		case arrived[n]:
			lacking = append(lacking, n)
		case n.port != 0:
			untried = append(untried, n)
		}
	}
	// The overlay takes only members' packets, so a first server cannot try its port. Its owner need not come back for that.
	if slices.ContainsFunc(lacking, func(n need) bool { return n.port != 0 }) {
		lacking = append(lacking, untried...)
	}
	return lacking
}

// trials leaves out a sender that linkTo has no interface for.
func (o Openings) trials(linkTo func(netip.Addr) int, pods []netip.Addr) (trials []trial) {
	for _, network := range o.Networks {
		own, f := network.Addr(), familyOf(network.Addr())
		add := func(n need, senders []netip.Addr, to netip.Addr, port uint16) {
			n.family = f.nft
			for _, from := range senders[:min(len(senders), mostSenders)] {
				if link := linkTo(from); link != 0 && to.IsValid() {
					trials = append(trials, trial{n, link, from, netip.AddrPortFrom(to, port), n.protocol == "udp"})
				}
			}
		}
		neighbour := neighbourIn(network)
		outsiders := append([]netip.Addr{neighbour}, f.addresses(o.Peers)...)
		if o.Door != 0 {
			add(need{hook: "input", port: o.Door, protocol: "tcp"}, outsiders, own, o.Door)
		}
		cluster, hasPods := f.prefix(o.Pods)
		if !hasPods {
			continue
		}
		if port := o.Overlay; port != 0 {
			add(need{hook: "input", port: port, protocol: "udp"}, outsiders, own, port)
		}
		local := f.addresses(pods)
		if ownPods, known := f.prefix(o.OwnPods); known {
			add(need{hook: "forward", pods: cluster, side: "d"}, slices.DeleteFunc(local, ownPods.Contains), lastHost(ownPods), webPort)
			local = []netip.Addr{lastHost(ownPods)}
		}
		for _, service := range f.addresses(o.Services) {
			add(need{hook: "input", pods: cluster, side: "s"}, local, service, DNSPort)
		}
		add(need{hook: "forward", pods: cluster, side: "s"}, local, neighbour, webPort)
	}
	return trials
}

// webPort stands for whatever pods send to.
const webPort = 8080

// neighbourIn is another address of the network, or the next one if it has room for no other.
func neighbourIn(network netip.Prefix) netip.Addr {
	if last := lastHost(network); last != network.Addr() && network.Addr().BitLen()-network.Bits() > 2 {
		return last
	} else if last == network.Addr() {
		return last.Prev()
	}
	return network.Addr().Next()
}

// lastHost is the address before a network's last.
func lastHost(network netip.Prefix) netip.Addr {
	if network.IsSingleIP() {
		return network.Addr()
	}
	bytes := network.Addr().AsSlice()
	for i, mask := range net.CIDRMask(network.Bits(), network.Addr().BitLen()) {
		bytes[i] |= ^mask
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last.Prev()
}

// linkTo is the interface on which the address's packets would come in, or zero if none that is running.
func linkTo(address netip.Addr) int {
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(routes) == 0 {
		return 0
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil || link.Attrs().Flags&net.FlagLoopback != 0 || link.Attrs().Flags&net.FlagRunning == 0 && link.Attrs().Name != Bridge {
		return 0
	}
	return routes[0].LinkIndex
}

// podSenders has an address for each route into the ranges, whichever CNI has made it.
func podSenders(ranges []netip.Prefix) (senders []netip.Addr) {
	routes, _ := uninterrupted(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	for _, route := range routes {
		if route.Dst == nil || route.LinkIndex == 0 {
			continue
		}
		if to := toPrefix(route.Dst); slices.ContainsFunc(ranges, func(pods netip.Prefix) bool { return pods.Bits() <= to.Bits() && pods.Contains(to.Addr()) }) {
			senders = append(senders, lastHost(to))
		}
	}
	return senders
}
