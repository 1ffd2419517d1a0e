package join

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/wire"
)

const (
	firstRetry = 50 * time.Millisecond
	// longestRetry is short because a node is expected back within seconds of its server.
	longestRetry = time.Second
	// verdictRetry paces a node that a server has turned away for good.
	verdictRetry = 5 * time.Second
)

// View is the cluster as a node knows it.
type View struct {
	Cluster roster.Cluster
	// Peers are the active members, this node included, by name.
	Peers []roster.Peer
}

// Peer returns the member with the ID.
func (v View) Peer(id string) (roster.Peer, bool) {
	i := slices.IndexFunc(v.Peers, func(peer roster.Peer) bool { return peer.ID == id })
	if i < 0 {
		return roster.Peer{}, false
	}
	return v.Peers[i], true
}

// Endpoints returns the seeds, then every server's addresses.
func (v View) Endpoints(seeds []address.Endpoint) []address.Endpoint {
	var known []address.Endpoint
	for _, peer := range v.Peers {
		known = append(known, peer.Endpoints()...)
	}
	return address.Distinct(seeds, known)
}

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
	// Own is how a server reaches itself. It is zero on an agent.
	Own address.Endpoint
	// Requests is what servers may ask of this node.
	Requests wire.Router

	// View starts as the caller sets it, from disk.
	View latest.Value[View]
	// Links and Routes have this node's preferred server first.
	Links  latest.Value[[]Link]
	Routes latest.Value[[]link.Route]
	// Trouble is why the node has no link. It is nil while it has one, or has only just lost it.
	Trouble latest.Value[error]

	mu       sync.Mutex
	claimed  map[string]chan struct{} // by server ID; closed when the claim ends
	links    map[string]Link
	failures map[address.Endpoint]error
}

func (k *Keeper) endpoints() []address.Endpoint {
	view := k.View.Get()
	if k.Own == (address.Endpoint{}) {
		return view.Endpoints(k.Seeds)
	}
	self := k.Client.Key.PublicDER().MemberID()
	view.Peers = slices.DeleteFunc(slices.Clone(view.Peers), func(peer roster.Peer) bool { return peer.ID == self })
	return view.Endpoints(append([]address.Endpoint{k.Own}, k.Seeds...))
}

func (k *Keeper) clientFor(endpoint address.Endpoint) Client {
	client := k.Client
	if endpoint == k.Own {
		client.Dialer.Proxy = nil
	}
	return client
}

// Dial connects to an endpoint in the way that its link does.
func (k *Keeper) Dial(ctx context.Context, endpoint address.Endpoint) (*net.TCPConn, error) {
	return k.clientFor(endpoint).Dialer.Dial(ctx, endpoint)
}

// Run returns when ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	k.claimed, k.links, k.failures = map[string]chan struct{}{}, map[string]Link{}, map[address.Endpoint]error{}
	var workers sync.WaitGroup
	defer workers.Wait()
	running := map[address.Endpoint]bool{}
	retired := make(chan address.Endpoint)
	for {
		changed := k.View.Changed()
		for _, endpoint := range k.endpoints() {
			if !running[endpoint] {
				running[endpoint] = true
				workers.Go(func() {
					k.keep(ctx, endpoint)
					select {
					case retired <- endpoint:
					case <-ctx.Done():
					}
				})
			}
		}
		select {
		case <-changed:
		case endpoint := <-retired:
			delete(running, endpoint)
		case <-ctx.Done():
			return
		}
	}
}

// keep attaches through one endpoint for as long as that is wanted.
func (k *Keeper) keep(ctx context.Context, endpoint address.Endpoint) {
	defer k.setFailure(endpoint, nil)
	retry := firstRetry
	for slices.Contains(k.endpoints(), endpoint) {
		linksChanged, viewChanged := k.Links.Changed(), k.View.Changed()
		if k.complete() {
			if !latest.Sleep(ctx, time.Hour, linksChanged, viewChanged) {
				return
			}
			continue
		}
		err := k.attach(ctx, endpoint)
		if err == nil {
			retry = firstRetry
		}
		// One failure to reach a server is not yet news; a server's own word is.
		if ctx.Err() == nil && (err == nil || retry > firstRetry || distance(err) == len(byDistance)) {
			k.setFailure(endpoint, err)
		}
		pause := retry
		if finding.Is(err, finding.NodeRemoved, finding.NodeUnknown) {
			pause = verdictRetry
		}
		if !latest.Sleep(ctx, pause) {
			return
		}
		if err != nil {
			retry = min(2*retry, longestRetry)
		}
	}
}

