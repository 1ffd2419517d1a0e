// Package servicelb makes Services of type LoadBalancer answer on this node's
// addresses. kube-proxy is kept out of it, since it would capture an address's
// port on every node, whoever listens there.
package servicelb

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"muster/contract"
	"muster/upstream/internal/node/mirror"
	"muster/upstream/internal/node/nft"
)

const (
	// checkInterval paces the look at the host's listeners, for which there is no event.
	checkInterval = 2 * time.Second
	shortestRest  = 50 * time.Millisecond
	// retellAfter is how long a report can stay missing from a Node that was edited or made again.
	retellAfter    = time.Minute
	requestTimeout = 15 * time.Second
)

// balanced is what matters of a Service.
type balanced struct {
	frontends    []frontend
	restrictions []restriction
	pooled       pooled
}

func balancedOf(service *corev1.Service) balanced {
	return balanced{frontendsOf(service), restrictionsOf(service), pooledOf(service)}
}

type controller struct {
	config  contract.ServiceLBConfig
	client  kubernetes.Interface
	changed mirror.Signal

	services *mirror.Mirror[balanced]
	// slices are watched only while there is a Service to answer for.
	slices *mirror.Mirror[slice]
	// excluded is watched only once a Service has an address of the pool.
	excluded  *mirror.Mirror[bool]
	offered   []byte
	listeners listeners
	published published
	table     nft.Keeper
	// settled are the routes with which the kernel's flows agree.
	settled   []route
	unsettled bool

	report   atomic.Pointer[string]
	reported mirror.Signal
}

// Start follows the cluster's Services for as long as the process lives. The
// rules stay when it ends, so a restart loses no connection. The channel closes
// once a server has said which node ports are restricted, and they have been guarded.
func Start(config contract.ServiceLBConfig) (guarded <-chan struct{}, err error) {
	client, err := mirror.Connect(config.Kubeconfig)
	if err != nil {
		return nil, err
	}
	c := &controller{
		config: config, client: client, changed: mirror.NewSignal(), reported: mirror.NewSignal(),
		listeners: listeners{}, table: nft.Keeper{Refusal: config.Refusal},
	}
	services := mirror.Source{Client: client.CoreV1().RESTClient(), Resource: "services", Fields: "spec.type=LoadBalancer"}
	forGuard := mirror.NewSignal()
	c.services = mirror.Start(services, balancedOf, func() {
		forGuard.Raise()
		c.changed.Raise()
	})
	go c.loop()
	go c.keepReporting()
	return guardNodePorts(c.services, forGuard, config.NodePortRefusal), nil
}

func (c *controller) loop() {
	for {
		err := c.step()
		if err != nil {
			klog.ErrorS(err, "The load balancers are not as their Services stand")
		}
		time.Sleep(shortestRest)
		var check <-chan time.Time
		if err != nil || c.slices != nil {
			check = time.After(checkInterval)
		}
		select {
		case <-c.changed:
		case <-check:
		}
	}
}

func (c *controller) step() error {
	services, complete := c.services.List()
	if !complete {
		return nil
	}
	var frontends []frontend
	var pool []pooled
	for _, service := range services {
		if frontends = append(frontends, service.frontends...); len(service.pooled.addresses) > 0 {
			pool = append(pool, service.pooled)
		}
	}
	endpoints, complete := c.endpoints(len(frontends) > 0 || slices.ContainsFunc(pool, func(p pooled) bool { return p.local }))
	if !complete {
		return nil
	}
	if err := c.offer(pool, endpoints); err != nil {
		return err
	}
	var ports []hostPort
	if len(frontends) > 0 {
		var err error
		if ports, err = listening("/proc", c.config.Addresses); err != nil {
			return err
		}
		c.published = c.published.reread(c.config.Notes, c.config.Addresses)
		for _, ofPod := range c.published {
			ports = append(ports, ofPod...)
		}
	}
	routes, told := plan(frontends, endpoints, c.listeners.busy(ports, time.Now()))
	changed, err := c.table.Apply(table(c.config.Addresses, routes))
	if err != nil {
		return err
	}
	c.tell(told)
	if matches, possible := misdirected(c.config.Addresses, c.settled, routes); possible && (changed || c.unsettled) {
		err = nft.ForgetFlows(matches)
	}
	if c.unsettled = err != nil; err == nil {
		c.settled = routes
	}
	return err
}

func (c *controller) endpoints(needed bool) (endpoints []slice, complete bool) {
	if !needed {
		if c.slices != nil {
			c.slices.Stop()
			c.slices = nil
		}
		return nil, true
	}
	if c.slices == nil {
		source := mirror.Source{Client: c.client.DiscoveryV1().RESTClient(), Resource: "endpointslices", Labels: "!" + corev1.IsHeadlessService}
		c.slices = mirror.Start(source, func(object *discoveryv1.EndpointSlice) slice { return sliceOf(object, c.config.Node) }, c.changed.Raise)
	}
	return c.slices.List()
}

func (c *controller) tell(told contract.ServiceLBReport) {
	text := ""
	if len(told.Open)+len(told.Busy) > 0 {
		data, _ := json.Marshal(told) // strings and a number
		text = string(data)
	}
	if last := c.report.Swap(&text); last == nil || *last != text {
		c.reported.Raise()
	}
}

// keepReporting has its own loop, so that a slow server never holds up the rules.
func (c *controller) keepReporting() {
	var again <-chan time.Time
	for {
		select {
		case <-c.reported:
		case <-again:
		}
		text := *c.report.Load()
		again = nil
		if err := c.annotate(text); err != nil {
			klog.ErrorS(err, "The servers have not been told which ports this node answers on")
			again = time.After(checkInterval)
		} else if text != "" {
			again = time.After(retellAfter)
		}
	}
}

func (c *controller) annotate(text string) error {
	// The kubelet's kubeconfig is written while this process starts.
	client, err := mirror.Connect(c.config.NodeKubeconfig)
	if err != nil {
		return err
	}
	var value any
	if text != "" {
		value = text
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]any{contract.ServiceLBAnnotation: value}}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	_, err = client.CoreV1().Nodes().Patch(ctx, c.config.Node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
