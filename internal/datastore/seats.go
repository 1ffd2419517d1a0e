package datastore

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// Seat is one member of etcd.
type Seat struct {
	// MemberID is the roster's ID, and EtcdID is etcd's own.
	MemberID string
	EtcdID   uint64
	Learner  bool
	// Started is set once the member has run.
	Started bool
}

// Seats is etcd's membership.
type Seats []Seat

// Of returns a member's seat.
func (s Seats) Of(memberID string) (Seat, bool) {
	i := slices.IndexFunc(s, func(seat Seat) bool { return seat.MemberID == memberID })
	if i < 0 {
		return Seat{}, false
	}
	return s[i], true
}

// MemberIDs lists the seats' holders.
func (s Seats) MemberIDs() (ids []string) {
	for _, seat := range s {
		ids = append(ids, seat.MemberID)
	}
	return ids
}

// Voters lists the holders of the seats that have a vote.
func (s Seats) Voters() []string {
	return slices.DeleteFunc(slices.Clone(s), func(seat Seat) bool { return seat.Learner }).MemberIDs()
}

func seatsOf(members []*etcdserverpb.Member) (seats Seats) {
	for _, member := range members {
		id := strings.TrimSuffix(strings.TrimPrefix(member.PeerURLs[0], peerURLPrefix), peerURLSuffix)
		seats = append(seats, Seat{id, member.ID, member.IsLearner, member.Name != ""})
	}
	return seats
}

// Seats is a linearizable read of the membership.
func (c *Client) Seats(ctx context.Context) (Seats, error) {
	reply, err := c.etcd.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	return seatsOf(reply.Members), nil
}

// ErrWait means that etcd cannot make the change yet, and soon will.
var ErrWait = errors.New("etcd is not ready for the change yet")

func orWait(err error) error {
	if errors.Is(err, rpctypes.ErrTooManyLearners) || errors.Is(err, rpctypes.ErrMemberLearnerNotReady) {
		return ErrWait
	}
	return err
}

// AddLearner gives the member a seat with no vote. etcd allows one at a time.
func (c *Client) AddLearner(ctx context.Context, memberID string) (Seats, error) {
	reply, err := c.etcd.MemberAddAsLearner(ctx, []string{peerURL(memberID)})
	if err != nil {
		return nil, orWait(err)
	}
	return seatsOf(reply.Members), nil
}

// Promote gives a learner its vote, if it has caught up.
func (c *Client) Promote(ctx context.Context, seat Seat) error {
	_, err := c.etcd.MemberPromote(ctx, seat.EtcdID)
	return orWait(err)
}

// Remove takes a seat away.
func (c *Client) Remove(ctx context.Context, seat Seat) error {
	_, err := c.etcd.MemberRemove(ctx, seat.EtcdID)
	return err
}

// HandOver makes another member the leader. Only the leader can.
func (c *Client) HandOver(ctx context.Context, to Seat) error {
	_, err := c.etcd.MoveLeader(ctx, to.EtcdID)
	return err
}

// Status is what this server's etcd says of itself, with no need of a quorum.
type Status struct {
	EtcdID, Leader uint64
	Learner        bool
	Term           uint64
	// Size is that of the database file, of which InUse holds data.
	Size, InUse int64
	// Full is set while some member's alarm stops all writes.
	Full bool
	// Storage is the version of etcd whose format the data has. It rises once all members have a newer one.
	Storage string
}

// Leads reports whether this member is the leader.
func (s Status) Leads() bool { return s.Leader != 0 && s.Leader == s.EtcdID }

// Status asks this server's etcd.
func (c *Client) Status(ctx context.Context) (Status, error) {
	// The client's own Status method would dial a new connection for each call.
	reply, err := etcdserverpb.NewMaintenanceClient(c.etcd.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{}, waitForReady)
	if err != nil {
		return Status{}, err
	}
	full := slices.ContainsFunc(reply.Errors, func(text string) bool { return strings.Contains(text, etcdserverpb.AlarmType_NOSPACE.String()) })
	return Status{reply.Header.MemberId, reply.Leader, reply.IsLearner, reply.RaftTerm, reply.DbSize, reply.DbSizeInUse, full, reply.StorageVersion}, nil
}
