package servicelb

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"muster/contract"
	"muster/upstream/internal/node/mirror"
)

// pooled is a Service with addresses of its own. kube-proxy carries its traffic, and the supervisor draws that to this node.
type pooled struct {
	service   string
	addresses []netip.Addr
	local     bool
}

func pooledOf(service *corev1.Service) pooled {
	p := pooled{service: service.Namespace + "/" + service.Name, local: service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal}
	if condition := meta.FindStatusCondition(service.Status.Conditions, heldCondition); condition != nil && condition.Reason == contract.PoolReason {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			if address, err := netip.ParseAddr(ingress.IP); err == nil {
				p.addresses = append(p.addresses, address)
			}
		}
	}
	return p
}

// servable leaves out the addresses of Services that keep their traffic on a node, and have no ready pod on this one.
func servable(pool []pooled, endpoints []slice) (addresses []netip.Addr) {
	for _, p := range pool {
		if !p.local || slices.ContainsFunc(endpoints, func(s slice) bool {
			return s.service == p.service && slices.ContainsFunc(s.endpoints, func(e endpoint) bool { return e.local && e.ready })
		}) {
			addresses = append(addresses, p.addresses...)
		}
	}
	return slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare))
}

func (c *controller) offer(pool []pooled, endpoints []slice) error {
	if len(pool) > 0 {
		if c.excluded == nil {
			source := mirror.Source{Client: c.client.CoreV1().RESTClient(), Resource: "nodes", Fields: "metadata.name=" + c.config.Node}
			c.excluded = mirror.Start(source, func(node *corev1.Node) bool {
				_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
				return excluded
			}, c.changed.Raise)
		}
		excluded, complete := c.excluded.List()
		if !complete {
			return nil
		}
		if slices.Contains(excluded, true) {
			pool = nil
		}
	}
	text, err := json.Marshal(contract.PoolAddresses{Addresses: servable(pool, endpoints)})
	if err != nil || bytes.Equal(text, c.offered) {
		return err
	}
	if err = renameio.WriteFile(c.config.PoolFile, text, 0o600); err == nil {
		c.offered = text
	}
	return err
}
