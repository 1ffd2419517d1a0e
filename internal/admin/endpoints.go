package admin

import (
	"context"
	"slices"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/controlplane"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Endpoints adds, removes and lists the ways to the API.
type Endpoints struct {
	Node     *plan.Node
	Roster   *roster.Store
	Floating *controlplane.Floating
}

func (e *Endpoints) handle(router wire.Router) {
	api.AddEndpoint.Handle(router, e.add)
	api.RemoveEndpoint.Handle(router, e.remove)
	api.ListEndpoints.Handle(router, e.list)
}

func (e *Endpoints) add(ctx context.Context, request api.EndpointRequest) (api.Endpoints, error) {
	endpoint := roster.Endpoint{Address: request.Address}
	if request.Floating {
		addr, _ := request.Address.Addr()
		interfaces, err := host.Interfaces()
		if err != nil {
			return api.Endpoints{}, err
		}
		if endpoint.Floating, _ = host.LAN(interfaces, addr); !slices.ContainsFunc(e.Node.Self.Addresses, endpoint.Floating.Contains) {
			return api.Endpoints{}, finding.New(finding.ConfigInvalid, "%s is not an IP address on this server's LAN, so it cannot float there", request.Address.Host()).
				With("server", "%v", e.Node.Self.Addresses).WithFix("choose a free address on that LAN, which DHCP does not hand out")
		}
		endpoint.Address = endpoint.Address.WithPort(e.Node.Self.Port)
	}
	if err := e.Roster.Change(ctx, func(members *roster.State) error { return members.AddEndpoint(endpoint) }); err != nil {
		return api.Endpoints{}, err
	}
	return e.list(ctx, wire.None{})
}

func (e *Endpoints) remove(ctx context.Context, name string) (api.Endpoints, error) {
	if endpoint, err := address.Parse(name); err == nil {
		name = endpoint.Host()
	}
	if err := e.Roster.Change(ctx, func(members *roster.State) error { return members.RemoveEndpoint(name) }); err != nil {
		return api.Endpoints{}, err
	}
	return e.list(ctx, wire.None{})
}

func (e *Endpoints) list(context.Context, wire.None) (list api.Endpoints, _ error) {
	members := e.Roster.Latest.Get()
	for _, endpoint := range members.Cluster.Endpoints {
		described := api.Endpoint{Address: endpoint.Address.String(), Kind: "endpoint"}
		if endpoint.Floating.IsValid() {
			described.Kind = "floating"
			if holder := members.Members[e.Floating.Holder(endpoint)]; holder != nil {
				described.Server = holder.Name
			}
		}
		list.Endpoints = append(list.Endpoints, described)
	}
	for _, name := range members.Cluster.Settings.TLSSANs {
		list.Endpoints = append(list.Endpoints, api.Endpoint{Address: name, Kind: "tls-san"})
	}
	for _, server := range members.Servers() {
		for _, endpoint := range server.Endpoints() {
			list.Endpoints = append(list.Endpoints, api.Endpoint{Address: endpoint.String(), Kind: "server", Server: server.Name})
		}
	}
	return list, nil
}
