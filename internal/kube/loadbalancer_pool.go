package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"muster/contract"
	"muster/internal/address"
	"muster/internal/roster"
)

const (
	// addressRefused is the reason of the Event about a Service that gets no address.
	addressRefused = "AddressRefused"
	// mostProbed bounds the addresses that are found unfit for one Service in one round.
	mostProbed = 16
)

// ErrOnNoLAN is why an address cannot be announced.
var ErrOnNoLAN = errors.New("on no LAN that a node in reach is on")

// poolAnnotations are MetalLB's, under both of its prefixes.
type poolAnnotations struct {
	Fixed    string `json:"metallb.io/loadBalancerIPs"`
	OldFixed string `json:"metallb.universe.tf/loadBalancerIPs"`
	Share    string `json:"metallb.io/allow-shared-ip"`
	OldShare string `json:"metallb.universe.tf/allow-shared-ip"`
}

func (s service) sharingKey() string {
	return strings.TrimSpace(cmp.Or(s.Metadata.Annotations.Share, s.Metadata.Annotations.OldShare))
}

// fits reports whether the pool has addresses in one of the Service's families.
func (s service) fits(pool []address.Span) bool {
	return slices.ContainsFunc(pool, func(span address.Span) bool { return slices.Contains(s.Spec.IPFamilies, familyName(span.First)) })
}

// fixed returns the addresses that the Service asks for, by family.
func (s service) fixed() (map[string]netip.Addr, error) {
	asked := map[string]netip.Addr{}
	for _, text := range []string{s.Metadata.Annotations.Fixed, s.Metadata.Annotations.OldFixed, s.Spec.LoadBalancerIP} {
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r <= ' ' }) {
			addr, err := netip.ParseAddr(word)
			switch addr = addr.Unmap(); {
			case err != nil:
				return nil, fmt.Errorf("%.64q is not an address", word)
			case !slices.Contains(s.Spec.IPFamilies, familyName(addr)):
				return nil, fmt.Errorf("%s is of a family that the Service does not have", addr)
			case cmp.Or(asked[familyName(addr)], addr) != addr:
				return nil, fmt.Errorf("the Service asks for both %s and %s", asked[familyName(addr)], addr)
			}
			asked[familyName(addr)] = addr
		}
	}
	return asked, nil
}

// has returns the address that the Service was given in the family.
func (s service) has(family string) netip.Addr {
	if condition := s.condition(); condition != nil && condition.Reason == contract.PoolReason {
		for _, in := range s.Status.LoadBalancer.Ingress {
			if addr, err := netip.ParseAddr(in.IP); err == nil && familyName(addr) == family {
				return addr
			}
		}
	}
	return netip.Addr{}
}

// clash says why two Services cannot have one address. These are MetalLB's rules.
func (s service) clash(other service) string {
	isLocal := func(s service) bool { return s.Spec.ExternalTrafficPolicy == "Local" }
	switch {
	case s.sharingKey() == "" || s.sharingKey() != other.sharingKey():
		return "the Service " + other.key() + " has it"
	case slices.ContainsFunc(s.ports(), func(port servicePort) bool { return slices.Contains(other.ports(), port) }):
		return "the Service " + other.key() + " has it, with one of the same ports"
	case (isLocal(s) || isLocal(other)) && (isLocal(s) != isLocal(other) || s.Metadata.Namespace != other.Metadata.Namespace || !maps.Equal(s.Spec.Selector, other.Spec.Selector)):
		return "the Service " + other.key() + " has it, and under externalTrafficPolicy Local both must have that policy and the same pods"
	}
	return ""
}

// allotment is who has which address.
type allotment struct {
	pool    []address.Span
	holders map[netip.Addr][]service
	// reserved says whose the addresses of the cluster's own machines are.
	reserved map[netip.Addr]string
	isFree   func(netip.Addr) error
}

// check does not ask the LAN.
func (a allotment) check(s service, addr netip.Addr) error {
	if !slices.ContainsFunc(a.pool, func(span address.Span) bool { return span.Contains(addr) }) {
		return fmt.Errorf("%s is not in load-balancer-pool", addr)
	}
	if owner, reserved := a.reserved[addr]; reserved {
		return fmt.Errorf("%s is the address of %s", addr, owner)
	}
	for _, other := range a.holders[addr] {
		if why := s.clash(other); why != "" {
			return fmt.Errorf("%s is not free: %s", addr, why)
		}
	}
	return nil
}

