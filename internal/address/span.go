package address

import (
	"errors"
	"net/netip"
	"strings"
)

// Span is the addresses from First to Last, which are of one family.
type Span struct{ First, Last netip.Addr }

// ParseSpan reads FIRST-LAST, a CIDR, or one address.
func ParseSpan(text string) (span Span, err error) {
	parse := func(text string) netip.Addr {
		addr, _ := netip.ParseAddr(strings.TrimSpace(text))
		return addr.Unmap()
	}
	if first, last, isRange := strings.Cut(text, "-"); isRange {
		span = Span{parse(first), parse(last)}
	} else if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil && prefix != prefix.Masked() {
		return Span{}, errors.New("has bits set beyond its prefix length; did you mean " + prefix.Masked().String() + "?")
	} else if err == nil {
		span = SpanOf(prefix)
	} else {
		span = Span{parse(text), parse(text)}
	}
	switch usable := func(addr netip.Addr) bool { return addr.IsGlobalUnicast() && addr.Zone() == "" && !addr.Is4In6() }; {
	case !span.First.IsValid() || !span.Last.IsValid():
		return Span{}, errors.New("must be a range such as 192.0.2.240-192.0.2.250 or 192.0.2.240/28")
	case span.First.BitLen() != span.Last.BitLen() || span.Last.Less(span.First):
		return Span{}, errors.New("must lead from one address to a later one of the same family")
	case !usable(span.First) || !usable(span.Last):
		return Span{}, errors.New("must be routable: not loopback, link-local, multicast or unspecified")
	}
	return span, nil
}

// SpanOf returns all of a network.
func SpanOf(prefix netip.Prefix) Span {
	last := prefix.Masked().Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return Span{prefix.Masked().Addr(), end}
}

// Contains is false for an address of the other family.
func (s Span) Contains(addr netip.Addr) bool { return s.Overlaps(Span{addr, addr}) }

// Overlaps reports whether the two have an address in common.
func (s Span) Overlaps(other Span) bool {
	return !s.Last.Less(other.First) && !other.Last.Less(s.First)
}

func (s Span) String() string { return s.First.String() + "-" + s.Last.String() }

// MarshalText implements encoding.TextMarshaler.
func (s Span) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Span) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSpan(string(text))
	return err
}
