package join

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/podnet"
)

const (
	// ReconnectGrace is how long a server that has just started takes every member for online.
	ReconnectGrace = 10 * time.Second
	// challengeTimeout is how long a holder has to answer when its name or key is claimed.
	challengeTimeout = 1500 * time.Millisecond
	// cloneWait keeps a known copy from slipping in while the original reboots.
	cloneWait     = 2 * time.Minute
	rivalsPerName = 32
	// vouchedFor is how long another server's word that a member is online holds.
	vouchedFor = 2 * time.Second
)

// Presence is what this server knows, in memory, about who is connected to it.
type Presence struct {
	// Changed is set when a member connects, disconnects or reports other findings.
	Changed latest.Value[struct{}]

	// Reaches, if set, reports whether a server is connected in some other way than by attaching.
	Reaches func(id string) bool
	// Elsewhere, if set, asks the other servers for their Sighting of a member that is not attached here.
	Elsewhere func(id, except string) (source netip.Addr, seen bool)
	// EtcdWorks, if set, reports whether a server's etcd worked when it was last examined, which Recount does now.
	EtcdWorks func(id string) bool
	Recount   func(context.Context)

	started time.Time
	mu      sync.Mutex
	members map[string]*presence
	joining map[string]int
}

type presence struct {
	current  *attachment
	lastSeen time.Time
	source   netip.Addr
	// vouched is when another server last saw the member answer.
	vouched time.Time
	// rivals are the keys and instances that were seen while this member answered.
	rivals   []string
	findings []*finding.Finding
	vitals   *Vitals
}

// MostWays bounds those that one member reports.
const MostWays = 16

// Vitals is what a node tells the servers about itself with each report.
type Vitals struct {
	// Ready is set once the node has started.
	Ready bool `json:"ready"`
	// CertificateEnd is that of the first of its certificates to end.
	CertificateEnd time.Time `json:"certificateEnd,omitzero"`
	host.Usage
	// Ways are its first MostWays over the mesh.
	Ways []podnet.Way `json:"ways,omitempty"`
}

// attachment is one connection. Its session is nil while it is being set up.
type attachment struct {
	instance string
	session  *link.Session
}

// NewPresence returns the Presence of a server that starts now.
func NewPresence() *Presence {
	return &Presence{started: time.Now(), members: map[string]*presence{}, joining: map[string]int{}}
}

// read returns a copy of a member's entry, which is zero if it has not been seen.
func (p *Presence) read(id string) presence {
	p.mu.Lock()
	defer p.mu.Unlock()
	if member := p.members[id]; member != nil {
		return *member
	}
	return presence{}
}

func (p *Presence) edit(id string, change func(*presence)) {
	p.mu.Lock()
	if p.members[id] == nil {
		p.members[id] = &presence{}
	}
	change(p.members[id])
	p.mu.Unlock()
	p.Changed.Set(struct{}{})
}

// Session returns the member's session, or nil.
func (p *Presence) Session(id string) *link.Session {
	if current := p.read(id).current; current != nil {
		return current.session
	}
	return nil
}

