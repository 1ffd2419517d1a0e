package join

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Link is a session with one server.
type Link struct {
	ServerID string
	Endpoint address.Endpoint
	Session  *link.Session
	// revision is that of the last update, and api is nil while the server's API is not ready.
	revision int64
	api      context.Context
	endAPI   context.CancelFunc
}

// APIReady reports whether the server's API is fit for use.
func (l Link) APIReady() bool { return l.api != nil }

func (l *Link) setAPIReady(session context.Context, ready bool) {
	switch {
	case ready && l.api == nil:
		l.api, l.endAPI = context.WithCancel(session)
	case !ready && l.api != nil:
		l.endAPI()
		l.api = nil
	}
}

// Keeper keeps a node attached to every server. It knows them from membership,
// never from recent health, and always keeps trying the addresses that the user gave.
type Keeper struct {
	Client   Client
	Trust    Trust
	Instance string
	Machine  roster.Machine
	Seeds    []address.Endpoint
	// Requests is what servers may ask of this node.
	Requests wire.Router

	// Claim, if set, returns what to show to a restored cluster.
	Claim func() *Claim

	// Own is how a server reaches itself. It sets this once it can answer.
	Own latest.Value[address.Endpoint]
	// Hints are further addresses to try, as from discovery.
	Hints latest.Value[[]address.Endpoint]
	// View starts as the caller sets it, from disk.
	View latest.Value[View]
	// Links and Routes have this node's preferred server first.
	Links  latest.Value[[]Link]
	Routes latest.Value[[]link.Route]
	// Trouble is why the node has no link, or else that it has been removed. It is
	// nil while the node has a link, or has only just lost it.
	Trouble latest.Value[error]
	// Missing says, by ID, why a server has no link while another has.
	Missing latest.Value[map[string]error]

	// Diverged is set whenever a server of another generation is met.
	Diverged latest.Value[struct{}]

	identify sync.Once
	id       string

	mu       sync.Mutex
	links    map[string]Link
	failures map[address.Endpoint]error
	removed  error
	// failingSince is when the first endpoint failed, while there is no link.
	failingSince time.Time
	// newest is the revision of View.
	newest int64
}

func (k *Keeper) self() string {
	k.identify.Do(func() { k.id = k.Client.Key.PublicDER().MemberID() })
	return k.id
}

// otherEndpoints returns the ways to every server but this node itself.
func (k *Keeper) otherEndpoints() (all, direct []address.Endpoint) {
	return k.View.Get().Endpoints(slices.Concat(k.Seeds, k.Hints.Get()), k.self())
}

func (k *Keeper) endpoints() (all, direct []address.Endpoint) {
	all, direct = k.otherEndpoints()
	if own := k.Own.Get(); own != (address.Endpoint{}) {
		return append(all, own), append(direct, own)
	}
	return all, direct
}

func (k *Keeper) clientFor(endpoint address.Endpoint) Client {
	client := k.Client
	if endpoint == k.Own.Get() {
		client.Dialer.Proxy = nil
	}
	return client
}

func (k *Keeper) greet(ctx context.Context, endpoint address.Endpoint) (*conversation, error) {
	greet := k.clientFor(endpoint).greet
	if len(k.Links.Get()) == 0 {
		greet = k.clientFor(endpoint).greetFitting
	}
	talk, err := greet(ctx, endpoint, &k.Trust)
	if err != nil {
		return nil, err
	}
	if err := k.checkGeneration(talk); err != nil {
		talk.close()
		return nil, err
	}
	return talk, nil
}

// Hint adds addresses to try.
func (k *Keeper) Hint(endpoints ...address.Endpoint) {
	k.Hints.Update(func(old []address.Endpoint) []address.Endpoint { return NewestFirst(endpoints, old) })
}

// NewestFirst merges two lists of addresses to try, within the most that a node collects over the years.
func NewestFirst(newer, older []address.Endpoint) []address.Endpoint {
	const most = 32
	all := address.Distinct(newer, older)
	return all[:min(len(all), most)]
}

// Reach returns nil if a server of this node's cluster, of any generation, answers at the endpoint.
func (k *Keeper) Reach(ctx context.Context, endpoint address.Endpoint) error {
	talk, err := k.Client.greet(ctx, endpoint, &k.Trust)
	talk.close()
	return err
}

// Dial connects to an endpoint in the way that its link does.
func (k *Keeper) Dial(ctx context.Context, endpoint address.Endpoint) (*net.TCPConn, error) {
	return k.clientFor(endpoint).Dialer.Dial(ctx, endpoint)
}

// Run returns when ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	k.links, k.failures = map[string]Link{}, map[address.Endpoint]error{}
	(&roamer{
		endpoints: k.endpoints, satisfied: k.complete, greet: k.greet, use: k.attach, report: k.setFailure, members: k.members,
		changes: func() []<-chan struct{} {
			return []<-chan struct{}{k.View.Changed(), k.Links.Changed(), k.Hints.Changed(), k.Own.Changed()}
		},
		wanted: func(talk *conversation) bool {
			if talk.server.ServerID == k.self() {
				return talk.server.Endpoint == k.Own.Get()
			}
			// With no link, the view may be too old to know the server.
			_, member := k.View.Get().Peer(talk.server.ServerID)
			return member || len(k.Links.Get()) == 0
		},
	}).run(ctx)
}

