// Package announce has exactly one node of a LAN answer for each address of the load balancers' pool. The
// nodes settle that among themselves, in Ethernet frames, so it needs no server and no open port.
package announce

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"time"
)

const (
	// Beat is how often a node that holds addresses says so.
	Beat = 300 * time.Millisecond
	// Tick is how often an Election is to be stepped.
	Tick = 100 * time.Millisecond
	// silence is how long a holder may go unheard.
	silence = 4 * Beat
	// An address with no holder is asked for on the LAN for probeTime, and for up to longestTurn more, by a hash, so that one node is first.
	probeTime, longestTurn = 300 * time.Millisecond, 500 * time.Millisecond
	// strangerPause is how long an address is left alone once another machine has answered for it.
	strangerPause = 5 * time.Second
	// announcements is how many times the LAN is told of a change, in case one is lost.
	announcements = 3
)

// Election is one node's view of one LAN. It does no I/O.
type Election struct {
	// Self is the member's ID.
	Self string

	addresses map[netip.Addr]*standing
	// members has when each MAC last sent a heartbeat.
	members  map[string]time.Time
	lastBeat time.Time
	released bool
}

type standing struct {
	held bool
	// holder is the member that was last heard to hold it.
	holder string
	heard  time.Time
	// asking is when this node began to ask for it.
	asking time.Time
	// stranger is the MAC of a machine that was last heard to answer for it, at strangerHeard.
	stranger      string
	strangerHeard time.Time
	toAnnounce    int
}

// Actions are what a step asks for.
type Actions struct {
	// Ask are the addresses to probe for, and Announce those to tell the LAN of.
	Ask, Announce []netip.Addr
	// Beat has the node send a heartbeat with the addresses that it holds.
	Beat bool
}

func score(member string, addr netip.Addr) uint64 {
	sum := sha256.Sum256(append([]byte(member), addr.AsSlice()...))
	return binary.BigEndian.Uint64(sum[:])
}

func (e *Election) turn(addr netip.Addr) time.Duration {
	const steps = 1 << 16
	return probeTime + longestTurn*time.Duration(^score(e.Self, addr)>>48)/steps
}

// Step takes the addresses that this node could serve.
func (e *Election) Step(now time.Time, servable []netip.Addr) (actions Actions) {
	if e.addresses == nil {
		e.addresses = map[netip.Addr]*standing{}
	}
	for addr, s := range e.addresses {
		if !slices.Contains(servable, addr) {
			e.released = e.released || s.held
			delete(e.addresses, addr)
		}
	}
	beats := now.Sub(e.lastBeat) >= Beat-Tick/2
	for _, addr := range servable {
		s := e.addresses[addr]
		if s == nil {
			s = &standing{}
			e.addresses[addr] = s
		}
		switch {
		case s.held:
		case now.Sub(s.heard) < silence || now.Sub(s.strangerHeard) < strangerPause && !e.IsMember(now, s.stranger):
			s.asking = time.Time{}
		case s.asking.IsZero() || now.Sub(s.asking) < e.turn(addr):
			if actions.Ask = append(actions.Ask, addr); s.asking.IsZero() {
				s.asking = now
			}
		default:
			*s, actions.Beat = standing{held: true, toAnnounce: announcements}, true
		}
		if s.toAnnounce > 0 && (beats || s.toAnnounce == announcements) {
			actions.Announce, s.toAnnounce = append(actions.Announce, addr), s.toAnnounce-1
		}
		actions.Beat = actions.Beat || s.held && beats
	}
	if actions.Beat = actions.Beat || e.released; actions.Beat {
		e.lastBeat, e.released = now, false
	}
	return actions
}

// Hear takes the heartbeat of a member at that MAC.
func (e *Election) Hear(now time.Time, beat Heartbeat, mac string) {
	if e.members == nil {
		e.members = map[string]time.Time{}
	}
	maps.DeleteFunc(e.members, func(mac string, _ time.Time) bool { return !e.IsMember(now, mac) })
	e.members[mac] = now
	for addr, s := range e.addresses {
		switch holds := slices.Contains(beat.Held, addr); {
		case holds && s.held && score(e.Self, addr) > score(beat.Member, addr):
			// Two hold it, as when a LAN was split. Clients may have either's MAC.
			s.toAnnounce = announcements
		case holds:
			e.released = e.released || s.held
			*s = standing{holder: beat.Member, heard: now}
		case s.holder == beat.Member && beat.Whole:
			*s = standing{}
		}
	}
}

// IsMember reports whether a node that holds addresses has lately sent from the MAC.
func (e *Election) IsMember(now time.Time, mac string) bool {
	return now.Sub(e.members[mac]) < 2*strangerPause
}

// Claimed notes that the machine with the MAC says that it has the address.
func (e *Election) Claimed(now time.Time, addr netip.Addr, mac string) {
	if s := e.addresses[addr]; s != nil && !e.IsMember(now, mac) {
		s.stranger, s.strangerHeard = mac, now
	}
}

// Holds reports whether this node is to answer for the address.
func (e *Election) Holds(addr netip.Addr) bool {
	return e.addresses[addr] != nil && e.addresses[addr].held
}

// Held returns all of those, in order.
func (e *Election) Held() []netip.Addr {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(e.addresses), netip.Addr.Compare), func(addr netip.Addr) bool { return !e.Holds(addr) })
}

// Strangers returns the MAC of each machine that answers for one of the addresses, and is no node.
func (e *Election) Strangers(now time.Time) map[netip.Addr]string {
	strangers := map[netip.Addr]string{}
	for addr, s := range e.addresses {
		if now.Sub(s.strangerHeard) < 2*strangerPause && !e.IsMember(now, s.stranger) {
			strangers[addr] = s.stranger
		}
	}
	return strangers
}
