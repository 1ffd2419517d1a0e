package join

import (
	"slices"

	"muster/internal/address"
	"muster/internal/roster"
)

// View is the cluster as a node knows it.
type View struct {
	Cluster roster.Cluster
	// Peers are the active members, this node included, by name.
	Peers []roster.Peer
}

// Peer returns the member with the ID.
func (v View) Peer(id string) (roster.Peer, bool) {
	i := slices.IndexFunc(v.Peers, func(peer roster.Peer) bool { return peer.ID == id })
	if i < 0 {
		return roster.Peer{}, false
	}
	return v.Peers[i], true
}

// Servers returns the servers, less the member with the ID.
func (v View) Servers(except string) (servers []roster.Peer) {
	for _, peer := range v.Peers {
		if peer.Role == roster.Server && peer.ID != except {
			servers = append(servers, peer)
		}
	}
	return servers
}

// Endpoints returns every known way to a server other than self: the seeds, the
// servers' own addresses, which are also returned apart, and the cluster's endpoints.
func (v View) Endpoints(seeds []address.Endpoint, self string) (all, direct []address.Endpoint) {
	servers := v.Servers(self)
	for _, server := range servers {
		direct = append(direct, server.Endpoints()...)
	}
	var entrances []address.Endpoint
	if len(servers) > 0 {
		entrances = v.Cluster.Entrances(servers[len(servers)-1].Port)
	}
	return address.Distinct(seeds, direct, entrances), direct
}
