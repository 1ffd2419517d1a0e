package mesh

import (
	"bytes"
	"sync/atomic"
	"time"
)

// WireGuard's messages, by their first byte.
const initiation, response = 1, 2

// handshakes is what this end's own packets tell of WireGuard's handshakes with a peer.
type handshakes struct {
	// greeted is set from when this end has begun one. crossed is when it then answered the peer's, in Unix nanoseconds.
	greeted   atomic.Bool
	crossed   atomic.Int64
	responses atomic.Uint32
}

// note reports that both ends have begun one at once. Each then forgets its own to answer the other's, and both would wait 5 s.
func (h *handshakes) note(packet []byte, now func() time.Time) (crossing bool) {
	kind := packet[0]
	wasGreeted := h.greeted.Swap(kind == initiation)
	if kind != response {
		h.crossed.Store(0)
		return false
	}
	if h.responses.Add(1); wasGreeted {
		h.crossed.Store(now().UnixNano())
	}
	return wasGreeted
}

// comeback is that of a peer which has lost its sessions.
type comeback struct {
	greetAt time.Time
	// responses is how many handshakes this end had answered before it.
	responses uint32
}

// noteComeback leaves the peer the first word. If it has packets waiting, its greeting is just behind the pong, and would cross one from here.
func (f *finder) noteComeback(p *peer, asked ping, now time.Time) {
	const jitter = 20 * time.Millisecond
	p.comeback = &comeback{now.Add(jitter + now.Sub(asked.at)/2), asked.responses}
	f.mendSession(p, now)
}

// mendSession has WireGuard begin again with a peer that has come back, or whose handshake has crossed with this end's.
func (f *finder) mendSession(p *peer, now time.Time) {
	if p.comeback != nil && p.comeback.responses != p.responses.Load() {
		p.comeback = nil
	}
	var due time.Time
	switch crossed := p.crossed.Load(); {
	case p.comeback != nil:
		due = p.comeback.greetAt
	case crossed != 0 && !p.plain.IsValid():
		due = time.Unix(0, crossed).Add(f.settling(p))
	default:
		return
	}
	if now.Before(due) {
		f.wires.wakeAfter(p, due.Sub(now))
		return
	}
	p.comeback = nil
	p.crossed.Store(0)
	f.wires.renew(p)
}

// settling is how long it takes to see that a handshake has not gone through after all. One of the two then begins again. The other
// does so later, since only one may have seen a crossing: a renewal makes WireGuard answer a late copy of the peer's greeting.
func (f *finder) settling(p *peer) time.Duration {
	settling := 100*time.Millisecond + 2*p.roundTrip
	if bytes.Compare(f.plan.Self.ID[:], p.id[:]) > 0 {
		return 3 * settling
	}
	return settling
}
