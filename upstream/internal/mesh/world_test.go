package mesh

import (
	"crypto/ecdh"
	"encoding/base64"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"muster/contract"
)

type routerKind string

const (
	public    routerKind = "no router"
	kept      routerKind = "ports kept"
	scrambled routerKind = "ports scrambled"
	blocked   routerKind = "UDP blocked"

	testPort, testMTU = 8473, 1400
)

// router tracks connections as Linux does, with no firewall of its own.
type router struct {
	kind     routerKind
	outside  netip.Addr
	mtu      int
	hosts    byte
	mappings []*mapping
}

// mapping has no inside if a packet from the remote end came first.
type mapping struct {
	inside, remote netip.AddrPort
	port           uint16
	end            time.Time
}

// world is finders, routers and two servers, on a clock of its own.
type world struct {
	random  *rand.Rand
	now     time.Time
	events  []event
	nodes   []*node
	routers []*router
	servers []contract.MemberID
	dead    map[contract.MemberID]bool
	publics byte
	probes  int
}

type event struct {
	at time.Time
	do func()
}

type node struct {
	world   *world
	router  *router
	address netip.Addr
	key     *ecdh.PrivateKey
	planned contract.MeshPeer
	finder  *finder
	arrived func(from contract.MemberID)
	renewed int
}

func newWorld(seed uint64) *world {
	return &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), servers: []contract.MemberID{{0xf1}, {0xf2}}, dead: map[contract.MemberID]bool{}}
}

// publicAddress is alone on its network.
func (w *world) publicAddress() netip.Addr {
	w.publics++
	return netip.AddrFrom4([4]byte{198, 18, w.publics, 1})
}

func (w *world) router(kind routerKind) *router {
	if kind == public {
		return nil
	}
	w.routers = append(w.routers, &router{kind: kind, outside: w.publicAddress(), mtu: 1500})
	return w.routers[len(w.routers)-1]
}

func (w *world) add(behind *router) *node {
	n := &node{world: w, router: behind, address: w.publicAddress(), arrived: func(contract.MemberID) {}}
	if behind != nil {
		behind.hosts++
		n.address = netip.AddrFrom4([4]byte{192, 168, 1, behind.hosts})
	}
	n.key, _ = ecdh.X25519().GenerateKey(nil)
	n.planned = contract.MeshPeer{ID: contract.MemberID{byte(len(w.nodes) + 1)}, Key: base64.StdEncoding.EncodeToString(n.key.PublicKey().Bytes()), Addresses: []netip.Addr{n.address}}
	w.nodes = append(w.nodes, n)
	n.restart()
	var everyTick func()
	everyTick = func() {
		n.finder.step(w.now)
		w.after(tick, everyTick)
	}
	w.after(time.Duration(w.random.Int64N(int64(tick))), everyTick)
	return n
}

func (n *node) restart() {
	n.finder = newFinder(wiresOf{n})
	n.finder.readNetworks = func() []netip.Prefix { return []netip.Prefix{netip.PrefixFrom(n.address, 24)} }
	for _, each := range n.world.nodes {
		each.follow()
	}
	n.connect()
}

func (n *node) follow() {
	plan, peers := contract.MeshPlan{Device: contract.MeshDevice{Port: testPort}, MTU: testMTU, Self: n.planned}, map[contract.MemberID]*peer{}
	for _, other := range n.world.nodes {
		if other == n {
			continue
		}
		if plan.Peers, peers[other.planned.ID] = append(plan.Peers, other.planned), n.peer(other); n.peer(other) == nil {
			peers[other.planned.ID] = newPeer(n.key, other.planned, testPort)
		}
	}
	n.finder.follow(plan, peers, n.world.now)
}

func (n *node) connect() {
	for _, server := range n.world.servers {
		relay := contract.MeshRelay{Server: server, From: n.address}
		if n.router != nil {
			relay.From = n.router.outside
		}
		n.finder.addRelay(relay, n.world.now)
	}
}

func (w *world) dropRelays() {
	for _, n := range w.nodes {
		for _, server := range w.servers {
			w.dead[server] = true
			n.finder.removeRelay(server, w.now)
		}
	}
}

// renumber has the hosts behind the router notice at their next pulse.
func (w *world) renumber(r *router) {
	r.outside, r.mappings = w.publicAddress(), nil
	for _, n := range w.nodes {
		if n.router == r {
			for _, server := range w.servers {
				n.finder.removeRelay(server, w.now)
			}
			w.after(2*time.Second, n.connect)
		}
	}
}

func (w *world) after(delay time.Duration, do func()) {
	at := w.now.Add(delay)
	i := slices.IndexFunc(w.events, func(e event) bool { return e.at.After(at) })
	if i < 0 {
		i = len(w.events)
	}
	w.events = slices.Insert(w.events, i, event{at, do})
}

func (w *world) pass(span time.Duration) {
	end := w.now.Add(span)
	for len(w.events) > 0 && !w.events[0].at.After(end) {
		next := w.events[0]
		w.events, w.now = w.events[1:], next.at
		next.do()
	}
	w.now = end
}

type timings struct{ firstArrival, longestGap time.Duration }

