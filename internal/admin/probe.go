package admin

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/clock"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

func (s *Members) probe(ctx context.Context, _ wire.None) (doctor.Matrix, error) {
	members := slices.DeleteFunc(s.Roster.Latest.Get().In(roster.Active), func(member *roster.Member) bool { return member.Kubeadm })
	var work errgroup.Group
	work.SetLimit(protocol.ParallelRequests)
	for _, member := range members {
		work.Go(func() error { s.Presence.Verify(member.ID); return nil })
	}
	_ = work.Wait()

	online := protocol.MemberList{IDs: s.Reach.Online(ctx)}
	rows := make([]doctor.Row, len(members))
	skews := make([]error, len(members))
	for i, member := range members {
		work.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
			defer cancel()
			row := &rows[i]
			if s.Reach.Ask(ctx, member.ID, string(protocol.Probe), online, row) != nil {
				*row = doctor.Row{Offline: true}
			} else {
				row.ClockOffsetSeconds = row.Time.Sub(clock.Now()).Round(10 * time.Millisecond).Seconds()
				skews[i] = clock.Skew(member.Name, row.Time, s.Node.Self.Name, clock.Now())
				if source := s.Presence.Source(member.ID); source.IsValid() && !source.IsLoopback() && !slices.Contains(podnet.PeerOf(member.Peer, s.Node.Settings).Addresses, source) {
					row.SeenFrom = source
				}
			}
			row.Node = member.Name
			return nil
		})
	}
	_ = work.Wait()
	matrix := doctor.Judge(rows)
	for i, skew := range skews {
		if skew != nil {
			matrix.Findings = append(matrix.Findings, finding.From(skew).SeenBy(members[i].Name))
		}
	}
	return matrix, nil
}
