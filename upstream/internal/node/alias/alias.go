// Package alias has kube-proxy send a Service's connections for another node's host-network pods over the mesh. Their
// own address may be private, or that of a machine at this site too. So kube-proxy is shown the node's alias in its place.
package alias

import (
	"encoding/json"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"muster/contract"
)

// planPatience is how long a slice waits for its nodes to appear in the plan, which comes by another way.
const planPatience = 2 * time.Second

// Aliases follows the mesh's plan.
type Aliases struct {
	file string

	mu   sync.Mutex
	read os.FileInfo
	plan contract.MeshPlan
	// passed names the nodes for which an endpoint has gone through with no alias.
	passed map[string]bool
}

// Follow takes a file that is missing for a node that runs no mesh.
func Follow(planFile string) *Aliases { return &Aliases{file: planFile, passed: map[string]bool{}} }

func (a *Aliases) current() contract.MeshPlan {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now, err := os.Stat(a.file); err != nil {
		a.read, a.plan = nil, contract.MeshPlan{}
	} else if a.read == nil || !os.SameFile(now, a.read) || !now.ModTime().Equal(a.read.ModTime()) {
		var plan contract.MeshPlan
		if text, err := os.ReadFile(a.file); err == nil && json.Unmarshal(text, &plan) == nil {
			a.read, a.plan = now, plan
		}
	}
	return a.plan
}

// Nodes are the others that the mesh leads to.
func (a *Aliases) Nodes() []contract.MeshPeer { return a.current().Peers }

func (a *Aliases) aliased(name string) (contract.MeshPeer, bool) {
	peers := a.Nodes()
	if i := slices.IndexFunc(peers, func(peer contract.MeshPeer) bool { return peer.Name == name && !peer.Plain.IsValid() }); i >= 0 {
		return peers[i], true
	}
	return contract.MeshPeer{}, false
}

// node waits only once for a name, which may be that of a node that runs no Muster.
func (a *Aliases) node(name string, end time.Time) contract.MeshPeer {
	for ; ; time.Sleep(planPatience / 20) {
		if peer, found := a.aliased(name); found {
			return peer
		}
		a.mu.Lock()
		passed := a.passed[name] || time.Now().After(end) || slices.ContainsFunc(a.plan.Peers, func(peer contract.MeshPeer) bool { return peer.Name == name })
		if passed {
			a.passed[name] = true
		}
		a.mu.Unlock()
		if passed {
			return contract.MeshPeer{}
		}
	}
}

// AwaitStale returns the name of a node that has got an alias since one of its endpoints went through. Only a new start has kube-proxy read that again.
func (a *Aliases) AwaitStale() string {
	const interval = 10 * time.Second
	for {
		time.Sleep(interval)
		a.mu.Lock()
		names := slices.Collect(maps.Keys(a.passed))
		a.mu.Unlock()
		for _, name := range names {
			if _, found := a.aliased(name); found {
				return name
			}
		}
	}
}

func (a *Aliases) rewrite(slice *discoveryv1.EndpointSlice) {
	plan, end := a.current(), time.Now().Add(planPatience)
	for _, endpoint := range slice.Endpoints {
		if len(plan.Inside) == 0 || endpoint.NodeName == nil || *endpoint.NodeName == plan.Self.Name {
			continue
		}
		for i, text := range endpoint.Addresses {
			address, err := netip.ParseAddr(text)
			if err != nil || slices.ContainsFunc(plan.Inside, func(inside netip.Prefix) bool { return inside.Contains(address) }) {
				continue
			}
			// A pod's status may lag behind a change of its node's address.
			node := a.node(*endpoint.NodeName, end)
			if alias, has := node.Alias(address); has && (slices.Contains(node.Addresses, address) || endpoint.TargetRef != nil && endpoint.TargetRef.Kind == "Pod") {
				endpoint.Addresses[i] = alias.String()
			}
		}
	}
}
