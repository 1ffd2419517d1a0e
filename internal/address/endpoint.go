// Package address is the one reader and writer of server addresses.
package address

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
)

// DefaultPort is the port of an address that names none.
const DefaultPort = 6443

// Endpoint is an IP address or a DNS name, with a port. Two spellings of one
// endpoint compare equal. The zero value is no endpoint, and prints as "".
type Endpoint struct {
	addr netip.Addr
	name string
	port uint16
}

// FromAddrPort returns the endpoint at an IP address. An IPv4 address in IPv6
// form, as dual-stack sockets report it, becomes plain IPv4.
func FromAddrPort(ap netip.AddrPort) Endpoint {
	if !ap.IsValid() {
		return Endpoint{}
	}
	return Endpoint{addr: ap.Addr().Unmap(), port: ap.Port()}
}

// Addr returns the IP address, or false if the endpoint is a name.
func (e Endpoint) Addr() (netip.Addr, bool) { return e.addr, e.addr.IsValid() }

// Host returns the name or the IP address, with no brackets.
func (e Endpoint) Host() string {
	if e.addr.IsValid() {
		return e.addr.String()
	}
	return e.name
}

// Port returns the TCP port.
func (e Endpoint) Port() uint16 { return e.port }

// String returns host:port, with brackets around an IPv6 address.
func (e Endpoint) String() string {
	if e == (Endpoint{}) {
		return ""
	}
	return net.JoinHostPort(e.Host(), strconv.Itoa(int(e.port)))
}

// URL returns https://host:port.
func (e Endpoint) URL() string {
	if e == (Endpoint{}) {
		return ""
	}
	return (&url.URL{Scheme: "https", Host: e.String()}).String()
}

// MarshalText writes the form that String returns.
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText reads what Parse reads, and the empty text of the zero value.
func (e *Endpoint) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*e = Endpoint{}
		return nil
	}
	*e, err = Parse(string(text))
	return err
}
