package admin

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"muster/internal/api"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// allStragglers returns those that are asking any server and are not on the roster yet, by name.
func (s *Members) allStragglers(ctx context.Context) []roster.Straggler {
	members := s.Roster.Latest.Get()
	if len(members.Cluster.Generation.Ancestors) == 0 {
		return nil
	}
	all := s.Stragglers.List()
	for _, reply := range protocol.Stragglers.AskAll(ctx, s.Peering.Callers(), wire.None{}) {
		all = append(all, reply.Stragglers...)
	}
	all = slices.DeleteFunc(all, func(w roster.Straggler) bool { return members.Members[w.Key.MemberID()] != nil })
	slices.SortFunc(all, func(a, b roster.Straggler) int {
		return cmp.Or(cmp.Compare(a.Application.Name, b.Application.Name), bytes.Compare(a.Key, b.Key))
	})
	return slices.CompactFunc(all, func(a, b roster.Straggler) bool { return bytes.Equal(a.Key, b.Key) })
}

func (s *Members) readmit(ctx context.Context, which string) (readmitted api.Members, _ error) {
	which = strings.ToLower(strings.TrimSpace(which))
	chosen := slices.DeleteFunc(s.allStragglers(ctx), func(w roster.Straggler) bool {
		return which != "" && w.Application.Name != which && w.Key.MemberID() != which
	})
	if len(chosen) == 0 {
		return readmitted, finding.New(finding.NotFound, "no such node is asking to be readmitted").
			WithFix("start it, and check that it reaches a server: it then shows in this server's status")
	}
	for i, straggler := range chosen[1:] {
		if name := straggler.Application.Name; name == chosen[i].Application.Name {
			return readmitted, finding.New(finding.NameInUse, "two machines ask to be readmitted as %q", name).
				With("keys", "%s, %s", chosen[i].Key.MemberID(), straggler.Key.MemberID()).WithFix("give the key's ID in place of the name")
		}
	}
	err := s.Roster.Change(ctx, func(members *roster.State) error {
		readmitted.Members = nil
		for _, straggler := range chosen {
			member, err := members.Readmit(straggler, clock.Now(), s.Presence)
			if err != nil {
				return err
			}
			readmitted.Members = append(readmitted.Members, api.Describe(member.Peer, false))
		}
		return nil
	})
	return readmitted, err
}