// talk has a send ten large packets a second, which b answers. It times the answers.
func (w *world) talk(a, b *node, span time.Duration) (took timings) {
	began, last := w.now, w.now
	took.firstArrival = span
	b.arrived = func(contract.MemberID) { b.send(a) }
	a.arrived = func(contract.MemberID) {
		took, last = timings{min(took.firstArrival, w.now.Sub(began)), max(took.longestGap, w.now.Sub(last))}, w.now
	}
	for w.now.Sub(began) < span {
		a.send(b)
		w.pass(100 * time.Millisecond)
	}
	a.arrived(b.planned.ID)
	a.arrived, b.arrived = func(contract.MemberID) {}, func(contract.MemberID) {}
	return took
}

func (n *node) peer(other *node) *peer { return n.finder.peers[other.planned.ID] }

func (n *node) isDirect(other *node) bool { return n.pathTo(other).Address.IsValid() }

func (n *node) pathTo(other *node) (found contract.MeshPath) {
	for _, path := range n.finder.paths().Paths {
		if path.Peer == other.planned.ID {
			found = path
		}
	}
	return found
}

func (n *node) send(to *node) {
	n.sendKind(to, 4)
}

func (n *node) sendKind(to *node, kind byte) {
	packet := slices.Concat([]byte{kind}, n.planned.ID[:], make([]byte, testMTU))
	if p := n.peer(to); p.forward(wiresOf{n}, [][]byte{packet}, func() time.Time { return n.world.now }) {
		n.finder.wake(p, n.world.now)
	}
}

type wiresOf struct{ *node }

func (n wiresOf) send(to route, peer contract.MemberID, packets [][]byte) {
	for _, packet := range packets {
		n.carry(to, peer, packet, 0)
	}
}

func (n wiresOf) probe(to route, peer contract.MemberID, packet []byte, hops int) {
	n.world.probes++
	n.carry(to, peer, packet, hops)
}

func (n wiresOf) renew(*peer) { n.renewed++ }

func (n wiresOf) wakeAfter(p *peer, delay time.Duration) {
	n.world.after(delay, func() { n.finder.wake(p, n.world.now) })
}

func (n *node) carry(to route, peer contract.MemberID, packet []byte, hops int) {
	w := n.world
	delay := func() time.Duration { return time.Duration(5+w.random.IntN(20)) * time.Millisecond }
	if !to.direct() {
		receiver := w.nodes[peer[0]-1]
		if _, connected := receiver.finder.relays[to.relay]; connected && !w.dead[to.relay] {
			w.after(delay()+delay(), func() { receiver.receive(packet, to) })
		}
		return
	}
	from := netip.AddrPortFrom(n.address, testPort)
	if neighbour := w.find(n.router, to.address); neighbour != nil && n.router != nil {
		w.after(time.Millisecond, func() { neighbour.receive(packet, route{address: from}) })
		return
	}
	if n.router != nil {
		if n.router.kind == blocked || len(packet) > n.router.mtu {
			return
		}
		from = n.router.out(w, from, to.address)
	}
	if hops == 0 {
		w.after(delay(), func() {
			receiver := w.find(nil, to.address)
			for _, r := range w.routers {
				if r.outside == to.address.Addr() && r != n.router && r.kind != blocked && len(packet) <= r.mtu {
					receiver = w.find(r, r.in(w, from, to.address.Port()))
				}
			}
			if receiver != nil {
				receiver.receive(packet, route{address: from})
			}
		})
	}
}

func (w *world) find(behind *router, at netip.AddrPort) *node {
	for _, n := range w.nodes {
		if n.router == behind && netip.AddrPortFrom(n.address, testPort) == at {
			return n
		}
	}
	return nil
}

// touch returns the live mapping that matches, and keeps it alive.
func (r *router) touch(w *world, matches func(*mapping) bool) *mapping {
	r.mappings = slices.DeleteFunc(r.mappings, func(m *mapping) bool { return m.end.Before(w.now) })
	i := slices.IndexFunc(r.mappings, matches)
	if i < 0 {
		return nil
	}
	r.mappings[i].end = w.now.Add(30 * time.Second)
	return r.mappings[i]
}

func (r *router) out(w *world, inside, remote netip.AddrPort) netip.AddrPort {
	found := r.touch(w, func(m *mapping) bool { return m.inside == inside && m.remote == remote })
	if found == nil {
		found = &mapping{inside, remote, inside.Port(), w.now.Add(30 * time.Second)}
		if r.kind == scrambled || slices.ContainsFunc(r.mappings, func(m *mapping) bool { return m.remote == remote && m.port == found.port }) {
			found.port = uint16(10000 + w.random.IntN(50000))
		}
		r.mappings = append(r.mappings, found)
	}
	return netip.AddrPortFrom(r.outside, found.port)
}

func (r *router) in(w *world, remote netip.AddrPort, port uint16) netip.AddrPort {
	if found := r.touch(w, func(m *mapping) bool { return m.remote == remote && m.port == port }); found != nil {
		return found.inside
	}
	r.mappings = append(r.mappings, &mapping{remote: remote, port: port, end: w.now.Add(30 * time.Second)})
	return netip.AddrPort{}
}

func (n *node) receive(packet []byte, from route) {
	if !isProbe(packet) {
		n.arrived(contract.MemberID(packet[1:]))
	} else if p := n.finder.peers[senderOf(packet)]; p != nil {
		secret, _ := p.secret()
		if message, genuine := unseal(secret, packet); genuine {
			n.finder.receive(arrival{message, p, from, len(packet)}, n.world.now)
		}
	}
}
