package mesh

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"muster/contract"
)

const (
	// tick is how often the finder looks at the peers that are awake.
	tick = 500 * time.Millisecond
	// A route that carries packets is checked every checkEvery, and given up after patience with no answer.
	checkEvery = 1500 * time.Millisecond
	patience   = 2500 * time.Millisecond
	// A route stays warm for warmFor after its last packet, by a ping that comes before a router would forget it.
	warmFor, warmEvery = 2 * time.Minute, 15 * time.Second
	// inUseFor is how long after its last packet a peer is worth searching for.
	inUseFor = 10 * time.Second
	// watchFor is how long a peer's pings keep this end looking at it.
	watchFor     = 2 * warmEvery
	searchRounds = 6
	// A router on Linux gives a port away to a packet that comes too early, until nothing has come for 30 s.
	shortestQuiet, longestQuiet = 40 * time.Second, 2 * time.Minute
	// largeTraffic is the number of bytes from which a check is as large as a packet can be.
	largeTraffic = 1000
	bulkPerTick  = 100 << 10
	// wireGuardOverhead is what a packet gains inside UDP.
	wireGuardOverhead = 32
	pingLifetime      = 10 * time.Second
	// openerHops takes a packet through this node's own router, and not as far as the peer's.
	openerHops = 2
	// A new peer is searched for before any packet needs it, if it is a server or there are no more peers than this.
	mostGreeted = 32
)

// wires are what the finder acts on.
type wires interface {
	// probe sends from WireGuard's port. hops is zero for the usual limit.
	probe(to route, peer contract.MemberID, packet []byte, hops int)
	send(to route, peer contract.MemberID, packets [][]byte)
	// renew has WireGuard forget all that it knows of the peer, and shake hands anew.
	renew(*peer)
	// wakeAfter has wake called then, for what cannot wait for a tick.
	wakeAfter(*peer, time.Duration)
}

// finder keeps a working route to each peer that is in use, and the best one. It belongs to one goroutine, and reads no clock.
type finder struct {
	wires  wires
	plan   contract.MeshPlan
	peers  map[contract.MemberID]*peer
	awake  map[*peer]bool
	relays map[contract.MemberID]contract.MeshRelay
	epoch  uint64
	whereabouts
}

// search is the finder's part of a peer.
type search struct {
	planned  contract.MeshPeer
	epoch    uint64
	comeback *comeback
	// used is when a packet last went to the peer, bulky when many did, and heard when a probe last came.
	used, bulky, heard time.Time
	// unchecked counts the bytes since the last check.
	unchecked int64
	// asked is when the first of the checks that are still unanswered was sent.
	asked, checked, answered time.Time
	askedLarge               bool
	pings                    map[uint64]ping

	rounds             int
	round, next        time.Time
	quiet              time.Duration
	offered            []netip.AddrPort
	opened, tried      time.Time
	passesSmallPackets bool
	// known is the route that last worked, for reports and for when there is nothing else to try.
	known     route
	roundTrip time.Duration
	lost      bool
}

type ping struct {
	route route
	at    time.Time
	large bool
	// responses is the peer's count at that time.
	responses uint32
}

func newFinder(w wires) *finder {
	return &finder{wires: w, awake: map[*peer]bool{}, relays: map[contract.MemberID]contract.MeshRelay{}, epoch: rand.Uint64()}
}

// follow takes up a plan, whose peers are those given.
func (f *finder) follow(plan contract.MeshPlan, peers map[contract.MemberID]*peer, now time.Time) {
	before, moved := f.peers, !slices.Equal(f.plan.Self.Addresses, plan.Self.Addresses)
	f.plan, f.peers = plan, peers
	maps.DeleteFunc(f.awake, func(p *peer, _ bool) bool { return peers[p.id] != p })
	for _, planned := range plan.Peers {
		p := peers[planned.ID]
		changed := moved || before[p.id] != p || !slices.Equal(p.planned.Addresses, planned.Addresses) || !slices.Equal(p.planned.External, planned.External)
		if p.planned = planned; changed {
			f.doubt(p)
			f.greet(p, now)
		}
	}
}

