package podnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os/exec"
	"slices"
	"strings"

	"muster/internal/state"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Remove deletes the pod network's links, namespaces and tables; its routes go
// with the links. Stop Muster and its pods first. On a host where Muster has set
// nothing up it does nothing, so another Kubernetes keeps its kube-proxy tables.
// Sysctls stay, as other programs may have come to rely on them.
func Remove() error {
	links, err := uninterrupted(netlink.LinkList)
	if err != nil {
		return err
	}
	var bridge netlink.Link
	var podCIDRs []netip.Prefix
	if i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == Bridge }); i >= 0 {
		bridge = links[i]
		if podCIDRs, err = addressesOf(bridge); err != nil {
			return err
		}
	}
	// The bridge is what shows that the shared tables are Muster's, so it goes last.
	own, err := removeTables(bridge != nil, podCIDRs)
	if err != nil {
		return err
	}
	EndMesh(state.NewPaths(""))
	EndDNS(state.NewPaths(""))
	errs := []error{removeSandboxes(), removeRoutes(), removeDockerRules()}
	for _, link := range links {
		name := link.Attrs().Name
		isPod := bridge != nil && link.Type() == "veth" && link.Attrs().MasterIndex == bridge.Attrs().Index
		// Flannel gives WireGuard's devices the same names in every distribution.
		isWireGuard := own && slices.Contains(flannelWireGuard, name)
		if isPod || isWireGuard || name == MeshDevice || name == Overlay4 || name == Overlay6 {
			errs = append(errs, removeLink(link))
		}
	}
	if bridge != nil {
		errs = append(errs, removeLink(bridge))
	}
	return errors.Join(errs...)
}

func removeLink(link netlink.Link) error {
	// The kernel takes a dead pod's veth away in its own time.
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("deleting %s: %w", link.Attrs().Name, err)
	}
	return nil
}

// removeTables reports whether Muster had set the host up.
func removeTables(hasBridge bool, podCIDRs []netip.Prefix) (own bool, err error) {
	if _, err := exec.LookPath(tool("nft")); err != nil {
		return hasBridge, nil // then no table was ever made
	}
	tables, err := presentTables(slices.Concat([]string{ownTable}, proxyTables, policyTables, serviceLBTables, hostPortTables)...)
	if err != nil || !hasBridge && !slices.Contains(tables, ownTable) {
		return false, err
	}
	var script lines
	for _, table := range tables {
		if !slices.Contains(hostPortTables, table) {
			script.add("delete table %s", table)
			continue
		}
		rules, err := nft("", "--json", "list table "+table)
		if err != nil {
			return true, err
		}
		removal, err := hostPortRemoval(table, rules, podCIDRs)
		if err != nil {
			return true, err
		}
		script = append(script, removal...)
	}
	return true, runNFT(strings.Join(script, "\n") + "\n")
}

// hostPortRemoval takes Muster's pods out of portmap's table, which Podman and
// nerdctl use too. The table itself goes if no other container is in it.
func hostPortRemoval(table string, listing []byte, podCIDRs []netip.Prefix) (lines, error) {
	var parsed struct {
		Nftables []struct {
			Rule struct {
				Chain   string
				Handle  int
				Comment string // the container's ID; the table's fixed rules have none
				Expr    any
			}
		}
	}
	if err := json.Unmarshal(listing, &parsed); err != nil {
		return nil, fmt.Errorf("reading table %s: %w", table, err)
	}
	var script lines
	shared := false
	for _, item := range parsed.Nftables {
		switch rule := item.Rule; {
		case rule.Comment == "":
		case mentions(rule.Expr, podCIDRs):
			script.add("delete rule %s %s handle %d", table, rule.Chain, rule.Handle)
		default:
			shared = true
		}
	}
	if !shared {
		return lines{"delete table " + table}, nil
	}
	return script, nil
}

// mentions reports whether an address in one of the ranges occurs anywhere in a JSON value.
func mentions(value any, ranges []netip.Prefix) bool {
	var parts []any
	switch value := value.(type) {
	case string:
		address, err := netip.ParseAddr(value)
		return err == nil && slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
	case []any:
		parts = value
	case map[string]any:
		parts = slices.Collect(maps.Values(value))
	}
	return slices.ContainsFunc(parts, func(part any) bool { return mentions(part, ranges) })
}
