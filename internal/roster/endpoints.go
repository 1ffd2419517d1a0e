package roster

import (
	"net/netip"
	"slices"

	"muster/internal/address"
	"muster/internal/finding"
)

// MaxEndpoints keeps the API's certificate small.
const MaxEndpoints = 64

// Endpoint is a name or an address by which clients reach the API.
type Endpoint struct {
	Address address.Endpoint `json:"address"`
	// Floating is set if Muster itself keeps the address on one healthy server. It is the LAN that the address lies in.
	Floating netip.Prefix `json:"floating,omitzero"`
}

// Hosts returns the extra names and addresses that the API's certificate covers.
func (c Cluster) Hosts() []string {
	hosts := slices.Clone(c.Settings.TLSSANs)
	for _, endpoint := range c.Endpoints {
		hosts = append(hosts, endpoint.Address.Host())
	}
	return hosts
}

// Entrances returns the endpoints, then each --tls-san that can be dialled, at the given port.
func (c Cluster) Entrances(port uint16) []address.Endpoint {
	var entrances []address.Endpoint
	for _, endpoint := range c.Endpoints {
		entrances = append(entrances, endpoint.Address)
	}
	for _, name := range c.Settings.TLSSANs {
		// A wildcard does not parse.
		endpoint, err := address.Parse(name)
		if addr, _ := endpoint.Addr(); err == nil && !addr.IsLoopback() && !addr.IsUnspecified() && name != "localhost" {
			entrances = append(entrances, endpoint.WithPort(port))
		}
	}
	return address.Distinct(entrances)
}

// FloatingAddresses returns the addresses that move between servers, and so are no node's own.
func (c Cluster) FloatingAddresses() (addresses []netip.Addr) {
	for _, endpoint := range c.Endpoints {
		if addr, ok := endpoint.Address.Addr(); ok && endpoint.Floating.IsValid() {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// AddEndpoint adds an endpoint, or replaces the one with the same host.
func (s *State) AddEndpoint(endpoint Endpoint) error {
	if addr, _ := endpoint.Address.Addr(); endpoint.Floating.IsValid() {
		for _, member := range s.In(Active) {
			if slices.Contains(member.Addresses, addr) {
				return finding.New(finding.ConfigInvalid, "%s is the address of %q", addr, member.Name).
					WithFix("choose an address on the servers' LAN that no machine has, and that DHCP does not hand out")
			}
		}
	}
	cluster := *s.Cluster
	cluster.Endpoints = slices.Clone(cluster.Endpoints)
	if i := slices.IndexFunc(cluster.Endpoints, func(old Endpoint) bool { return old.Address.Host() == endpoint.Address.Host() }); i >= 0 {
		cluster.Endpoints[i] = endpoint
	} else if cluster.Endpoints = append(cluster.Endpoints, endpoint); len(cluster.Endpoints) > MaxEndpoints {
		return finding.New(finding.ConfigInvalid, "the cluster has %d endpoints, which is the limit", MaxEndpoints).WithFix("remove one first")
	}
	s.Cluster = &cluster
	return nil
}

// RemoveEndpoint takes a host off the endpoints, and off the names from --tls-san.
func (s *State) RemoveEndpoint(host string) error {
	if !slices.Contains(s.Cluster.Hosts(), host) {
		return finding.New(finding.NotFound, "the cluster has no endpoint %.80q", host).With("it has", "%v", s.Cluster.Hosts())
	}
	cluster := *s.Cluster
	cluster.Endpoints = slices.DeleteFunc(slices.Clone(cluster.Endpoints), func(old Endpoint) bool { return old.Address.Host() == host })
	cluster.Settings.TLSSANs = slices.DeleteFunc(slices.Clone(cluster.Settings.TLSSANs), func(name string) bool { return name == host })
	s.Cluster = &cluster
	return nil
}

// FloatingHolder returns the ID of the server that is to hold a floating
// address: etcd's leader, of which there is only one, or if the leader is on
// another LAN, the first connected server that is on the right one.
func FloatingHolder(endpoint Endpoint, peers []Peer, leader string, connected func(id string) bool) (holder string) {
	if leader == "" {
		return ""
	}
	for _, peer := range peers {
		if peer.Voter && slices.ContainsFunc(peer.Addresses, endpoint.Floating.Contains) {
			if peer.ID == leader {
				return leader
			}
			if holder == "" && connected(peer.ID) {
				holder = peer.ID
			}
		}
	}
	return holder
}