// greet searches for a peer now, unless it is one of many and not in use.
func (f *finder) greet(p *peer, now time.Time) {
	if f.awake[p] || p.planned.Server || len(f.peers) <= mostGreeted {
		f.begin(p, now)
	}
}

// addRelay may follow a change of network, so what is not direct gets another try.
func (f *finder) addRelay(relay contract.MeshRelay, now time.Time) {
	f.relays[relay.Server] = relay
	for _, p := range f.peers {
		if at := p.course.Load(); !at.sure {
			f.doubt(p)
		} else if at.direct() {
			continue
		}
		if f.awake[p] || !f.isNear(p.known) {
			f.greet(p, now)
		}
	}
}

func (f *finder) removeRelay(server contract.MemberID, now time.Time) {
	delete(f.relays, server)
	for _, p := range f.peers {
		if p.course.Load().relay == server {
			if f.doubt(p); f.awake[p] {
				f.begin(p, now)
			}
		}
	}
}

// doubt puts the peer on the route that is likeliest to work with no proof.
func (f *finder) doubt(p *peer) {
	if p.plain.IsValid() {
		return
	}
	guess := p.known
	if _, relayed := f.relays[guess.relay]; !relayed && (!f.isNear(guess) || p.lost) {
		// A relay on either of the two nodes costs no third machine anything.
		for _, server := range slices.Concat([]contract.MemberID{f.plan.Self.ID, p.id}, slices.Collect(maps.Keys(f.relays))) {
			if _, ok := f.relays[server]; ok {
				guess = route{relay: server}
				break
			}
		}
	}
	p.asked = time.Time{}
	p.course.Store(&course{route: guess})
}

// wake is for the first packet after a rest, and for handshakes.
func (f *finder) wake(p *peer, now time.Time) {
	if f.peers[p.id] == p {
		f.awake[p] = true
		f.look(p, now)
	}
}

// step is taken every tick, for as long as any peer is awake.
func (f *finder) step(now time.Time) {
	for p := range f.awake {
		f.look(p, now)
	}
}

func (f *finder) look(p *peer, now time.Time) {
	if sent := p.sent.Swap(0); sent > 0 {
		if p.used, p.unchecked = now, p.unchecked+sent; sent > bulkPerTick {
			p.bulky = now
		}
	}
	f.mendSession(p, now)
	maps.DeleteFunc(p.pings, func(_ uint64, sent ping) bool { return now.Sub(sent.at) > pingLifetime })
	at, idle := p.course.Load(), now.Sub(p.used)
	// With no relay, a way through a router that is let go cannot be opened again.
	warm := idle < warmFor || at.sure && len(f.relays) == 0 && !f.isNear(at.route)
	// Until the next look, packets need not wake the finder, unless they would find no search under way.
	p.awake.Store(at.sure || idle < inUseFor)
	switch {
	case p.plain.IsValid():
		delete(f.awake, p)
		return
	case !at.sure:
	case !p.asked.IsZero() && now.Sub(p.asked) > patience+2*p.roundTrip:
		p.lost = true
		f.doubt(p)
		f.begin(p, now)
		return
	case !p.asked.IsZero():
		f.ping(p, at.route, 0, p.askedLarge, now)
	case p.unchecked > 0 && now.Sub(p.checked) >= checkEvery, warm && now.Sub(p.checked) >= warmEvery:
		p.asked, p.checked, p.askedLarge, p.unchecked = now, now, p.unchecked >= largeTraffic && at.direct(), 0
		f.ping(p, at.route, 0, p.askedLarge, now)
	}
	switch {
	case p.rounds > 0:
		if now.Sub(p.round) >= tick/2 {
			f.takeRound(p, now)
		}
	case idle < inUseFor && (!at.sure || !at.direct() && !now.Before(p.next)):
		f.begin(p, now)
	case !warm && now.Sub(p.heard) > watchFor:
		p.awake.Store(false)
		p.pings, p.quiet = nil, 0
		p.release(now)
		f.doubt(p)
		delete(f.awake, p)
	}
}

// begin starts a search, or starts it over.
func (f *finder) begin(p *peer, now time.Time) {
	if p.plain.IsValid() {
		return
	}
	f.awake[p] = true
	f.locateSelf(now)
	p.quiet = min(max(shortestQuiet, 2*p.quiet), longestQuiet)
	p.rounds, p.next, p.passesSmallPackets = searchRounds, now.Add(p.quiet), false
	f.takeRound(p, now)
}

