package quorum

import (
	"context"
	"errors"
	"slices"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Usher gives a server that is joining its seat in etcd, and then its vote.
type Usher struct {
	Node   *plan.Node
	Roster *roster.Store
	Client Client
	// Reaches reports whether this server has a session with another.
	Reaches func(id string) bool
}

// Handle answers the newcomer with that ID.
func (u *Usher) Handle(requests wire.Router, id string) {
	protocol.Seat.Handle(requests, func(ctx context.Context, request protocol.SeatRequest) (protocol.SeatReply, error) {
		return orWait(u.seat(ctx, id, request))
	})
	protocol.Promote.Handle(requests, func(ctx context.Context, _ wire.None) (protocol.SeatReply, error) {
		return orWait(nil, u.promote(ctx, id))
	})
}

func orWait(members []string, err error) (protocol.SeatReply, error) {
	if errors.Is(err, datastore.ErrWait) {
		return protocol.SeatReply{Wait: true}, nil
	}
	return protocol.SeatReply{Members: members}, err
}

// seat adds the newcomer to etcd as a learner, unless it has a seat and the data that goes with it.
func (u *Usher) seat(ctx context.Context, id string, request protocol.SeatRequest) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout/2)
	defer cancel()
	seats, err := u.Client.Seats(ctx)
	if err != nil {
		return nil, finding.New(finding.QuorumLost, "%s cannot add a server, since its etcd has no majority", u.Node.Self.Name)
	}
	old, seated := seats.Of(id)
	if seated && old.Started && request.HasData {
		return nil, nil
	}
	members := u.Roster.Latest.Get()
	for _, seat := range seats {
		other := members.Members[seat.MemberID]
		switch {
		case seat.MemberID == id || seat.Learner:
		case other == nil || other.Phase != roster.Active:
			// A predecessor's seat goes first, or the newcomer would raise the majority while a dead member still counts.
			return nil, datastore.ErrWait
		case u.Reaches(other.ID) && !slices.Contains(request.Reaches, other.ID):
			f := finding.New(finding.PeerUnreachable, "this server and %q cannot reach each other, so it gets no vote yet", other.Name).
				With("address", "%v", other.Endpoints()).WithFix("open the path between the two, in either direction; the join then goes on by itself")
			f.Severity = finding.Error
			return nil, f
		}
	}
	// raft remembers how much a member has acknowledged, so one that has lost its data must come back as another.
	if seated {
		if err := u.Client.Remove(ctx, old); err != nil {
			return nil, err
		}
	}
	seats, err = u.Client.AddLearner(ctx, id)
	return seats.MemberIDs(), err
}

func (u *Usher) promote(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout/2)
	defer cancel()
	seats, err := u.Client.Seats(ctx)
	if err != nil {
		return err
	}
	seat, seated := seats.Of(id)
	if !seated || (seat.Learner && !u.Reaches(id)) {
		return datastore.ErrWait
	}
	if seat.Learner {
		if err := u.Client.Promote(ctx, seat); err != nil {
			return err
		}
	}
	return recordVote(ctx, u.Roster, id, true)
}

func recordVote(ctx context.Context, store *roster.Store, id string, votes bool) error {
	return store.Change(ctx, func(members *roster.State) error {
		members.Edit(id, func(m *roster.Member) {
			m.Voter = votes && m.Phase == roster.Active
			m.Displaced = m.Displaced && !m.Voter
		})
		return nil
	})
}
