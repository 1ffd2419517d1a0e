package datastore

import (
	"slices"
	"time"

	"muster/internal/roster"
)

const (
	// LearnerPatience is how long a learner may be gone before its seat, of which there is only one, is freed.
	LearnerPatience = 8 * time.Second
	// unseatedLifetime is how long a server that never got its vote may be gone before it leaves the roster.
	unseatedLifetime = roster.ReservationLifetime
)

// Action is what the leader's supervisor does next to bring etcd's membership and the roster together.
type Action int

// The actions.
const (
	Nothing Action = iota
	// HandOver passes the leadership to Step.Seat.
	HandOver
	// Unseat takes Step.Seat out of etcd.
	Unseat
	// Bury finishes the removal of Step.MemberID, which has no seat.
	Bury
	// RecordVote corrects the roster's note of whether Step.MemberID votes.
	RecordVote
	// Stay calls off the departure of Step.MemberID, which has become unsafe.
	Stay
)

// Step is one Action and its object.
type Step struct {
	Action   Action
	MemberID string
	Seat     Seat
	Reason   string
}

// RestsOnVotes reports whether the step was chosen by counting the members that work, which is then worth doing afresh.
func (s Step) RestsOnVotes() bool {
	return s.Action == HandOver || s.Action == Stay || s.Action == Unseat && !s.Seat.Learner
}

// Attendance says for how long a server has been out of touch. It is zero for one that is connected.
type Attendance func(memberID string) time.Duration

// NextStep decides one change. seats must have been read before members, so that
// a seat with no member is never merely newer than the roster. works says whose etcd does.
func NextStep(seats Seats, members *roster.State, leader string, absence Attendance, works func(memberID string) bool) Step {
	for _, seat := range seats {
		member := members.Members[seat.MemberID]
		if member == nil || member.Phase != roster.Active || member.Role != roster.Server || (seat.Learner && absence(seat.MemberID) > LearnerPatience) {
			if step, safe := unseat(seat, seats, members, leader, works); safe {
				return step
			}
		}
	}
	for _, server := range members.Servers() {
		seat, seated := seats.Of(server.ID)
		switch {
		case server.Leaving != "" && !seated:
			return Step{Action: Bury, MemberID: server.ID, Reason: server.Leaving}
		case server.Leaving != "":
			if step, safe := unseat(seat, seats, members, leader, works); safe {
				return step
			}
			return Step{Action: Stay, MemberID: server.ID}
		case server.Voter != (seated && !seat.Learner):
			return Step{Action: RecordVote, MemberID: server.ID, Seat: seat}
		case !seated && !server.Displaced && !server.NoEtcd && absence(server.ID) > unseatedLifetime:
			return Step{Action: Bury, MemberID: server.ID, Reason: "it went away before it had finished joining as a server"}
		}
	}
	return Step{}
}

// unseat returns the next step in freeing a seat, and whether the voters that stay would have a majority.
func unseat(seat Seat, seats Seats, members *roster.State, leader string, works func(memberID string) bool) (Step, bool) {
	staying := slices.DeleteFunc(slices.Clone(seats), func(other Seat) bool { return other.Learner || other == seat })
	running := slices.DeleteFunc(slices.Clone(staying), func(other Seat) bool { return !works(other.MemberID) })
	if !seat.Learner && len(running) <= len(staying)/2 {
		return Step{}, false
	}
	if seat.MemberID != leader {
		return Step{Action: Unseat, MemberID: seat.MemberID, Seat: seat}, true
	}
	for _, heir := range running {
		if member := members.Members[heir.MemberID]; member != nil && member.Phase == roster.Active && member.Leaving == "" {
			return Step{Action: HandOver, MemberID: heir.MemberID, Seat: heir}, true
		}
	}
	return Step{}, false
}
