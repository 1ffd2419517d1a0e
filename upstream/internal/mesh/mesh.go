// Package mesh carries pods' packets between nodes under WireGuard, the kernel's or wireguard-go, and finds each peer's path: on
// the LAN, straight through routers, or by a server's relay. It follows a file, and needs neither the supervisor nor a server.
package mesh

import (
	"crypto/ecdh"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"muster/contract"
)

// engine is one of the two WireGuards. Only sendDirect and deliver may be called from any goroutine.
type engine interface {
	// configure takes peers out and then puts peers in. With greet it shakes hands with those at once.
	configure(gone, added []*peer, greet bool) error
	// follow brings it in step with the peers' courses, and counts what it has sent to them by itself.
	follow([]*peer) error
	sendDirect(to netip.AddrPort, packets [][]byte)
	// deliver takes over a frame that came by a relay.
	deliver(contract.Frame)
}

// mesh joins the parts. The finder belongs to the goroutine in run, for which nothing that moves packets ever waits.
type mesh struct {
	key    *ecdh.PrivateKey
	raw    *rawPort
	engine engine
	finder *finder
	peers  atomic.Pointer[map[contract.MemberID]*peer]
	// lines has a *relayLine for each server's ID.
	lines sync.Map

	arrivals chan arrival
	woken    chan *peer
	errands  chan func(time.Time)
	failed   chan error
	// moved counts the packets that have passed through this process since its memory was last given back.
	moved atomic.Int64
}

// Run returns only on an error, which includes a plan that is gone or is for another device.
func Run(planFile, socket string) error {
	hurryAtFirst()
	unlock, err := lock(socket)
	if err != nil {
		return err
	}
	defer unlock()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	// The file is replaced by rename, which a watch on the file would not survive.
	watchErr := watcher.Add(filepath.Dir(planFile))
	plan, err := ReadPlan(planFile)
	if err = errors.Join(watchErr, err); err != nil {
		return err
	}
	m, err := start(plan)
	if err != nil {
		return err
	}
	if err := errors.Join(m.follow(plan, time.Now()), m.listen(socket)); err != nil {
		return err
	}
	return m.run(watcher, planFile)
}

// hurryAtFirst puts the process before the node's others, which start at the same time, while pods' packets wait for it.
// For good, a flood of packets would starve etcd.
func hurryAtFirst() {
	const hurried, span = -10, 3 * time.Second
	setNice := func(nice int) {
		_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_SETPRIORITY, syscall.PRIO_PROCESS, 0, uintptr(nice))
	}
	setNice(hurried)
	time.AfterFunc(span, func() { setNice(0) })
}

// ReadPlan refuses one with a key that WireGuard would not take.
func ReadPlan(path string) (plan contract.MeshPlan, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return plan, err
	}
	if err := json.Unmarshal(text, &plan); err != nil {
		return plan, fmt.Errorf("%s: %w", path, err)
	}
	for _, planned := range plan.Peers {
		const keySize = 32
		if key, err := base64.StdEncoding.DecodeString(planned.Key); err != nil || len(key) != keySize {
			return plan, fmt.Errorf("%s: %s has no key", path, planned.ID)
		}
	}
	return plan, nil
}

func start(plan contract.MeshPlan) (*mesh, error) {
	const backlog = 4096
	m := &mesh{arrivals: make(chan arrival, backlog/8), woken: make(chan *peer, backlog), errands: make(chan func(time.Time)), failed: make(chan error, 1)}
	m.finder = newFinder(m)
	m.finder.readNetworks = readNetworks
	m.peers.Store(new(map[contract.MemberID]*peer))
	text, err := os.ReadFile(plan.Device.KeyFile)
	if err != nil {
		return nil, err
	}
	secret, _ := base64.StdEncoding.DecodeString(string(text))
	if m.key, err = ecdh.X25519().NewPrivateKey(secret); err != nil {
		return nil, fmt.Errorf("%s: %w", plan.Device.KeyFile, err)
	}
	startEngine, receive := startKernel, m.receiveProbe
	if !plan.Device.Kernel {
		// Its socket takes packets in bundles, in which a raw one would not find the probes.
		startEngine, receive = startUserspace, nil
	}
	if m.raw, err = openRawPort(plan.Device.Port, receive); err != nil {
		return nil, err
	}
	if m.engine, err = startEngine(m, plan); err != nil {
		return nil, err
	}
	log.Printf("started on %s, UDP port %d; the kernel's WireGuard: %v", plan.Device.Name, plan.Device.Port, plan.Device.Kernel)
	return m, nil
}

func readNetworks() (networks []netip.Prefix) {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, err := netip.ParsePrefix(address.String()); err == nil {
			networks = append(networks, network)
		}
	}
	return networks
}

