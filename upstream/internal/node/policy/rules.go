package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"muster/contract"
	"muster/upstream/internal/node/nft"
)

const (
	tableName = "muster-policy"
	// discovery is IPv6's counterpart of ARP. Routers do not forward it.
	discovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } ip6 hoplimit 255"
)

func noTables() []nft.Table {
	return []nft.Table{{Family: "inet", Name: tableName}, {Family: "bridge", Name: tableName}}
}

// tables returns the policies' rules, which go by address, and the guard that ties each address to its pod.
func tables(config contract.PolicyConfig, judgements []judgement) []nft.Table {
	tables := noTables()
	filter(&tables[0], config, judgements)
	guard(&tables[1], judgements)
	return tables
}

func familyOf(address netip.Addr) string {
	if address.Is4() {
		return "ip"
	}
	return "ip6"
}

// filter leaves the output hook alone, so a node reaches its own pods. Each
// direction has its own base chain, since a connection needs the consent of both.
func filter(table *nft.Table, config contract.PolicyConfig, judgements []judgement) {
	for _, base := range []struct{ name, hook, rule string }{
		{"to_node", "input priority -6", fmt.Sprintf("iifname %q goto egress", config.Bridge)},
		{"from_pods", "forward priority -6", "goto egress"},
		{"to_pods", "forward priority -5", "goto ingress"},
	} {
		table.Chain(base.name, "filter hook "+base.hook).Rules = []string{"ct state { established, related } accept", discovery + " accept", base.rule}
	}
	for d, side := range []struct{ name, own, other string }{ingress: {"ingress", "daddr", "saddr"}, egress: {"egress", "saddr", "daddr"}} {
		dispatch := table.Chain(side.name, "")
		verdicts := map[string][]string{}
		shared := sharedChains{table: table, config: config, prefix: side.name, policies: map[*allowance]string{}, groups: map[string]string{}}
		for _, j := range judgements {
			verdict := "accept"
			if j.isolated(direction(d)) {
				chain := table.Chain(side.name+"_"+j.link, "")
				verdict = "goto " + chain.Name
				for _, address := range j.addresses {
					chain.Add("%s %s %s accept", familyOf(address), side.other, address) // itself, through a Service
				}
				chain.Add("goto %s", shared.group(j.selectedBy[d]))
			}
			for _, address := range j.addresses {
				verdicts[familyOf(address)] = append(verdicts[familyOf(address)], address.String()+" : "+verdict)
			}
		}
		for _, podCIDR := range config.PodCIDRs {
			family := familyOf(podCIDR.Addr())
			if len(verdicts[family]) > 0 {
				dispatch.Add("%s %s vmap %s", family, side.own, nft.Set(verdicts[family]))
			}
			// An address that no known pod has is closed. A broadcast is the guard's to judge.
			unclaimed := spanOf(podCIDR)
			if podCIDR.Addr().Is4() {
				unclaimed.last = unclaimed.last.Prev()
			}
			dispatch.Add("%s %s %s drop", family, side.own, unclaimed)
		}
	}
}

// sharedChains has one chain for each policy, and one for each set of policies that select a pod. Replicas share that, so
// the rules grow with the sum of pods and policies and not with their product.
type sharedChains struct {
	table  *nft.Table
	config contract.PolicyConfig
	prefix string
	// policies has the jump to each.
	policies map[*allowance]string
	// groups has their names by their jumps.
	groups map[string]string
}

func (s sharedChains) group(selecting []*allowance) (name string) {
	var jumps []string
	for _, allowed := range selecting {
		if s.policies[allowed] == "" {
			chain := s.table.Chain(fmt.Sprintf("%s_policy_%d", s.prefix, len(s.policies)), "")
			chain.Rules = permitRules(s.config, allowed.permits)
			s.policies[allowed] = fmt.Sprintf("jump %s comment %.120q", chain.Name, allowed.policy.Namespace+"/"+allowed.policy.Name)
		}
		jumps = append(jumps, s.policies[allowed])
	}
	key := strings.Join(jumps, "\n")
	if s.groups[key] == "" {
		s.groups[key] = fmt.Sprintf("%s_group_%d", s.prefix, len(s.groups))
		s.table.Chain(s.groups[key], "").Rules = append(jumps, "drop")
	}
	return s.groups[key]
}