// complete reports whether every known server has a link.
func (k *Keeper) complete() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.links) > 0 && !slices.ContainsFunc(k.View.Get().Peers, func(peer roster.Peer) bool {
		_, linked := k.links[peer.ID]
		return peer.Role == roster.Server && !linked
	})
}

// attach returns nil after a session has run its course, whether this endpoint's or, to the same server, another's.
func (k *Keeper) attach(ctx context.Context, endpoint address.Endpoint) error {
	talk, err := k.clientFor(endpoint).greet(ctx, endpoint, &k.Trust)
	if err != nil {
		return err
	}
	defer talk.close()
	serverID := talk.server.ServerID
	release, other := k.claim(serverID)
	if other != nil {
		talk.close()
		latest.Sleep(ctx, verdictRetry, other)
		return nil
	}
	defer release()
	if err := talk.ask(ctx, typeAttach, attachRequest{k.Instance, k.Machine}, nil); err != nil {
		return err
	}
	_ = talk.SetDeadline(time.Time{})
	session, err := link.NodeSession(talk.server)
	if err != nil {
		return err
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	// Closing TCP first spares a goodbye to a server that may be dead.
	defer talk.server.NetConn().Close()
	serving.Go(func() { k.Requests.Serve(ctx, session) })
	k.follow(ctx, Link{ServerID: serverID, Endpoint: endpoint, Session: session})
	return nil
}

func (k *Keeper) claim(serverID string) (release func(), other <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if other := k.claimed[serverID]; other != nil {
		return nil, other
	}
	ended := make(chan struct{})
	k.claimed[serverID] = ended
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.claimed, serverID)
		delete(k.links, serverID)
		close(ended)
		k.publish()
	}, nil
}

// follow applies a server's updates until its session ends.
func (k *Keeper) follow(ctx context.Context, current Link) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := current.Session.Stream(ctx, typeWatch, nil, nil)
	if err != nil {
		return
	}
	var cluster roster.Cluster
	peers := map[string]roster.Peer{}
	for {
		var next update
		if stream.Expect(typeUpdate, &next) != nil {
			return
		}
		cluster = *cmp.Or(next.Cluster, &cluster)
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
	clear(k.failures)
	// A server that lags must not turn the view back.
	if !slices.ContainsFunc(slices.Collect(maps.Values(k.links)), func(other Link) bool { return other.revision > current.revision }) {
		k.View.Set(view)
	}
	k.publish()
}

func (k *Keeper) setFailure(endpoint address.Endpoint, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failures[endpoint] = err; err == nil {
		delete(k.failures, endpoint)
	}
	k.publishTrouble()
}

// publish is called with the lock held.
func (k *Keeper) publish() {
	self := k.Client.Key.PublicDER().MemberID()
	links := slices.SortedFunc(maps.Values(k.links), func(a, b Link) int {
		return slices.Compare(affinity(self, a.ServerID), affinity(self, b.ServerID))
	})
	var routes []link.Route
	for _, current := range links {
		if current.api != nil {
			routes = append(routes, link.Route{Endpoint: current.Endpoint, Alive: current.api})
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

func (k *Keeper) publishTrouble() {
	var errs []error
	for _, endpoint := range k.endpoints() {
		if err := k.failures[endpoint]; err != nil && len(k.links) == 0 {
			errs = append(errs, err)
		}
	}
	if len(errs) == 0 {
		k.Trouble.Set(nil)
		return
	}
	trouble := mostTelling(errs)
	if f, ok := errors.AsType[*finding.Finding](trouble); ok && distance(trouble) < len(byDistance) {
		trouble = f.With("servers", "no server answers at any known address")
	}
	k.Trouble.Set(trouble)
}