func (m *mesh) run(watcher *fsnotify.Watcher, planFile string) error {
	var ticks <-chan time.Time
	for began := time.Now(); ; {
		var touched []*peer
		var err error
		select {
		case err = <-m.failed:
		case <-watcher.Events:
			err = m.reload(planFile)
		case <-watcher.Errors: //nolint:errcheck // It says that events were lost, and reading the plan makes up for them.
			err = m.reload(planFile)
		case errand := <-m.errands:
			errand(time.Now())
		case p := <-m.woken:
			began = m.noticeClockStep(began)
			m.finder.wake(p, time.Now())
		case a := <-m.arrivals:
			began = m.noticeClockStep(began)
			before := a.peer.course.Load()
			if m.finder.receive(a, time.Now()); *a.peer.course.Load() != *before {
				touched = []*peer{a.peer}
			}
		case <-ticks:
			began, ticks, touched = m.noticeClockStep(began), nil, slices.Collect(maps.Keys(m.finder.awake))
			m.finder.step(time.Now())
			m.giveMemoryBack()
		}
		if err = errors.Join(err, m.engine.follow(touched)); err != nil {
			return err
		}
		if ticks == nil && len(m.finder.awake) > 0 {
			ticks = time.After(tick)
		}
	}
}

// noticeClockStep begins an epoch if the wall clock has fallen behind. A peer refuses a handshake that is dated before the last one.
func (m *mesh) noticeClockStep(since time.Time) time.Time {
	now := time.Now()
	if now.Round(0).Sub(since.Round(0)) < now.Sub(since)-time.Second {
		m.finder.epoch = rand.Uint64()
	}
	return now
}

// giveMemoryBack does so once a burst is over. Pooled buffers outlast one collection.
func (m *mesh) giveMemoryBack() {
	const burst = 1000
	if m.moved.Load() > burst && !m.finder.isBusy(time.Now()) {
		m.moved.Store(0)
		debug.FreeOSMemory()
		debug.FreeOSMemory()
	}
}

func (m *mesh) reload(planFile string) error {
	plan, err := ReadPlan(planFile)
	if err != nil {
		return err
	}
	if plan.Device != m.finder.plan.Device {
		return errors.New("the plan is for another device")
	}
	return m.follow(plan, time.Now())
}

func (m *mesh) follow(plan contract.MeshPlan, now time.Time) error {
	before, peers := *m.peers.Load(), map[contract.MemberID]*peer{}
	var gone, added []*peer
	for _, planned := range plan.Peers {
		p := before[planned.ID]
		if p == nil || !p.is(planned) {
			p = newPeer(m.key, planned, plan.Device.Port)
			added = append(added, p)
		}
		peers[p.id] = p
	}
	for id, p := range before {
		if peers[id] != p {
			gone = append(gone, p)
		}
	}
	m.peers.Store(&peers)
	err := m.engine.configure(gone, added, false)
	m.finder.follow(plan, peers, now)
	return err
}

func (m *mesh) fail(err error) {
	select {
	case m.failed <- err:
	default:
	}
}

// inTurn runs the errand on the finder's goroutine, and waits for it.
func (m *mesh) inTurn(errand func(now time.Time)) {
	done := make(chan struct{})
	m.errands <- func(now time.Time) {
		defer close(done)
		errand(now)
	}
	<-done
}

func (m *mesh) peer(id contract.MemberID) *peer { return (*m.peers.Load())[id] }

// forward sends WireGuard's packets on their way.
func (m *mesh) forward(p *peer, packets [][]byte) {
	m.moved.Add(int64(len(packets)))
	if p.forward(m, packets, time.Now) {
		select {
		case m.woken <- p:
		default:
			p.awake.Store(false)
		}
	}
}

func (m *mesh) send(to route, peer contract.MemberID, packets [][]byte) {
	if to.direct() {
		m.engine.sendDirect(to.address, packets)
	} else if line, open := m.lines.Load(to.relay); open {
		line.(*relayLine).send(peer, packets)
	}
}

func (m *mesh) probe(to route, peer contract.MemberID, packet []byte, hops int) {
	if to.direct() {
		m.raw.send(to.address, packet, hops)
	} else {
		m.send(to, peer, [][]byte{packet})
	}
}

func (m *mesh) renew(p *peer) {
	if err := m.engine.configure([]*peer{p}, []*peer{p}, true); err != nil {
		m.fail(err)
	}
}

func (m *mesh) wakeAfter(p *peer, delay time.Duration) {
	time.AfterFunc(delay, func() { m.woken <- p })
}

// receiveProbe lets only what a peer has sent as far as the finder.
func (m *mesh) receiveProbe(packet []byte, from route) {
	if !isProbe(packet) {
		return
	}
	p := m.peer(senderOf(packet))
	if p == nil {
		return
	}
	secret, err := p.secret()
	message, genuine := unseal(secret, packet)
	limit := p.fromRelays
	if from.direct() {
		limit = p.fromNetwork
	}
	if err == nil && genuine && limit.Allow() {
		select {
		case m.arrivals <- arrival{message, p, from, len(packet)}:
		default:
		}
	}
}
