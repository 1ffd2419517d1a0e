package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"muster/internal/address"
)

// onePerFamily is collect for a dual-stack pair.
func onePerFamily[T comparable](parse func(string) (T, error), is4 func(T) bool, field func(*Config) *[]T) func(*Config, string) error {
	return func(c *Config, text string) error {
		return collect(func(text string) (T, error) {
			item, err := parse(text)
			for _, other := range *field(c) {
				if err == nil && other != item && is4(other) == is4(item) {
					err = fmt.Errorf("takes at most one IPv4 and one IPv6 value, and already has %v", other)
				}
			}
			return item, err
		}, field)(c, text)
	}
}

func parseServer(text string) (address.Endpoint, error) {
	endpoint, err := address.Parse(text)
	if addr, isAddr := endpoint.Addr(); isAddr && (addr.IsUnspecified() || addr.IsMulticast()) {
		return endpoint, fmt.Errorf("%s is not the address of one machine", addr)
	}
	return endpoint, err
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("must be a number from 1 to 65535")
	}
	return uint16(port), nil
}

func parseIP(text string) (netip.Addr, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return netip.Addr{}, advise("write "+prefix.Addr().String(), "must be an address, with no prefix length")
	}
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, errors.New("must be an IP address with no port or zone, such as 192.0.2.10 or 2001:db8::10")
	}
	return addr.Unmap(), nil
}

func parseUnicast(text string) (netip.Addr, error) {
	addr, err := parseIP(text)
	if err == nil && !addr.IsGlobalUnicast() {
		err = errors.New("must be an address that other machines can reach: not loopback, link-local, multicast or unspecified")
	}
	return addr, err
}

func parseBindAddress(text string) (netip.Addr, error) {
	addr, err := parseIP(text)
	switch {
	case addr.IsUnspecified():
		return netip.Addr{}, nil
	case addr.IsMulticast():
		return addr, errors.New("must not be a multicast address")
	}
	return addr, err
}

func rangeIs4(prefix netip.Prefix) bool { return prefix.Addr().Is4() }

func parseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return prefix, errors.New("must be a range such as 10.42.0.0/16 or fd00:42::/56")
	case prefix != prefix.Masked():
		return prefix, advise("did you mean "+prefix.Masked().String()+"?", "the range has bits set beyond its prefix length")
	case !prefix.Addr().IsGlobalUnicast():
		return prefix, errors.New("must be a routable range: not loopback, link-local, multicast or unspecified")
	}
	return prefix, nil
}

// addRoutedNetwork takes any range, since 0.0.0.0/0 is how to say "everyone".
func addRoutedNetwork(c *Config, text string) error {
	return collect(func(text string) (netip.Prefix, error) {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Bits() == 0 {
			return prefix.Masked(), nil
		}
		return parseRange(text)
	}, func(c *Config) *[]netip.Prefix { return &c.RoutedNetworks })(c, text)
}

func parseDomain(text string) (string, error) {
	name := strings.ToLower(strings.TrimSuffix(text, "."))
	// address.Parse adds the limit on each part, and refuses what looks like an IPv4 address.
	endpoint, err := address.Parse(name)
	if _, isAddr := endpoint.Addr(); err != nil || isAddr || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", errors.New("must be a DNS name: letters, digits and inner hyphens, with dots between its parts")
	}
	return name, nil
}

func parseSAN(text string) (string, error) {
	if addr, err := parseIP(text); err == nil {
		return addr.String(), nil
	}
	domain, wildcard := strings.CutPrefix(text, "*.")
	name, err := parseDomain(domain)
	if err != nil {
		return "", errors.New("must be a DNS name or an IP address, with no scheme or port")
	}
	if wildcard {
		name = "*." + name
	}
	return name, nil
}

func setClusterProxy(c *Config, text string) error {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	// The error of url.Parse quotes the password.
	proxy, err := url.Parse(text)
	if err != nil || proxy.Scheme != "http" || strings.Trim(proxy.Path, "/")+proxy.RawQuery+proxy.Fragment != "" {
		return errors.New("must be http://[USER:PASSWORD@]HOST:PORT, with any symbol in the password percent-encoded")
	}
	endpoint, err := address.Parse(net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "80")))
	if err != nil {
		return err
	}
	c.ClusterProxy = &url.URL{Scheme: proxy.Scheme, User: proxy.User, Host: endpoint.String()}
	return nil
}

func parseListenAddress(text string) (netip.AddrPort, error) {
	if strings.HasPrefix(text, ":") {
		text = "0.0.0.0" + text
	}
	at, err := netip.ParseAddrPort(text)
	if err != nil || at.Port() == 0 {
		return netip.AddrPort{}, errors.New("must be IP:PORT, [IPV6]:PORT, or :PORT for every address")
	}
	return at, nil
}
