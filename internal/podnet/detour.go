package podnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// DetourAPI has pods reach the API at the servers themselves, for while the balancer is closed. The next Apply ends that.
func (n Network) DetourAPI(servers []netip.AddrPort) error {
	if script := n.detour(servers); script != "" {
		return runNFT(script)
	}
	return nil
}

func (n Network) detour(servers []netip.AddrPort) string {
	f := familyOf(n.APIServiceIP)
	servers = slices.DeleteFunc(slices.Clone(servers), func(server netip.AddrPort) bool { return server.Addr().BitLen() != f.bits })
	if len(servers) == 0 {
		return ""
	}
	var api lines
	for i, server := range servers {
		api.add("%s daddr %s tcp dport 443 numgen random mod %d 0 dnat %[1]s to %[4]s", f.nft, n.APIServiceIP, len(servers)-i, server)
	}
	rules := strings.Join(api, "; ")
	return fmt.Sprintf(`table %s {
	chain detour_prerouting { type nat hook prerouting priority -125; %s; }
	chain detour_output { type nat hook output priority -125; %[2]s; }
	chain detour_postrouting { type nat hook postrouting priority 85; ct original %s daddr %s masquerade fully-random; }
}
`, ownTable, rules, f.nft, n.APIServiceIP)
}
