package mesh

import (
	"bytes"
	"crypto/ecdh"
	"encoding/base64"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"muster/contract"
)

// route is one way to a peer: an address, or else a server's relay. The zero route leads nowhere.
type route struct {
	address netip.AddrPort
	relay   contract.MemberID
}

func (r route) direct() bool { return r.address.IsValid() }

// course is where a peer's packets go now.
type course struct {
	route
	// sure is set while the route is known to work.
	sure bool
}

const (
	mostHeld = 8
	// holdFor is when WireGuard would repeat a handshake by itself.
	holdFor = 5 * time.Second
	// probesPerSecond is what a peer may send straight, and again by relays. A search takes a fifth of it.
	probesPerSecond = 200
)

// peer is another node. The goroutines that move packets use only the fields before search.
type peer struct {
	id       contract.MemberID
	key      []byte
	podCIDRs []netip.Prefix
	// plain is set on a node that speaks nothing but WireGuard.
	plain  netip.AddrPort
	secret func() ([]byte, error)

	course atomic.Pointer[course]
	// sent counts bytes until the finder takes note of them.
	sent  atomic.Int64
	awake atomic.Bool
	handshakes
	// fromNetwork and fromRelays are apart, so that a stranger who replays a probe cannot silence the relayed path.
	fromNetwork, fromRelays *rate.Limiter

	holding sync.Mutex
	held    []heldPacket

	search
}

type heldPacket struct {
	data []byte
	at   time.Time
}

func newPeer(own *ecdh.PrivateKey, planned contract.MeshPeer, port uint16) *peer {
	key, _ := base64.StdEncoding.DecodeString(planned.Key)
	p := &peer{
		id: planned.ID, key: key, podCIDRs: planned.PodCIDRs, secret: sync.OnceValues(func() ([]byte, error) { return pairSecret(own, key) }),
		fromNetwork: rate.NewLimiter(probesPerSecond, probesPerSecond), fromRelays: rate.NewLimiter(probesPerSecond, probesPerSecond),
	}
	p.planned = planned
	if planned.Plain.IsValid() {
		p.plain = netip.AddrPortFrom(planned.Plain, port)
	}
	p.course.Store(&course{route{address: p.plain}, p.plain.IsValid()})
	return p
}

// is reports whether WireGuard's own record of the peer can stay.
func (p *peer) is(planned contract.MeshPeer) bool {
	return p.planned.Key == planned.Key && p.planned.Plain == planned.Plain && slices.Equal(p.podCIDRs, planned.PodCIDRs)
}

// forward sends packets on the peer's course, and reports whether the finder must be woken for them.
func (p *peer) forward(by wires, packets [][]byte, now func() time.Time) (wake bool) {
	for _, packet := range packets {
		p.sent.Add(int64(len(packet)))
	}
	crossing := p.note(packets[0], now)
	if !p.course.Load().sure {
		p.hold(packets, now())
	}
	// The finder may have become sure meanwhile, and would then not look at what is held.
	by.send(p.course.Load().route, p.id, packets)
	return !p.awake.Swap(true) || crossing
}

// hold keeps copies of the last packets that went by a route which may not work. WireGuard drops one that comes twice.
func (p *peer) hold(packets [][]byte, now time.Time) {
	p.holding.Lock()
	defer p.holding.Unlock()
	for _, packet := range packets[max(0, len(packets)-mostHeld):] {
		p.held = append(p.held, heldPacket{bytes.Clone(packet), now})
	}
	p.held = slices.Delete(p.held, 0, max(0, len(p.held)-mostHeld))
}

func (p *peer) release(now time.Time) (packets [][]byte) {
	p.holding.Lock()
	defer p.holding.Unlock()
	for _, held := range p.held {
		if now.Sub(held.at) < holdFor {
			packets = append(packets, held.data)
		}
	}
	p.held = nil
	return packets
}
