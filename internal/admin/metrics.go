package admin

import (
	"context"

	"muster/internal/addon/metrics"
	"muster/internal/host"
	"muster/internal/link"
	"muster/internal/loop"
)

// ServeMetrics offers Muster's own figures until ctx ends, if the settings ask for that. It is for a node that has joined.
func (s *Socket) ServeMetrics(ctx context.Context) {
	at := s.Local.Get().Node.Config.MetricsAddress
	if !at.IsValid() {
		return
	}
	const name = "metrics-address"
	s.Env.Keep(ctx, loop.New(name, loop.LongestRetry, func(ctx context.Context) error {
		listener, err := link.ListenEarly(ctx, at)
		if err != nil {
			if taken := host.CheckPort(at); taken != nil {
				// The node does its work without.
				return taken.With("wanted for", "%s %s", name, at).AsWarning()
			}
			return err
		}
		s.Env.Board.Set(name, nil)
		return metrics.Serve(ctx, listener, s.figures)
	}))
}

func (s *Socket) figures() metrics.Figures {
	local := s.Local.Get()
	view := local.Keeper.View.Get()
	figures := metrics.Figures{
		Role: local.Node.Self.Role, Ready: local.Ready.Get(), Findings: s.Env.Board.Current(), Components: s.components(), Certs: s.Paths.Certs(),
		Servers: len(view.Servers("")), Sessions: len(local.Keeper.Links.Get()),
	}
	if server := s.Server.Get(); server != nil {
		figures.Server = &metrics.ServerFigures{
			Joins: server.History.Attempts.Totals(), Members: len(view.Peers), Tunnels: len(server.Members.Presence.Attached()),
			Quorum: server.Votes.Count(), Leads: server.Lead.Get().Own,
		}
		if members := server.Gated.Get(); members != nil {
			figures.Server.LastBackup, figures.Server.BackupFailing = members.Cluster.Backups.Taken, members.Cluster.Backups.Failure != nil
		}
	}
	return figures
}