// members is 0 until a server has sent the list.
func (k *Keeper) members() int {
	if view := k.View.Get(); len(view.Servers("")) > 0 {
		return len(view.Peers)
	}
	return 0
}

// complete reports whether every known server has a link.
func (k *Keeper) complete() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.links) > 0 && !slices.ContainsFunc(k.View.Get().Servers(""), func(server roster.Peer) bool {
		_, linked := k.links[server.ID]
		return !linked
	})
}

func (k *Keeper) attach(ctx context.Context, talk *conversation) error {
	request := attachRequest{Instance: k.Instance, Machine: k.Machine}
	if k.Claim != nil && len(talk.hello.Generation.Ancestors) > 0 {
		request.Claim = k.Claim()
	}
	if err := talk.ask(ctx, typeAttach, request, nil); err != nil {
		return err
	}
	_ = talk.SetDeadline(time.Time{})
	session, err := link.NodeSession(talk.server)
	if err != nil {
		return err
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer session.Abort()
	serving.Go(func() { k.Requests.Serve(ctx, session) })
	serving.Go(func() {
		session.AbortWhenSilent(func() (bool, time.Duration) { return Urgency(len(k.Links.Get()), len(k.View.Get().Peers)) })
	})
	k.follow(ctx, Link{ServerID: talk.server.ServerID, Endpoint: talk.server.Endpoint, Session: session})

	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.links, talk.server.ServerID)
	k.publish()
	return nil
}

// Urgency says how quickly a node gives up on a silent server. That costs every open watch, which is worth it only if there
// is somewhere else to go. In a large cluster the pings are a load, and a busy server that all leave and rejoin only gets busier.
func Urgency(links, members int) (hurry bool, slack time.Duration) {
	return links > 1, roster.Pace(members)
}

// follow applies a server's updates until its session ends.
func (k *Keeper) follow(ctx context.Context, current Link) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	known, request := k.View.Get().Peers, watchRequest{Packed: true}
	if len(known) >= packFrom {
		request.Has = digestsOf(known)
	}
	stream, err := current.Session.Stream(ctx, typeWatch, request, nil)
	if err != nil {
		return
	}
	var cluster roster.Cluster
	peers := map[string]roster.Peer{}
	for {
		var next update
		if stream.Expect(typeUpdate, &next) != nil || next.unpack() != nil {
			return
		}
		cluster = *cmp.Or(next.Cluster, &cluster)
		for _, peer := range known {
			if next.Kept.holds(peer) {
				peers[peer.ID] = peer
			}
		}
		known = nil
		for _, peer := range next.Peers {
			peers[peer.ID] = peer
		}
		for _, id := range next.Gone {
			delete(peers, id)
		}
		current.setAPIReady(ctx, next.APIReady)
		current.revision = next.Revision
		k.setLink(current, View{cluster, slices.SortedFunc(maps.Values(peers), func(a, b roster.Peer) int { return cmp.Compare(a.Name, b.Name) })})
	}
}

func (k *Keeper) setLink(current Link, view View) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.links[current.ServerID] = current
	delete(k.failures, current.Endpoint)
	// A server that lags must not turn the view back.
	if current.revision >= k.newest {
		k.newest = current.revision
		k.View.Set(view)
		for id, other := range k.links {
			// A server that was removed while it was cut off does not know it, and must not be used.
			if _, member := view.Peer(id); !member {
				other.Session.Abort()
			}
		}
	} else if _, member := k.View.Get().Peer(current.ServerID); !member {
		current.Session.Abort()
		return
	}
	k.publish()
}

// publish is called with the lock held.
func (k *Keeper) publish() {
	self := k.self()
	links := slices.SortedFunc(maps.Values(k.links), func(a, b Link) int {
		return slices.Compare(affinity(self, a.ServerID), affinity(self, b.ServerID))
	})
	var routes []link.Route
	for _, current := range links {
		if current.APIReady() {
			routes = append(routes, link.Route{ServerID: current.ServerID, Endpoint: current.Endpoint, Alive: current.api})
		}
	}
	k.Links.Set(links)
	k.Routes.Set(routes)
	k.publishTrouble()
}

// affinity is the XOR of two IDs. Sorting by it puts a server's own API first,
// and spreads agents over the servers in an order that is stable for each.
func affinity(self, server string) []byte {
	distance := []byte(self)
	for i := range min(len(distance), len(server)) {
		distance[i] ^= server[i]
	}
	return distance
}

// Servers returns the sessions with servers, the preferred one first.
func (k *Keeper) Servers() []wire.Caller { return k.callers("") }

// OtherServers is Servers, less this node itself.
func (k *Keeper) OtherServers() []wire.Caller { return k.callers(k.self()) }

func (k *Keeper) callers(except string) (callers []wire.Caller) {
	for _, current := range k.Links.Get() {
		if current.ServerID != except {
			callers = append(callers, current.Session)
		}
	}
	return callers
}

// ServersByName is Servers, for a caller that reports on each.
func (k *Keeper) ServersByName() map[string]wire.Caller {
	callers := map[string]wire.Caller{}
	for _, current := range k.Links.Get() {
		server, _ := k.View.Get().Peer(current.ServerID)
		callers[cmp.Or(server.Name, current.ServerID)] = current.Session
	}
	return callers
}

// Balancer passes API connections to the servers whose API is ready.
func (k *Keeper) Balancer() link.Balancer { return link.Balancer{Dial: k.Dial, Routes: &k.Routes} }
