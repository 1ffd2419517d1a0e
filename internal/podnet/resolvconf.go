package podnet

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"muster/internal/pattern"
)

// resolvConf is the part of resolv.conf(5) that the kubelet passes on to pods.
type resolvConf struct {
	servers []netip.Addr
	search  []string
	options []string
}

// interfaceName limits a zone to what is safe in a Corefile.
var interfaceName = regexp.MustCompile(`^[\w.-]{0,15}$`)

// parseResolvConf skips what it does not understand, as the C library does.
func parseResolvConf(text string) resolvConf {
	var conf resolvConf
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if i := strings.IndexAny(line, "#;"); i >= 0 {
			line = line[:i]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			if server, ok := parseNameServer(words[1]); ok && !slices.Contains(conf.servers, server) {
				conf.servers = append(conf.servers, server)
			}
		case "domain":
			conf.search = words[1:2]
		case "search":
			conf.search = words[1:]
		case "options":
			conf.options = append(conf.options, words[1:]...)
		}
	}
	return conf
}

func parseNameServer(word string) (netip.Addr, bool) {
	server, err := netip.ParseAddr(word)
	if err != nil || !interfaceName.MatchString(server.Zone()) {
		return netip.Addr{}, false
	}
	if !server.IsLinkLocalUnicast() {
		server = server.WithZone("")
	}
	// The unspecified address means this host.
	switch server = server.Unmap(); server {
	case netip.IPv4Unspecified():
		server = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		server = netip.IPv6Loopback()
	}
	return server, true
}

// domainName limits a search domain to what is safe in a Corefile.
var domainName = pattern.Lazy(`^([\w-]{1,63}\.)*[\w-]{1,63}\.?$`)

// searchDomains leaves out the root, and what no resolver could append to a name.
func (c resolvConf) searchDomains() []string {
	return slices.DeleteFunc(slices.Clone(c.search), func(domain string) bool { return !domainName().MatchString(domain) })
}

func (c resolvConf) String() string {
	var out strings.Builder
	for _, server := range c.servers {
		out.WriteString("nameserver " + server.String() + "\n")
	}
	if len(c.search) > 0 {
		out.WriteString("search " + strings.Join(c.search, " ") + "\n")
	}
	if len(c.options) > 0 {
		out.WriteString("options " + strings.Join(c.options, " ") + "\n")
	}
	return out.String()
}
