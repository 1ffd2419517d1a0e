package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/contract"
	"muster/internal/clock"
	"muster/internal/latest"
	"muster/internal/roster"
)

const (
	// balancerManager owns only what the load balancer writes, so applying nothing withdraws just that.
	balancerManager = "muster-servicelb"
	// warnAgainAfter is within the hour for which Kubernetes keeps an Event.
	warnAgainAfter = 30 * time.Minute
)

// LoadBalancers shares out the pool's addresses, or the nodes' ports, among Services of type LoadBalancer,
// and writes their status and Events. The nodes carry the traffic.
type LoadBalancers struct {
	Client *Client
	// Services and Nodes are nil while they are not known.
	Services latest.Value[map[string]service]
	Nodes    latest.Value[map[string]balancingNode]

	// Probe has a node ask the address's LAN who has it.
	Probe func(context.Context, netip.Addr) error

	warned map[warning]time.Time
	// probed has the addresses that were lately found unfit.
	probed map[netip.Addr]probed
}

type probed struct {
	at      time.Time
	refusal error
}

// prober asks the LAN about an address once a round, and after a refusal once a minute.
func (l *LoadBalancers) prober(ctx context.Context) func(netip.Addr) error {
	if l.probed == nil {
		l.probed = map[netip.Addr]probed{}
	}
	maps.DeleteFunc(l.probed, func(_ netip.Addr, last probed) bool {
		return last.refusal == nil || time.Since(last.at) > 50*time.Second
	})
	return func(addr netip.Addr) error {
		if _, known := l.probed[addr]; !known {
			l.probed[addr] = probed{time.Now(), l.Probe(ctx, addr)}
		}
		return l.probed[addr].refusal
	}
}

type warning struct{ uid, reason, message string }

// WatchServices returns when its watch ends.
func (l *LoadBalancers) WatchServices(ctx context.Context) error {
	return follow(ctx, l.Client, "/api/v1/services", &l.Services)
}

// WatchNodes first waits until a Service needs them. It returns when its watch ends.
func (l *LoadBalancers) WatchNodes(ctx context.Context) error {
	if !anyWantsBalancer(l.Services.Get()) {
		l.Nodes.Set(nil)
	}
	if _, err := l.Services.Await(ctx, anyWantsBalancer); err != nil {
		return err
	}
	return follow(ctx, l.Client, nodesPath, &l.Nodes)
}

func anyWantsBalancer(services map[string]service) bool {
	for _, s := range services {
		if s.wantsBalancer() {
			return true
		}
	}
	return false
}

// Sync writes what has changed. With the load balancer off, it only withdraws what Muster once wrote.
func (l *LoadBalancers) Sync(ctx context.Context, members *roster.State) (err error) {
	services, nodes := l.Services.Get(), l.Nodes.Get()
	var decided map[string]balancing
	if members.Cluster.Settings.Runs(roster.ServiceLB) {
		decided = balance(services, members, nodes, l.prober(ctx))
	}
	if len(decided) > 0 && nodes == nil {
		return nil
	}
	warned := map[warning]time.Time{}
	for key, s := range services {
		b, balanced := decided[key]
		if !balanced && s.condition() != nil {
			err = errors.Join(err, l.writeStatus(ctx, s, object{}))
		} else if status := b.status(s, clock.Now()); balanced && status != nil {
			err = errors.Join(err, l.writeStatus(ctx, s, status))
		}
		for reason, message := range b.warnings {
			w := warning{s.Metadata.UID, reason, message}
			if time.Since(l.warned[w]) < warnAgainAfter {
				warned[w] = l.warned[w]
			} else if warnErr := l.warn(ctx, s, w); warnErr != nil {
				err = errors.Join(err, warnErr)
			} else {
				warned[w] = time.Now()
			}
		}
	}
	l.warned = warned
	return err
}

// status is nil if the Service has it already.
func (b balancing) status(s service, now time.Time) object {
	condition := metav1.Condition{Type: heldCondition, Status: metav1.ConditionTrue, Reason: "AllPorts", Message: strings.Join(b.held, " "), LastTransitionTime: metav1.NewTime(now)}
	if b.warnings[portConflict] != "" {
		condition.Status, condition.Reason = metav1.ConditionFalse, portConflict
	}
	if b.pooled {
		condition.Reason = contract.PoolReason
		if len(b.warnings) > 0 {
			condition.Status = metav1.ConditionFalse
		}
	}
	if old := s.condition(); old != nil && old.Status == condition.Status {
		if old.Message == condition.Message && old.Reason == condition.Reason && slices.Equal(s.Status.LoadBalancer.Ingress, b.ingress) {
			return nil
		}
		condition.LastTransitionTime = old.LastTransitionTime
	}
	return object{"conditions": []metav1.Condition{condition}, "loadBalancer": object{"ingress": append([]ingress{}, b.ingress...)}}
}

func (l *LoadBalancers) writeStatus(ctx context.Context, s service, status object) error {
	body, err := json.Marshal(object{
		"apiVersion": "v1", "kind": "Service", "status": status,
		"metadata": object{"namespace": s.Metadata.Namespace, "name": s.Metadata.Name, "resourceVersion": s.Metadata.ResourceVersion},
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	services := l.Client.metadata.Resource(schema.GroupVersionResource{Version: "v1", Resource: "services"}).Namespace(s.Metadata.Namespace)
	_, err = services.Patch(ctx, s.Metadata.Name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: balancerManager, Force: new(true)}, "status")
	// If the Service has changed meanwhile, the watch is about to say so.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("write the status of Service %s: %w", s.key(), err)
	}
	return nil
}

func (l *LoadBalancers) warn(ctx context.Context, s service, w warning) error {
	about := Reference{APIVersion: "v1", Kind: "Service", Namespace: s.Metadata.Namespace, Name: s.Metadata.Name, UID: w.uid}
	err := l.Client.Record(ctx, Event{About: about, Type: Warning, Reason: w.reason, Message: w.message, Component: balancerManager})
	// A namespace that is being deleted takes no Events.
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
