package podnet

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
)

// Diverted returns a finding if a routing rule takes packets for this node's own pods, and so for all pods, away from the main table.
func Diverted(podCIDRs, clusterCIDRs []netip.Prefix) *finding.Finding {
	for _, own := range podCIDRs {
		pod := Gateway(own).Next()
		routes, _ := netlink.RouteGet(pod.AsSlice())
		whole := slices.IndexFunc(clusterCIDRs, func(cluster netip.Prefix) bool { return cluster.Contains(pod) })
		if len(routes) == 0 || whole < 0 || slices.Contains([]int{unix.RT_TABLE_UNSPEC, unix.RT_TABLE_MAIN, unix.RT_TABLE_LOCAL}, routes[0].Table) {
			continue
		}
		link, err := netlink.LinkByIndex(routes[0].LinkIndex)
		if err != nil || link.Attrs().Name == Bridge {
			continue
		}
		family := map[bool]int{true: netlink.FAMILY_V4, false: netlink.FAMILY_V6}[pod.Is4()]
		rules, _ := uninterrupted(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
		if i := slices.IndexFunc(rules, func(rule netlink.Rule) bool { return rule.Table == routes[0].Table }); i >= 0 {
			return diversion(clusterCIDRs[whole], link.Attrs().Name, rules[i])
		}
	}
	return nil
}

func diversion(pods netip.Prefix, device string, rule netlink.Rule) *finding.Finding {
	family := map[bool]string{true: "-4", false: "-6"}[pods.Addr().Is4()]
	return finding.New(finding.RouteDiverted, "packets for pods in %s leave this machine by %s", pods, device).
		With("rule", "number %d, which looks in table %d", rule.Priority, rule.Table).
		WithFix("exclude %s from what made that rule, such as a VPN; until the next boot, %s does the same",
			pods, finding.Command("ip", family, "rule", "add", "pref", strconv.Itoa(max(rule.Priority-1, 0)), "to", pods.String(), "lookup", "main"))
}