// takeRound tries at once every route that cannot do harm, and calls the peer for the others.
func (f *finder) takeRound(p *peer, now time.Time) {
	p.rounds, p.round = p.rounds-1, now
	at := p.course.Load()
	if at.sure && at.direct() {
		p.rounds = 0
		return
	}
	p.lost = p.lost || p.rounds == 0 && !at.sure
	addresses := f.addressesOf(p)
	if !at.sure || len(f.relays) == 0 {
		addresses = append(addresses, p.known.address)
	}
	if len(f.relays) == 0 {
		addresses = append(addresses, p.offered...)
	}
	f.try(p, addresses, now)
	for server := range f.relays {
		if !at.sure || at.relay == server {
			f.ping(p, route{relay: server}, isCall, false, now)
		}
	}
}

// try sends a small ping beside the large one, to tell a narrow path from none.
func (f *finder) try(p *peer, addresses []netip.AddrPort, now time.Time) {
	for _, address := range f.usable(addresses) {
		f.ping(p, route{address: address}, 0, true, now)
		f.ping(p, route{address: address}, 0, false, now)
	}
}

func (f *finder) ping(p *peer, to route, flags uint8, large bool, now time.Time) {
	nonce, size := rand.Uint64(), 0
	if large {
		size = f.plan.MTU + wireGuardOverhead
	}
	if p.pings == nil {
		p.pings = map[uint64]ping{}
	}
	p.pings[nonce] = ping{to, now, large, p.responses.Load()}
	f.emit(p, to, probe{Flags: flags, Nonce: nonce}, size, 0, now)
}

func (f *finder) emit(p *peer, to route, message probe, size, hops int, now time.Time) {
	secret, err := p.secret()
	if err != nil {
		return
	}
	message.Sender, message.Epoch = f.plan.Self.ID, f.epoch
	if message.Flags&isCall != 0 {
		for i, candidate := range f.candidates(now) {
			message.Candidates[i] = toWire(candidate)
		}
	}
	f.wires.probe(to, p.id, message.seal(secret, size), hops)
}

// arrival is a probe whose MAC has been checked.
type arrival struct {
	probe
	peer *peer
	from route
	size int
}

func (f *finder) receive(a arrival, now time.Time) {
	p := a.peer
	if f.peers[p.id] != p || p.plain.IsValid() || a.from.direct() && len(f.usable([]netip.AddrPort{a.from.address})) == 0 {
		return
	}
	if a.from.direct() {
		a.Flags &^= isCall
	}
	if a.Flags&isPong != 0 {
		f.receivePong(a, now)
	} else {
		f.receivePing(a, now)
	}
}

func (f *finder) receivePing(a arrival, now time.Time) {
	p, reply := a.peer, probe{Flags: isPong, Nonce: a.Nonce, Seen: toWire(a.from.address)}
	f.awake[p] = true
	p.heard = now
	called := a.Flags&isCall != 0
	if called {
		f.answerCall(a, now)
		reply.Flags |= isCall | hasOpened
	}
	f.emit(p, a.from, reply, min(a.size, f.plan.MTU+mtuLeeway), 0, now)

	// Only a pong is believed about an epoch, since a ping may be a replay. Until one comes, WireGuard keeps a session that the peer has lost.
	if p.epoch = cmp.Or(p.epoch, a.Epoch); a.Epoch != p.epoch {
		f.ping(p, a.from, 0, false, now)
	}
	// A peer that calls has no direct path, and one with a new epoch has been away. Neither may be where it was.
	at := p.course.Load()
	stale := now.Sub(p.answered) > checkEvery && called && (at.direct() || at.route != a.from) || a.Epoch != p.epoch
	if p.rounds == 0 && (stale || called && !at.sure) {
		f.doubt(p)
		f.begin(p, now)
	}
	if at = p.course.Load(); a.from.direct() && a.size > probeSize && (!at.sure || f.rank(a.from) > f.rank(at.route)) {
		f.ping(p, a.from, 0, true, now)
	}
}

// mtuLeeway lets a pong be as large as the ping of a peer with a larger MTU.
const mtuLeeway = 1000

