package podnet

import (
	"net/netip"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestFirewallFixesAreInTheirManagersWords(t *testing.T) {
	pods := netip.MustParsePrefix("10.42.0.0/16")
	input := []need{{hook: "input", family: "ip", port: 6443, protocol: "tcp"}, {hook: "input", family: "ip", pods: pods, side: "s"}}
	forward := []need{{hook: "forward", family: "ip", pods: pods, side: "s"}}
	for name, c := range map[string]struct {
		wall    wall
		lacking []need
		want    string
		lasts   bool
	}{
		"plain nftables": {wall{Family: "inet", Table: "f", Name: "in"}, input,
			"nft insert rule inet f in tcp dport 6443 accept|nft insert rule inet f in ip saddr 10.42.0.0/16 accept", false},
		"ufw": {wall{iptables: "iptables", saver: "netfilter-persistent", rules: "chain ufw-user-input"}, append(input, forward...),
			"ufw allow 6443/tcp|ufw allow from 10.42.0.0/16|ufw route allow from 10.42.0.0/16|ufw route allow to 10.42.0.0/16", true},
		"firewalld": {wall{Table: "firewalld"}, append(input, forward...),
			"firewall-cmd --permanent --add-port=6443/tcp|firewall-cmd --permanent --zone=trusted --add-source=10.42.0.0/16|firewall-cmd --reload", true},
		"legacy iptables": {wall{Name: "FORWARD", iptables: "iptables-legacy"}, forward,
			"iptables-legacy -I FORWARD -s 10.42.0.0/16 -j ACCEPT|iptables-legacy -I FORWARD -d 10.42.0.0/16 -j ACCEPT", false},
		"a cloud image": {wall{Name: "INPUT", iptables: "iptables-nft", saver: "netfilter-persistent"}, input[:1],
			"iptables-nft -I INPUT -p tcp --dport 6443 -j ACCEPT|netfilter-persistent save", true},
	} {
		got := strings.ReplaceAll(strings.Join(lastOfEach(c.wall.fix(c.lacking)), "|"), "`", "")
		testkit.Equal(t, []any{name, got, c.wall.fixLasts()}, []any{name, c.want, c.lasts})
	}
}

func TestNeighbourIsNeverTheNodeItself(t *testing.T) {
	for own, want := range map[string]string{
		"192.0.2.7/24": "192.0.2.254", "192.0.2.254/24": "192.0.2.253", "192.0.2.7/32": "192.0.2.6", "192.0.2.1/30": "192.0.2.2", "fd00::7/112": "fd00::fffe",
	} {
		testkit.Equal(t, neighbourIn(netip.MustParsePrefix(own)).String(), want)
	}
}