func (a allotment) checkAnew(s service, addr netip.Addr) error {
	if err := a.check(s, addr); err != nil || len(a.holders[addr]) > 0 {
		return err
	}
	return a.isFree(addr)
}

// choose prefers an address that the Service may share, and then takes the first that is free.
func (a allotment) choose(s service, family string) (netip.Addr, error) {
	for _, addr := range slices.SortedFunc(maps.Keys(a.holders), netip.Addr.Compare) {
		if familyName(addr) == family && a.check(s, addr) == nil {
			return addr, nil
		}
	}
	var refusal error
	probes := 0
	for _, span := range a.pool {
		for addr := span.First; familyName(addr) == family && span.Contains(addr) && probes < mostProbed; addr = addr.Next() {
			// The ends of a /24 are a network's own, and the first of an IPv6 network its routers'.
			bytes := addr.As16()
			if isEdge := addr.Is4() && (bytes[15] == 0 || bytes[15] == 255) || [8]byte(bytes[8:]) == [8]byte{}; isEdge || a.check(s, addr) != nil {
				continue
			}
			err := a.isFree(addr)
			if err == nil {
				return addr, nil
			}
			if refusal, probes = cmp.Or(refusal, err), probes+1; errors.Is(err, ErrOnNoLAN) {
				break
			}
		}
	}
	if refusal != nil {
		return netip.Addr{}, fmt.Errorf("no %s address of load-balancer-pool can be had: %w", family, refusal)
	}
	return netip.Addr{}, fmt.Errorf("load-balancer-pool has no free %s address", family)
}

// allot leaves each Service the addresses that it has, then gives out those that are asked for, and then the rest.
func allot(oldestFirst []service, members *roster.State, isFree func(netip.Addr) error) map[string]balancing {
	a := allotment{members.Cluster.Settings.LoadBalancerPool, map[netip.Addr][]service{}, map[netip.Addr]string{}, isFree}
	for _, member := range members.In(roster.Active) {
		for _, addr := range slices.Concat(member.Addresses, member.External) {
			a.reserved[addr] = "the node " + member.Name
		}
	}
	for _, endpoint := range members.Cluster.Endpoints {
		addr, _ := endpoint.Address.Addr()
		a.reserved[addr] = "an endpoint of the cluster"
	}
	type want struct{ service, family string }
	given, refused := map[want]netip.Addr{}, map[string]error{}
	for _, pick := range []func(s service, family string, asked netip.Addr) (netip.Addr, error){
		func(s service, family string, asked netip.Addr) (none netip.Addr, _ error) {
			if has := s.has(family); has.IsValid() && cmp.Or(asked, has) == has && a.check(s, has) == nil {
				return has, nil
			}
			return none, nil
		},
		func(s service, _ string, asked netip.Addr) (netip.Addr, error) {
			if !asked.IsValid() {
				return asked, nil
			}
			return asked, a.checkAnew(s, asked)
		},
		func(s service, family string, _ netip.Addr) (none netip.Addr, _ error) {
			if !slices.ContainsFunc(a.pool, func(span address.Span) bool { return familyName(span.First) == family }) {
				return none, nil
			}
			return a.choose(s, family)
		},
	} {
		for _, s := range oldestFirst {
			asked, err := s.fixed()
			for _, family := range s.Spec.IPFamilies {
				if err == nil && refused[s.key()] == nil && !given[want{s.key(), family}].IsValid() {
					var addr netip.Addr
					if addr, err = pick(s, family, asked[family]); err == nil && addr.IsValid() {
						given[want{s.key(), family}], a.holders[addr] = addr, append(a.holders[addr], s)
					}
				}
			}
			refused[s.key()] = cmp.Or(refused[s.key()], err)
		}
	}
	decided := map[string]balancing{}
	for _, s := range oldestFirst {
		b := balancing{pooled: true, warnings: map[string]string{}}
		for _, family := range s.Spec.IPFamilies {
			if addr := given[want{s.key(), family}]; addr.IsValid() {
				b.ingress = append(b.ingress, ingress{addr.String(), "VIP"})
			}
		}
		if err := refused[s.key()]; err != nil {
			b.warnings[addressRefused] = fmt.Sprintf("%.900v", err)
		}
		decided[s.key()] = b
	}
	return decided
}
