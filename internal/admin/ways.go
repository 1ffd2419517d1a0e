package admin

import (
	"context"
	"slices"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/podnet"
	"muster/internal/probe"
	"muster/internal/roster"
	"muster/internal/wire"
)

// listMembersAndWays adds this node's own way to each member.
func (s *Socket) listMembersAndWays(ctx context.Context, _ wire.None) (api.Members, error) {
	list, err := s.listMembers(ctx, wire.None{})
	if local := s.Local.Get(); local != nil {
		ways := local.Ways.List(ctx)
		for i, member := range list.Members {
			if member.Online {
				list.Members[i].Way = podnet.WayTo(ways, member.Name)
			}
		}
	}
	return list, err
}

func (s *Socket) ping(ctx context.Context, request api.PingRequest) (api.Pong, error) {
	local := s.Local.Get()
	if local == nil {
		return api.Pong{}, errNotJoined
	}
	view := local.Keeper.View.Get()
	backend := podnet.Backend(view.Cluster.Settings.Backend())
	peer, err := pingable(local.Node.Self, view.Peers, backend, request.Node)
	if err != nil {
		return api.Pong{}, err
	}
	if request.Retry {
		local.Ways.Retry(ctx, peer.ID)
	}
	pong := api.Pong{Node: peer.Name, Backend: string(backend)}
	const smallPacket = 64
	pong.RoundTrip, err = probe.Echo(ctx, backend.EchoAddress(peer.PodCIDRs[0]), smallPacket)
	if pong.Answered = err == nil; pong.Answered {
		pong.Way = podnet.WayTo(local.Ways.List(ctx), peer.Name)
	}
	return pong, nil
}

func pingable(self roster.Peer, peers []roster.Peer, backend podnet.Backend, name string) (roster.Peer, error) {
	i := slices.IndexFunc(peers, func(peer roster.Peer) bool { return peer.Name == name })
	var refusal *finding.Finding
	switch {
	case i < 0:
		var names []string
		for _, peer := range peers {
			names = append(names, peer.Name)
		}
		if refusal = finding.New(finding.NotFound, "no member is named %.64q", name); config.Suggest(name, names) != "" {
			refusal = refusal.WithFix("did you mean %s?", config.Suggest(name, names))
		}
	case backend == podnet.OtherCNI:
		refusal = finding.New(finding.NotFound, "another CNI carries this cluster's packets").WithFix("use that CNI's own tools")
	case peers[i].ID == self.ID:
		refusal = finding.New(finding.NotFound, "%s is this node", name).WithFix("name another")
	case self.NoPods:
		refusal = finding.New(finding.NotFound, "this node runs no pods, and so is not on their network").WithFix("run the command on a node that does")
	case peers[i].NoPods || peers[i].Kubeadm:
		refusal = finding.New(finding.NotFound, "%s is not on the pods' network", name).WithFix("name a node on which Muster runs pods")
	default:
		return peers[i], nil
	}
	return roster.Peer{}, refusal
}
