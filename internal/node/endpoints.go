package node

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/roster"
	"muster/internal/wire"
)

// The operations on the cluster's endpoints.
const (
	AddEndpoint    Operation[EndpointRequest, Endpoints] = "endpoint-add"
	RemoveEndpoint Operation[string, Endpoints]          = "endpoint-remove"
	ListEndpoints  Operation[wire.None, Endpoints]       = "endpoint-list"
)

// EndpointRequest describes an endpoint to add.
type EndpointRequest struct {
	Address  address.Endpoint
	Floating bool
}

// Endpoints lists the ways to the API.
type Endpoints struct {
	Endpoints []Endpoint `json:"endpoints"`
}

// Endpoint is one of them.
type Endpoint struct {
	Address string `json:"address"`
	// Kind is "floating", "endpoint", "tls-san" or "server".
	Kind string `json:"kind"`
	// Server is the one that has the address now, where Muster knows.
	Server string `json:"server,omitempty"`
}

func (s *server) addEndpoint(ctx context.Context, request EndpointRequest) (Endpoints, error) {
	endpoint := roster.Endpoint{Address: request.Address}
	if request.Floating {
		addr, _ := request.Address.Addr()
		interfaces, err := host.Interfaces()
		if err != nil {
			return Endpoints{}, err
		}
		if endpoint.Floating, _ = host.LAN(interfaces, addr); !slices.ContainsFunc(s.self.Addresses, endpoint.Floating.Contains) {
			return Endpoints{}, finding.New(finding.ConfigInvalid, "%s is not an IP address on this server's LAN, so it cannot float there", request.Address.Host()).
				With("server", "%v", s.self.Addresses).WithFix("choose a free address on that LAN, which DHCP does not hand out")
		}
		endpoint.Address = endpoint.Address.WithPort(s.self.Port)
	}
	if err := s.update(ctx, func(members *roster.State) error { return members.AddEndpoint(endpoint) }); err != nil {
		return Endpoints{}, err
	}
	return s.listEndpoints(ctx, wire.None{})
}

func (s *server) removeEndpoint(ctx context.Context, name string) (Endpoints, error) {
	if endpoint, err := address.Parse(name); err == nil {
		name = endpoint.Host()
	}
	if err := s.update(ctx, func(members *roster.State) error { return members.RemoveEndpoint(name) }); err != nil {
		return Endpoints{}, err
	}
	return s.listEndpoints(ctx, wire.None{})
}

func (s *server) listEndpoints(context.Context, wire.None) (list Endpoints, _ error) {
	members := s.roster.Latest.Get()
	for _, endpoint := range members.Cluster.Endpoints {
		described := Endpoint{Address: endpoint.Address.String(), Kind: "endpoint"}
		if endpoint.Floating.IsValid() {
			described.Kind = "floating"
			if holder := members.Members[s.floatingHolder(endpoint)]; holder != nil {
				described.Server = holder.Name
			}
		}
		list.Endpoints = append(list.Endpoints, described)
	}
	for _, name := range members.Cluster.Settings.TLSSANs {
		list.Endpoints = append(list.Endpoints, Endpoint{Address: name, Kind: "tls-san"})
	}
	for _, server := range members.Servers() {
		for _, endpoint := range server.Endpoints() {
			list.Endpoints = append(list.Endpoints, Endpoint{endpoint.String(), "server", server.Name})
		}
	}
	return list, nil
}

func (s *server) floatingHolder(endpoint roster.Endpoint) string {
	return roster.FloatingHolder(endpoint, s.keeper.View.Get().Peers, s.leader.Get(), s.works)
}

// announcements is how many renewals in a row also tell the LAN, in case one packet is lost.
const announcements = 3

// keepFloating holds the floating addresses that fall to this server, until ctx ends.
func (s *server) keepFloating(ctx context.Context) {
	held := map[host.Floating]int{}
	stopped := s.repair(ctx, "floating addresses", host.FloatingLifetime/4, func(context.Context) (err error) {
		due := s.floatingDue()
		for floating := range held {
			if !slices.Contains(due, floating) {
				floating.Release()
				delete(held, floating)
			}
		}
		for _, floating := range due {
			if held[floating]++; held[floating] == 1 {
				s.log.Info("taking the floating address " + floating.Address.String())
			}
			if err = errors.Join(err, floating.Hold()); held[floating] <= announcements {
				err = errors.Join(err, floating.Announce())
			}
		}
		return err
	}, &s.leader, &s.keeper.View)
	s.tasks.Go(func() {
		<-stopped
		for floating := range held {
			floating.Release()
		}
	})
}

func (s *server) floatingDue() (due []host.Floating) {
	for _, endpoint := range s.keeper.View.Get().Cluster.Endpoints {
		if endpoint.Floating == (netip.Prefix{}) || s.floatingHolder(endpoint) != s.self.ID {
			continue
		}
		addr, _ := endpoint.Address.Addr()
		interfaces, _ := host.Interfaces()
		if _, name := host.LAN(interfaces, addr); name != "" {
			due = append(due, host.Floating{Address: addr, Interface: name})
		}
	}
	return due
}