// answerCall opens this node's router to the peer. Only once the peer has done the same does anything go all the way.
func (f *finder) answerCall(a arrival, now time.Time) {
	p := a.peer
	var offered []netip.AddrPort
	for _, candidate := range a.Candidates {
		offered = append(offered, candidate.address())
	}
	if offered = f.usable(offered); !slices.Equal(offered, p.offered) || now.Sub(p.opened) >= tick/2 {
		p.offered, p.opened = offered, now
		for _, address := range offered {
			f.emit(p, route{address: address}, probe{Flags: isPong}, 0, openerHops, now)
		}
	}
	if at := p.course.Load(); a.Flags&hasOpened != 0 && now.Sub(p.tried) >= tick/2 && (!at.sure || !f.isNear(at.route)) {
		// The two ends must keep quiet at the same time.
		p.tried, p.next = now, now.Add(max(p.quiet, shortestQuiet))
		f.try(p, offered, now)
		if a.Flags&isPong != 0 {
			f.ping(p, a.from, isCall|hasOpened, false, now)
		}
	}
}

func (f *finder) receivePong(a arrival, now time.Time) {
	p := a.peer
	sent, ours := p.pings[a.Nonce]
	if !ours || sent.route.relay != a.from.relay {
		return
	}
	delete(p.pings, a.Nonce)
	if sent.route.direct() && !f.isNear(sent.route) {
		f.noteSeen(a.Seen.address(), now)
	}
	if p.epoch != a.Epoch && p.epoch != 0 {
		f.noteComeback(p, sent, now)
	}
	p.epoch = a.Epoch
	switch at := p.course.Load(); {
	case at.sure && at.route == sent.route:
		if sent.large || !p.askedLarge {
			p.asked = time.Time{}
		}
		p.answered, p.roundTrip = now, now.Sub(sent.at)
	case sent.route.direct() && !sent.large:
		p.passesSmallPackets = true
	case !at.sure || f.rank(sent.route) > f.rank(at.route):
		p.course.Store(&course{sent.route, true})
		p.known, p.lost, p.roundTrip, p.asked, p.askedLarge, p.checked, p.answered = sent.route, false, now.Sub(sent.at), time.Time{}, false, now, now
		if sent.route.direct() {
			p.quiet = 0
		}
		if held := p.release(now); len(held) > 0 {
			f.wires.send(sent.route, p.id, held)
		}
	}
	if a.Flags&isCall != 0 {
		f.answerCall(a, now)
	}
}

func (f *finder) rank(r route) int {
	switch {
	case f.isNear(r):
		return 2
	case r.direct():
		return 1
	}
	return 0
}

// paths leaves out the peers that have not answered when they were last tried.
func (f *finder) paths() contract.MeshPaths {
	report := contract.MeshPaths{Paths: []contract.MeshPath{}}
	for _, p := range f.peers {
		path := contract.MeshPath{Peer: p.id, Address: cmp.Or(p.plain, p.known.address), Relay: p.known.relay, RoundTrip: p.roundTrip}
		if p.lost || !path.Address.IsValid() && p.known == (route{}) {
			continue
		}
		if !path.Address.IsValid() && p.rounds == 0 {
			path.Obstacle = f.obstacle(p)
		}
		report.Paths = append(report.Paths, path)
	}
	return report
}

func (f *finder) obstacle(p *peer) contract.Obstacle {
	shared := slices.ContainsFunc(p.offered, func(theirs netip.AddrPort) bool {
		return slices.ContainsFunc(f.networks, func(own netip.Prefix) bool { return own.Addr().Is4() == theirs.Addr().Is4() })
	})
	switch {
	case p.passesSmallPackets:
		return contract.SmallMTU
	case !shared && len(p.offered) > 0:
		return contract.NoCommonFamily
	}
	return contract.Blocked
}

// retry is for a person who has just changed a firewall, and would not wait.
func (f *finder) retry(p *peer, now time.Time) {
	if p.rounds == 0 {
		p.quiet = 0
		f.doubt(p)
		f.begin(p, now)
	}
}

func (f *finder) isBusy(now time.Time) bool {
	for p := range f.awake {
		if now.Sub(p.bulky) < inUseFor {
			return true
		}
	}
	return false
}
