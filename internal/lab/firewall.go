package lab

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"

	"muster/internal/finding"
)

// runNft applies a script in the calling thread's network namespace, which a
// child inherits.
func runNft(script string) error {
	path, err := findProgram("nft")
	if err != nil {
		return err
	}
	cmd := exec.Command(path, "--file", "-")
	cmd.Env, cmd.Stdin = environment(), strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// Nft applies an nftables script in the host. A power cut undoes it.
func (host *Host) Nft(script string) error {
	_, h, err := host.running()
	if err != nil {
		return err
	}
	return h.Init.inNetwork(func() error { return runNft(script) })
}

// Nft applies an nftables script in the switch. Tables of the bridge family see
// all frames, and those of the inet family what is routed between segments.
func (l *Lab) Nft(script string) error {
	r, err := l.load()
	if err != nil {
		return err
	}
	return l.inSwitch(r, func() error { return runNft(script) })
}

// Traffic selects packets on the wire. A zero field matches all.
type Traffic struct {
	// From and To name hosts. One that is behind a Router stands for that. One direction alone makes a one-way cut.
	From, To string
	// Protocol is "tcp" or "udp".
	Protocol string
	// Port is the destination port, and needs a Protocol.
	Port uint16
	// LongerThan is a size of IP packet, in bytes.
	LongerThan uint16
}

const dropTable = `
table bridge lab_drops {
	chain wire {
		type filter hook prerouting priority filter;
	}
}
`

// Drop makes the switch discard the traffic, with no ICMP error and nothing for
// the sender to see, until ClearDrops. To means the addresses that it has now.
func (l *Lab) Drop(traffic Traffic) error {
	r, err := l.load()
	if err != nil {
		return err
	}
	rules, err := r.dropRules(traffic)
	if err != nil {
		return err
	}
	script := dropTable
	for _, rule := range rules {
		script += "add rule bridge lab_drops wire " + rule + "\n"
	}
	return l.Nft(script)
}

// ClearDrops ends every Drop.
func (l *Lab) ClearDrops() error { return l.Nft(dropTable + "delete table bridge lab_drops\n") }

// dropRules writes a rule for each family. Address resolution is spared, or the
// sender would be told that there is no route.
func (r *record) dropRules(traffic Traffic) ([]string, error) {
	var common []string
	if traffic.From != "" {
		from := r.host(traffic.From)
		if from == nil {
			return nil, r.noSuchHost(traffic.From)
		}
		common = append(common, fmt.Sprintf("iifname %q", r.onSwitch(from).Port))
	}
	switch {
	case traffic.Protocol == "" && traffic.Port == 0:
	case traffic.Protocol != "tcp" && traffic.Protocol != "udp":
		return nil, finding.New(finding.ConfigInvalid, "%.64q is not a protocol with ports", traffic.Protocol).WithFix("choose tcp or udp")
	case traffic.Port == 0:
		common = append(common, "meta l4proto "+traffic.Protocol)
	default:
		common = append(common, fmt.Sprintf("%s dport %d", traffic.Protocol, traffic.Port))
	}
	if traffic.LongerThan > 0 {
		common = append(common, fmt.Sprintf("meta length > %d", traffic.LongerThan))
	}
	destinations := []string{"ether type ip", "ether type ip6"}
	if traffic.To != "" {
		to := r.host(traffic.To)
		if to == nil {
			return nil, r.noSuchHost(traffic.To)
		}
		destinations = nil
		for _, address := range bare(r.onSwitch(to).prefixes()) {
			header := "ip6"
			if address.Is4() {
				header = "ip"
			}
			destinations = append(destinations, fmt.Sprintf("%s daddr %s", header, address))
		}
	}
	rules := []string{"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept"}
	for _, destination := range destinations {
		rules = append(rules, strings.Join(append([]string{destination}, common...), " ")+" drop")
	}
	return rules, nil
}
