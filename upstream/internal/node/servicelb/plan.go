package servicelb

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"muster/contract"
)

// heldCondition is where the servers list the ports that they have given to a Service.
const heldCondition = "muster/PortsHeld"

// port is one that a Service can hold, on every node at once.
type port struct {
	family corev1.IPFamily
	hostPort
}

// hostPort is one on which a process of this host can listen.
type hostPort struct {
	protocol corev1.Protocol
	number   uint16
}

func (p port) String() string     { return fmt.Sprintf("%s/%s", p.family, p.hostPort) }
func (p hostPort) String() string { return fmt.Sprintf("%s/%d", p.protocol, p.number) }

// frontend is one port of a Service.
type frontend struct {
	port
	service, portName string
	// local keeps connections on this node, and so keeps the client's address.
	local bool
	// sticky sends each client to the same endpoint.
	sticky bool
	// restricted admits only the sources, of which there may be none in this family.
	restricted bool
	sources    []netip.Prefix
}

func frontendsOf(service *corev1.Service) (frontends []frontend) {
	condition := meta.FindStatusCondition(service.Status.Conditions, heldCondition)
	if condition == nil || service.Spec.LoadBalancerClass != nil {
		return nil
	}
	held := strings.Fields(condition.Message)
	ranges := sourceRangesOf(service)
	for _, family := range service.Spec.IPFamilies {
		for _, p := range service.Spec.Ports {
			f := frontend{
				port: port{family, hostPort{p.Protocol, uint16(p.Port)}}, service: service.Namespace + "/" + service.Name, portName: p.Name,
				local:      service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
				sticky:     service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
				restricted: len(ranges) > 0, sources: sourcesOf(ranges, family),
			}
			if slices.Contains(held, f.String()) {
				frontends = append(frontends, f)
			}
		}
	}
	return frontends
}

func sourceRangesOf(service *corev1.Service) []string {
	ranges := service.Spec.LoadBalancerSourceRanges
	if annotated := strings.TrimSpace(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); len(ranges) == 0 && annotated != "" {
		return strings.Split(annotated, ",")
	}
	return ranges
}

func sourcesOf(ranges []string, family corev1.IPFamily) (sources []netip.Prefix) {
	for _, text := range ranges {
		if _, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text)); err == nil {
			if prefix, err := netip.ParsePrefix(network.String()); err == nil && familyOf(prefix.Addr()) == family {
				sources = append(sources, prefix)
			}
		}
	}
	return sources
}

func familyOf(address netip.Addr) corev1.IPFamily {
	if address.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// slice is what matters of an EndpointSlice.
type slice struct {
	service   string
	ports     map[string]uint16
	endpoints []endpoint
}

// endpoint is ready, or else still serves while it terminates.
type endpoint struct {
	address      netip.Addr
	ready, local bool
}

func sliceOf(object *discoveryv1.EndpointSlice, node string) slice {
	s := slice{service: object.Namespace + "/" + object.Labels[discoveryv1.LabelServiceName], ports: map[string]uint16{}}
	for _, p := range object.Ports {
		if p.Port != nil {
			s.ports[ptr.Deref(p.Name, "")] = uint16(*p.Port)
		}
	}
	for _, e := range object.Endpoints {
		ready := ptr.Deref(e.Conditions.Ready, true)
		draining := ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false)
		if len(e.Addresses) == 0 || !ready && !draining {
			continue
		}
		if address, err := netip.ParseAddr(e.Addresses[0]); err == nil {
			s.endpoints = append(s.endpoints, endpoint{address.Unmap().WithZone(""), ready, ptr.Deref(e.NodeName, "") == node})
		}
	}
	return s
}

// route is a frontend with somewhere to go.
type route struct {
	frontend
	backends []netip.AddrPort
}

func plan(frontends []frontend, endpoints []slice, busy map[hostPort]bool) (routes []route, told contract.ServiceLBReport) {
	told.Version = 1
	byService := map[string][]slice{}
	for _, s := range endpoints {
		byService[s.service] = append(byService[s.service], s)
	}
	taken := map[port]bool{}
	for _, f := range frontends {
		if taken[f.port] {
			continue // the servers are passing it on
		}
		taken[f.port] = true
		if busy[f.hostPort] {
			told.Busy = append(told.Busy, f.String())
			continue
		}
		backends, ready := f.backends(byService[f.service])
		if len(backends) > 0 {
			routes = append(routes, route{f, backends})
		}
		if ready || !f.local {
			told.Open = append(told.Open, f.String())
		}
	}
	return routes, told
}

// backends are the ready endpoints or, while there are none, those that still serve.
func (f frontend) backends(all []slice) (backends []netip.AddrPort, ready bool) {
	byReadiness := map[bool][]netip.AddrPort{}
	for _, s := range all {
		number, ok := s.ports[f.portName]
		for _, e := range s.endpoints {
			if ok && familyOf(e.address) == f.family && (e.local || !f.local) {
				byReadiness[e.ready] = append(byReadiness[e.ready], netip.AddrPortFrom(e.address, number))
			}
		}
	}
	ready = len(byReadiness[true]) > 0
	return slices.Compact(slices.SortedFunc(slices.Values(byReadiness[ready]), netip.AddrPort.Compare)), ready
}
