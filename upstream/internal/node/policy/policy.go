// Package policy enforces NetworkPolicy for the pods of one node, in plain nftables rules.
package policy

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"

	"muster/contract"
	"muster/upstream/internal/node/mirror"
	"muster/upstream/internal/node/nft"
)

const (
	// repairInterval bounds how long damage from outside, such as a deleted table, lasts.
	repairInterval = 2 * time.Second
	// shortestRest is between two rounds, unless a new pod is waiting.
	shortestRest = 50 * time.Millisecond
	// rememberedPods is several times what a node runs at once.
	rememberedPods = 1024
)

type controller struct {
	config contract.PolicyConfig
	// meshed returns the nodes whose host-network pods are reached at an alias.
	meshed  func() []contract.MeshPeer
	client  kubernetes.Interface
	changed mirror.Signal
	urgent  mirror.Signal
	// stale is set when the mirrors differ from the world.
	stale atomic.Bool
	// admitted holds the UIDs of pods that have had a sandbox here.
	admitted *lru.Cache

	mu       sync.Mutex
	arrivals []sandbox
	next     *round

	// The rest is the loop's alone.
	policies  *mirror.Mirror[policy]
	peers     *peers
	world     *world // nil until it is known
	sandboxes sandboxes
	tables    nft.Keeper
}

// round is one pass of the loop. Its fields hold once done is closed.
type round struct {
	done       chan struct{}
	world      *world
	judgements []judgement
	err        error
}

// peers are watched only while there is a policy.
type peers struct {
	pods       *mirror.Mirror[pod]
	namespaces *mirror.Mirror[namespace]
	servers    *mirror.Mirror[[]netip.AddrPort]
}

// Start enforces the cluster's policies for as long as the process lives. The
// rules stay when it ends, so a restart opens nothing.
func Start(config contract.PolicyConfig, meshed func() []contract.MeshPeer) error {
	client, err := mirror.Connect(config.Kubeconfig)
	if err != nil {
		return err
	}
	c := &controller{
		config: config, meshed: meshed, client: client, changed: mirror.NewSignal(), urgent: mirror.NewSignal(), admitted: lru.New(rememberedPods),
		next: &round{done: make(chan struct{})}, world: recall(config), sandboxes: sandboxes{notes: config.Notes, byLink: map[string]sandbox{}},
		tables: nft.Keeper{Refusal: config.Refusal},
	}
	running, err := c.sandboxes.refresh()
	if err != nil {
		return err
	}
	for _, s := range running {
		c.admitted.Add(s.uid, nil)
	}
	c.policies = mirror.Start(mirror.Source{Client: client.NetworkingV1().RESTClient(), Resource: "networkpolicies"}, policyOf, c.notice)
	go c.loop()
	return c.serve()
}

func (c *controller) notice() {
	c.stale.Store(true)
	c.changed.Raise()
}

// announce adds a sandbox, and returns the first round that will have seen it.
func (c *controller) announce(s sandbox) *round {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrivals = append(c.arrivals, s)
	c.urgent.Raise()
	return c.next
}

func (c *controller) loop() {
	for {
		began := time.Now()
		c.mu.Lock()
		current := c.next
		for _, s := range c.arrivals {
			c.sandboxes.byLink[s.link] = s
		}
		c.arrivals, c.next = nil, &round{done: make(chan struct{})}
		c.mu.Unlock()

		if c.stale.Swap(false) {
			c.observe()
		}
		current.world = c.world
		if current.judgements, current.err = c.enforce(); current.err != nil {
			klog.ErrorS(current.err, "The NetworkPolicies are not in force as they stand")
		}
		close(current.done)

		// Resting as long as it has worked keeps a busy cluster from taking a whole core.
		select {
		case <-c.urgent:
			continue
		case <-time.After(max(shortestRest, time.Since(began))):
		}
		var repair <-chan time.Time
		if current.err != nil || len(current.judgements) > 0 {
			repair = time.After(repairInterval)
		}
		select {
		case <-c.urgent:
		case <-c.changed:
		case <-repair:
		}
	}
}

// observe replaces the world, once every mirror is complete.
func (c *controller) observe() {
	policies, complete := c.policies.List()
	if !complete {
		return
	}
	seen := &world{Policies: policies}
	if len(policies) > 0 {
		if c.peers == nil {
			c.peers = c.watchPeers()
		}
		if !c.peers.fill(seen) {
			return
		}
	} else if c.peers != nil {
		c.peers.stop()
		c.peers = nil
	}
	c.world = seen
	if err := remember(c.config, *seen); err != nil {
		klog.ErrorS(err, "The policies cannot be saved for a start with no server")
	}
}

func (c *controller) enforce() ([]judgement, error) {
	running, err := c.sandboxes.refresh()
	if err != nil || c.world == nil {
		return nil, err
	}
	if len(c.world.Policies) == 0 {
		_, err := c.tables.Apply(noTables()...)
		return nil, err
	}
	judgements := compile(c.config, c.world, running, staticPods(c.config, running), c.meshed()...)
	_, err = c.tables.Apply(tables(c.config, judgements)...)
	return judgements, err
}

func (c *controller) watchPeers() *peers {
	core := c.client.CoreV1().RESTClient()
	servers := mirror.Source{Client: c.client.DiscoveryV1().RESTClient(), Resource: "endpointslices", Fields: "metadata.namespace=default,metadata.name=kubernetes"}
	return &peers{
		pods:       mirror.Start(mirror.Source{Client: core, Resource: "pods", Fields: "spec.hostNetwork=false"}, podOf, c.notice),
		namespaces: mirror.Start(mirror.Source{Client: core, Resource: "namespaces"}, namespaceOf, c.notice),
		servers:    mirror.Start(servers, serversOf, c.notice),
	}
}

func (p *peers) fill(w *world) (complete bool) {
	pods, allPods := p.pods.List()
	namespaces, allNamespaces := p.namespaces.List()
	servers, allServers := p.servers.List()
	w.Pods, w.Namespaces, w.Servers = pods, namespaces, slices.Concat(servers...)
	return allPods && allNamespaces && allServers
}

func (p *peers) stop() {
	p.pods.Stop()
	p.namespaces.Stop()
	p.servers.Stop()
}