// Attached returns the IDs of the members that have a session with this server.
func (p *Presence) Attached() (ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, member := range p.members {
		if member.current != nil && member.current.session != nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Started is when this server did.
func (p *Presence) Started() time.Time { return p.started }

// Heard returns the members from which something has come as lately as it does from a live one: each one's instance by its ID.
func (p *Presence) Heard() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	heard := make(map[string]string, len(p.members))
	for id, member := range p.members {
		if member.current != nil && member.current.session != nil && !member.current.session.IsSilent() {
			heard[id] = member.current.instance
		}
	}
	return heard
}

// Answers is Verify, and drops no session.
func (p *Presence) Answers(id string) bool {
	session := p.Session(id)
	return session != nil && session.Answers(challengeTimeout)
}

// Connected implements roster.Presence.
func (p *Presence) Connected(id string) bool {
	return p.Session(id) != nil || (p.Reaches != nil && p.Reaches(id))
}

// Works implements roster.Presence.
func (p *Presence) Works(id string) bool { return p.EtcdWorks != nil && p.EtcdWorks(id) }

// Online errs on the side of the holder: see roster.Presence.
func (p *Presence) Online(id string) bool {
	if p.Connected(id) {
		return true
	}
	member := p.read(id)
	p.mu.Lock()
	defer p.mu.Unlock()
	return member.current != nil || p.joining[id] > 0 || time.Since(member.vouched) < vouchedFor || p.awaits(member.lastSeen)
}

// awaits reports whether this server has only just started, and has not yet heard of a member that it last saw then.
func (p *Presence) awaits(lastSeen time.Time) bool {
	return lastSeen.IsZero() && time.Since(p.started) < ReconnectGrace
}

// Seen returns when the member was last connected: now, if it is; zero, if not since this server started.
func (p *Presence) Seen(id string) time.Time {
	member := p.read(id)
	if p.Connected(id) {
		return time.Now()
	}
	return member.lastSeen
}

// LastSeen implements roster.Presence.
func (p *Presence) LastSeen(id string) string {
	if seen := p.Seen(id); !seen.IsZero() {
		return clock.Span(time.Since(seen)) + " ago"
	}
	return "before this server started"
}

// Source returns the address that the member's connection came from. Behind NAT it is not the member's own.
func (p *Presence) Source(id string) netip.Addr { return p.read(id).source }

// Rivals implements roster.Presence.
func (p *Presence) Rivals(holderID, newcomer string) bool {
	return slices.Contains(p.read(holderID).rivals, newcomer)
}

// Findings returns what the member last reported, or was last refused for.
func (p *Presence) Findings(id string) []*finding.Finding { return p.read(id).findings }

// SetFindings replaces the member's findings.
func (p *Presence) SetFindings(id string, findings []*finding.Finding) {
	same := func(a, b *finding.Finding) bool { return a.Code == b.Code && a.Summary == b.Summary }
	if !slices.EqualFunc(p.Findings(id), findings, same) {
		p.edit(id, func(member *presence) { member.findings = findings })
	}
}

// Vitals returns nil for a member that is not attached to this server, or is too old to report any.
func (p *Presence) Vitals(id string) *Vitals { return p.read(id).vitals }

// SetVitals is for a member that is attached. They differ in every report, so it wakes nobody.
func (p *Presence) SetVitals(id string, vitals *Vitals) {
	if vitals != nil && len(vitals.Ways) > MostWays {
		vitals.Ways = slices.Clone(vitals.Ways[:MostWays])
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if member := p.members[id]; member != nil && member.current != nil {
		member.vitals = vitals
	}
}

// Retain forgets the members for which keep is false.
func (p *Presence) Retain(keep func(id string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, member := range p.members {
		if member.current == nil && !keep(id) {
			delete(p.members, id)
		}
	}
}

func (p *Presence) beginJoin(id string) (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.joining[id]++
	return func() {
		p.edit(id, func(member *presence) {
			member.lastSeen = time.Now()
			if p.joining[id]--; p.joining[id] == 0 {
				delete(p.joining, id)
			}
		})
	}
}

// Verify pings the member, since a connection can outlive its machine by some
// seconds. It drops a session that does not answer, and reports whether one did.
func (p *Presence) Verify(id string) bool {
	current := p.read(id).current
	if current == nil || current.session == nil {
		return false
	}
	if current.session.Answers(challengeTimeout) {
		return true
	}
	p.release(id, current)
	return false
}

// Sighting reports whether an instance of the member other than except is attached here and answers.
func (p *Presence) Sighting(id, except string) (source netip.Addr, seen bool) {
	member := p.read(id)
	return member.source, member.current != nil && member.current.instance != except && p.Verify(id)
}

func (p *Presence) seenElsewhere(id, except string) bool {
	if p.Elsewhere == nil {
		return false
	}
	source, seen := p.Elsewhere(id, except)
	if seen {
		p.edit(id, func(member *presence) {
			member.vouched, member.lastSeen, member.source = time.Now(), time.Now(), source
		})
	}
	return seen
}

// challenge verifies a holder whose place the claimant wants. If both are
// running at once they are two machines, which is remembered.
func (p *Presence) challenge(holderID, claimant string) {
	if (p.Verify(holderID) || p.seenElsewhere(holderID, claimant)) && !p.Rivals(holderID, claimant) {
		p.edit(holderID, func(holder *presence) {
			holder.rivals = append(slices.Clone(holder.rivals[max(0, len(holder.rivals)-rivalsPerName+1):]), claimant)
		})
	}
}

// checkClone refuses an instance when another one runs with the same key.
func (p *Presence) checkClone(id, name, instance string) error {
	if current := p.read(id).current; current == nil || current.instance != instance {
		p.challenge(id, instance)
	}
	member := p.read(id)
	if member.copiedBy(instance) {
		return cloned(name, member, p.LastSeen(id))
	}
	return nil
}

func (m presence) copiedBy(instance string) bool {
	if m.current != nil {
		return m.current.instance != instance
	}
	return slices.Contains(m.rivals, instance) && time.Since(m.lastSeen) < cloneWait
}

func cloned(name string, original presence, lastSeen string) error {
	return finding.New(finding.NodeCloned, "another machine is running as %q, with this same key", name).
		With("original", "%s, last seen %s", original.source, lastSeen)
}

// claim makes the instance the member's one connection, in place of an earlier one of its own.
func (p *Presence) claim(id, name, instance string, source netip.Addr) (*attachment, error) {
	if err := p.checkClone(id, name, instance); err != nil {
		return nil, err
	}
	claimed := &attachment{instance: instance}
	var before presence
	p.edit(id, func(member *presence) {
		if before = *member; !before.copiedBy(instance) {
			member.current, member.source = claimed, source
		}
	})
	if before.copiedBy(instance) {
		return nil, cloned(name, before, "just now")
	}
	before.current.close()
	return claimed, nil
}

// establish gives a claim its session, and returns the attachment that now stands for it.
func (p *Presence) establish(id string, claimed *attachment, session *link.Session) *attachment {
	established := &attachment{claimed.instance, session}
	p.edit(id, func(member *presence) {
		if member.current == claimed {
			member.current, member.findings = established, nil
		} else {
			established.close()
		}
	})
	return established
}

func (p *Presence) release(id string, leaving *attachment) {
	p.edit(id, func(member *presence) {
		if member.current == leaving {
			member.current, member.lastSeen, member.findings, member.vitals = nil, time.Now(), nil, nil
		}
	})
	leaving.close()
}

func (a *attachment) close() {
	if a != nil && a.session != nil {
		a.session.Abort()
	}
}
