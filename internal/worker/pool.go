package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"muster/contract"
	"muster/internal/address"
	"muster/internal/announce"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/roster"
)

const (
	poolSlot = "addresses of the pool"
	// placeEvery is how often the machine's networks are read again.
	placeEvery = 5 * time.Second
)

// Pool has this node answer for its share of the load balancers' addresses.
type Pool struct {
	Env      *loop.Env
	Node     *plan.Node
	View     latest.View[join.View]
	Excluded latest.View[bool]
	// Networks is announce.Networks.
	Networks interface {
		Place([]netip.Addr) (placed, own map[netip.Addr]string)
		Open(name string, heard func(announce.Event)) (announce.LAN, error)
	}

	lans map[string]*poolLAN
	// placed is what Place said of offered, at placedAt.
	offered  []netip.Addr
	placed   map[netip.Addr]string
	placedAt time.Time
}

type poolLAN struct {
	announce.LAN
	mu       sync.Mutex
	election announce.Election
}

func hasPool(view join.View) bool {
	return len(view.Cluster.Settings.LoadBalancerPool) > 0 && view.Cluster.Settings.Runs(roster.ServiceLB)
}

// Run lets go of the addresses when ctx ends, so that another node takes them at once.
func (p *Pool) Run(ctx context.Context) {
	p.lans = map[string]*poolLAN{}
	defer p.step(nil)
	for {
		if _, err := p.View.Await(ctx, hasPool); err != nil {
			return
		}
		pause := time.Second
		if p.step(p.servable()); len(p.lans) > 0 {
			pause = announce.Tick
		}
		if !latest.Sleep(ctx, pause) {
			return
		}
		if !hasPool(p.View.Get()) {
			p.step(nil)
		}
	}
}

// servable returns the interface of each address that this node could serve.
func (p *Pool) servable() map[netip.Addr]string {
	var offered contract.PoolAddresses
	if text, err := os.ReadFile(podnet.PoolFile(p.Node.Paths)); err != nil || json.Unmarshal(text, &offered) != nil || p.Excluded.Get() {
		return nil
	}
	// Whoever may write a Service's status must not have nodes answer for the LAN's router.
	pool := p.View.Get().Cluster.Settings.LoadBalancerPool
	addresses := slices.DeleteFunc(offered.Addresses, func(addr netip.Addr) bool {
		return !slices.ContainsFunc(pool, func(span address.Span) bool { return span.Contains(addr) })
	})
	if !slices.Equal(addresses, p.offered) || time.Since(p.placedAt) > placeEvery {
		p.offered, p.placedAt = addresses, time.Now()
		p.placed, _ = p.Networks.Place(addresses)
	}
	return p.placed
}

func (p *Pool) hear(lan *poolLAN, event announce.Event) {
	lan.mu.Lock()
	defer lan.mu.Unlock()
	switch {
	case event.Heartbeat != nil:
		if _, isMember := p.View.Get().Peer(event.Heartbeat.Member); isMember && event.Heartbeat.Member != p.Node.Self.ID {
			lan.election.Hear(time.Now(), *event.Heartbeat, event.MAC)
		}
	case event.Answer == nil:
		lan.election.Claimed(time.Now(), event.Address, event.MAC)
	case lan.election.Holds(event.Address):
		event.Answer()
	}
}

func (p *Pool) step(servable map[netip.Addr]string) {
	var trouble error
	byLAN := map[string][]netip.Addr{}
	for _, addr := range slices.SortedFunc(maps.Keys(servable), netip.Addr.Compare) {
		byLAN[servable[addr]] = append(byLAN[servable[addr]], addr)
	}
	for name, addresses := range byLAN {
		if p.lans[name] != nil {
			continue
		}
		lan := &poolLAN{election: announce.Election{Self: p.Node.Self.ID}}
		var err error
		if lan.LAN, err = p.Networks.Open(name, func(event announce.Event) { p.hear(lan, event) }); err == nil {
			p.lans[name] = lan
		} else {
			trouble = finding.New(finding.HostUnsupported, "this node cannot answer for %s, which is an address of load-balancer-pool", addresses[0]).With("cause", "%v", err).
				WithFix("give the pool addresses of an Ethernet or Wi-Fi LAN").AsWarning()
		}
	}
	for name, lan := range p.lans {
		stranger, err := p.stepLAN(lan, byLAN[name])
		// An interface that has been made anew needs new sockets.
		if trouble = cmp.Or(trouble, stranger); len(byLAN[name]) == 0 || err != nil {
			lan.Close()
			delete(p.lans, name)
		}
	}
	p.Env.Board.Set(poolSlot, trouble)
}

func (p *Pool) stepLAN(lan *poolLAN, addresses []netip.Addr) (stranger, err error) {
	lan.mu.Lock()
	before := lan.election.Held()
	actions := lan.election.Step(time.Now(), addresses)
	held, strangers := lan.election.Held(), lan.election.Strangers(time.Now())
	lan.mu.Unlock()
	if lan.Listen(held); actions.Beat {
		err = lan.Beat(p.Node.Self.ID, held)
	}
	for _, addr := range actions.Ask {
		err = errors.Join(err, lan.Ask(addr))
	}
	for _, addr := range actions.Announce {
		if err = errors.Join(err, lan.Announce(addr)); !slices.Contains(before, addr) {
			p.Env.Log.Info("answering for the load balancer's address " + addr.String())
		}
	}
	for _, addr := range addresses {
		if mac := strangers[addr]; mac != "" && stranger == nil {
			stranger = finding.New(finding.AddressTaken, "another machine answers for %s, which is a load balancer's address", addr).With("MAC", "%s", mac)
		}
	}
	return stranger, err
}

// WhoHas asks the LAN, for a server that is about to give the address out.
func (p *Pool) WhoHas(ctx context.Context, addr netip.Addr) (owner protocol.AddressOwner, _ error) {
	placed, own := p.Networks.Place([]netip.Addr{addr})
	if placed[addr] == "" || own[addr] != "" {
		return protocol.AddressOwner{OnLAN: placed[addr] != "", MAC: own[addr]}, nil
	}
	var mu sync.Mutex
	// A node may still answer for an address that a Service has just given up.
	answered, nodes := map[string]bool{}, map[string]bool{}
	lan, err := p.Networks.Open(placed[addr], func(event announce.Event) {
		mu.Lock()
		defer mu.Unlock()
		if event.Heartbeat != nil {
			_, nodes[event.MAC] = p.View.Get().Peer(event.Heartbeat.Member)
		} else if event.Address == addr && event.Answer == nil {
			answered[event.MAC] = true
		}
	})
	if err != nil {
		return owner, err
	}
	for i := 0; i < 4 && err == nil; i++ {
		if err = lan.Ask(addr); !latest.Sleep(ctx, announce.Beat/2) {
			err = ctx.Err()
		}
	}
	lan.Close()
	for mac := range answered {
		if !nodes[mac] {
			owner.MAC = mac
		}
	}
	owner.OnLAN = true
	return owner, err
}