func permitRules(config contract.PolicyConfig, permits []permit) (rules []string) {
	for _, p := range permits {
		for _, podCIDR := range config.PodCIDRs {
			example := podCIDR.Addr()
			from, to := p.from.inFamilyOf(example), p.to.inFamilyOf(example)
			if len(from) == 0 || len(to) == 0 {
				continue
			}
			words := []string{"meta nfproto ipv6"}
			if example.Is4() {
				words = []string{"meta nfproto ipv4"}
			}
			for i, set := range []addresses{from, to} {
				if !slices.Contains(everywhere, set[0]) {
					words = append(words, familyOf(example), []string{"saddr", "daddr"}[i], nft.Set(set))
				}
			}
			if p.protocol != "" {
				words = append(words, "meta l4proto", strings.ToLower(string(p.protocol)), "th dport", nft.Set(p.ports))
			}
			rules = append(rules, strings.Join(words, " ")+" accept")
		}
	}
	return rules
}

func (r portRange) String() string {
	if r.first == r.last {
		return fmt.Sprint(r.first)
	}
	return fmt.Sprintf("%d-%d", r.first, r.last)
}

// guard works on the bridge's ports, ahead of br_netfilter, where a frame's origin is still known.
func guard(table *nft.Table, judgements []judgement) {
	sent := table.Chain("from_pods", "filter hook prerouting priority -300")
	received := table.Chain("to_pods", "filter hook forward priority -200")
	var senders, receivers []string
	for _, j := range judgements {
		senders = append(senders, fmt.Sprintf("%q : goto from_%[1]s", j.link))
		guardSender(table.Chain("from_"+j.link, ""), j)
		if j.isolated(ingress) {
			receivers = append(receivers, fmt.Sprintf("%q : goto to_%[1]s", j.link))
			guardReceiver(table.Chain("to_"+j.link, ""), j)
		}
	}
	if len(senders) > 0 {
		sent.Add("iifname vmap %s", nft.Set(senders))
	}
	if len(receivers) > 0 {
		received.Add("oifname vmap %s", nft.Set(receivers))
	}
}

// guardSender keeps a pod from sending as another, and from drawing another's traffic to itself.
func guardSender(chain *nft.Chain, j judgement) {
	chain.Add("ether saddr != %s drop", j.mac)
	chain.Add("ether type != { ip, ip6, arp } drop") // br_netfilter does not look inside a VLAN tag
	for _, address := range j.addresses {
		if address.Is4() {
			chain.Add("ip saddr %s accept", address)
			chain.Add("arp saddr ip %s accept", address)
			continue
		}
		chain.Add("icmpv6 type { nd-router-advert, nd-redirect } drop")
		// The advertisement's target, for which nft has a name only from 1.0.9 on.
		chain.Add("icmpv6 type nd-neighbor-advert @th,64,128 != 0x%x @th,64,16 != 0xfe80 drop", address.AsSlice())
		chain.Add("ip6 saddr %s accept", address)
		if j.isolated(egress) {
			chain.Add("ip6 saddr { ::, fe80::/10 } icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, mld-listener-report, mld2-listener-report } accept")
		} else {
			chain.Add("ip6 saddr { ::, fe80::/10 } accept")
		}
	}
	chain.Add("drop")
}

// guardReceiver drops what the filter would not know to be for the pod: broadcast, multicast and link-local traffic.
func guardReceiver(chain *nft.Chain, j judgement) {
	for _, address := range j.addresses {
		chain.Add("%s daddr %s accept", familyOf(address), address)
	}
	chain.Add("ether type arp accept")
	chain.Add("%s accept", discovery)
	chain.Add("drop")
}
