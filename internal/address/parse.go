package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	maxText = 512
	maxName = 253
)

var (
	// DNS allows underscores, and container tools hand out names with them.
	dnsLabel  = regexp.MustCompile(`^[a-zA-Z0-9_]([a-zA-Z0-9_-]{0,61}[a-zA-Z0-9_])?$`)
	allDigits = regexp.MustCompile(`^[0-9]+$`)
	zoneName  = regexp.MustCompile(`^[a-zA-Z0-9_.-]{0,15}$`)
)

// Parse reads an address as people type it: https://host:port, host:port or a
// bare host, where the host is a name or an IP address. The error never quotes
// the text, which may hold a password or a token pasted in the wrong place.
func Parse(text string) (Endpoint, error) {
	if len(text) > maxText {
		return Endpoint{}, fmt.Errorf("an address is at most %d bytes long", maxText)
	}
	authority, err := stripURL(strings.TrimFunc(text, isPadding))
	if err != nil {
		return Endpoint{}, err
	}
	if addr, err := netip.ParseAddr(authority); err == nil {
		return bareAddr(authority, addr)
	}
	host, port, err := net.SplitHostPort(authority)
	if err != nil {
		host, port, err = net.SplitHostPort(authority + ":" + strconv.Itoa(DefaultPort))
	}
	if err != nil {
		return Endpoint{}, errors.New("an address is HOST or HOST:PORT, and an IPv6 address with a port goes in brackets, as in [2001:db8::1]:6443")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Endpoint{}, errors.New("the port must be a number from 1 to 65535")
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return fromAddr(addr, uint16(number))
	}
	if strings.HasPrefix(authority, "[") {
		return Endpoint{}, errors.New("what is between the brackets is not an IPv6 address")
	}
	return fromName(host, uint16(number))
}

func isPadding(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"'“”‘’`, r) }

// stripURL leaves the host and port. net/url would refuse the unescaped zones
// and unbracketed IPv6 addresses that people type, and quote passwords as it did so.
func stripURL(text string) (string, error) {
	if scheme, rest, found := strings.Cut(text, "://"); found {
		if !strings.EqualFold(scheme, "https") {
			return "", errors.New("servers speak only TLS: write https://, or no scheme at all")
		}
		text = strings.Replace(rest, "%25", "%", 1)
	}
	text = strings.TrimRight(text, "/")
	switch {
	case text == "":
		return "", errors.New("the address is empty")
	case strings.Contains(text, "@"):
		return "", errors.New("an address takes no user name or password")
	case strings.ContainsAny(text, "/?#"):
		return "", errors.New("an address takes no path: give only the host and the port")
	}
	return text, nil
}

// bareAddr refuses 2001:db8::1:6443, which is a valid address but far more
// likely an address and a port that lack their brackets.
func bareAddr(text string, addr netip.Addr) (Endpoint, error) {
	if head, found := strings.CutSuffix(text, ":"+strconv.Itoa(DefaultPort)); found {
		if shorter, err := netip.ParseAddr(head); err == nil && addr.Zone() == "" {
			return Endpoint{}, fmt.Errorf("the last group may be a port: write %s, or [%s] if it is part of the address",
				netip.AddrPortFrom(shorter, DefaultPort), addr)
		}
	}
	return fromAddr(addr, DefaultPort)
}

func fromAddr(addr netip.Addr, port uint16) (Endpoint, error) {
	if !zoneName.MatchString(addr.Zone()) {
		return Endpoint{}, errors.New("the zone after % must be an interface name, and a port goes outside brackets, as in [fe80::1%eth0]:6443")
	}
	return FromAddrPort(netip.AddrPortFrom(addr, port)), nil
}

func fromName(host string, port uint16) (Endpoint, error) {
	name := strings.TrimSuffix(host, ".")
	if name == "" {
		return Endpoint{}, errors.New("the host is missing")
	}
	if len(name) > maxName {
		return Endpoint{}, fmt.Errorf("a host name is at most %d characters long", maxName)
	}
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if !dnsLabel.MatchString(label) {
			return Endpoint{}, errors.New("a host name is letters, digits and inner hyphens, in parts of 1 to 63 with dots between")
		}
	}
	if allDigits.MatchString(labels[len(labels)-1]) {
		return Endpoint{}, errors.New("an IPv4 address is four numbers from 0 to 255, with no leading zeros")
	}
	return Endpoint{name: strings.ToLower(name), port: port}, nil
}

// Distinct joins the lists, and keeps the first of each endpoint.
func Distinct(lists ...[]Endpoint) []Endpoint {
	var distinct []Endpoint
	for _, endpoint := range slices.Concat(lists...) {
		if !slices.Contains(distinct, endpoint) {
			distinct = append(distinct, endpoint)
		}
	}
	return distinct
}

// WithPort returns the same host at another port.
func (e Endpoint) WithPort(port uint16) Endpoint {
	e.port = port
	return e
}
