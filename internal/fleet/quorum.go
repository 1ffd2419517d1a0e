package fleet

import (
	"context"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/latest"
	"muster/internal/roster"
)

// votePatience lets every server notice that the one before has come back.
const votePatience = 15 * time.Second

// awaitSpareVote returns nil once the cluster can do without the machine's etcd for the time of a restart.
func (r *run) awaitSpareVote(ctx context.Context, m *machine) error {
	for began := time.Now(); ; {
		var lists []api.Members
		for _, server := range only(r.machines, func(m *machine) bool { return m.Healthy && m.Role == roster.Server }) {
			var list api.Members
			if err := server.ask(ctx, &list, "node", "list"); err != nil {
				return err
			}
			lists = append(lists, list)
		}
		refusal := checkRestart(m.Self.Name, lists)
		if refusal == nil || time.Since(began) > votePatience || !latest.Sleep(ctx, time.Second) {
			return refusal
		}
	}
}

// checkRestart counts a voter only if no server's list says that it is down.
func checkRestart(name string, lists []api.Members) error {
	var peers []roster.Peer
	down := map[string]bool{}
	for _, list := range lists {
		for _, member := range list.Members {
			if _, known := down[member.Name]; !known {
				peers = append(peers, roster.Peer{ID: member.Name, Name: member.Name, Voter: member.Voter})
			}
			down[member.Name] = down[member.Name] || !member.Online || member.EtcdDown || slices.Contains(list.VotersDown, member.Name)
		}
	}
	refusal := roster.CheckRestart(roster.Peer{ID: name, Name: name}, peers, func(id string) bool { return !down[id] })
	if refusal == nil {
		return nil
	}
	return refusal.WithFix("%s; then apply again", refusal.Fix)
}
