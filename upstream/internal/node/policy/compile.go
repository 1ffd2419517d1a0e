package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"muster/contract"
)

type direction int

const (
	ingress direction = iota
	egress
)

// judgement is what the policies come to for one of this node's pods.
type judgement struct {
	sandbox
	// unknown is set if policies may select the pod, but its labels are not known. It is then cut off.
	unknown bool
	// selectedBy holds, for each direction, the policies that isolate the pod.
	selectedBy [2][]*allowance
}

func (j judgement) isolated(d direction) bool { return j.unknown || len(j.selectedBy[d]) > 0 }

// allowance is what one policy lets through in one direction.
type allowance struct {
	policy  policy
	permits []permit
}

// permit lets new connections through. With no protocol it covers all, and with no ports all of the protocol's.
type permit struct {
	from, to addresses
	protocol corev1.Protocol
	ports    []portRange
}

type portRange struct{ first, last int32 }

// compiler resolves selectors against the pods of the whole cluster.
type compiler struct {
	config     contract.PolicyConfig
	servers    []netip.AddrPort
	namespaces map[string]labels.Set
	pods       map[string][]pod // by namespace
	meshed     []contract.MeshPeer
}

// compile judges each sandbox. Static pods that the world lacks are in extra.
func compile(config contract.PolicyConfig, w *world, sandboxes []sandbox, extra []pod, meshed ...contract.MeshPeer) []judgement {
	c := compiler{config, w.Servers, map[string]labels.Set{}, map[string][]pod{}, meshed}
	for _, n := range w.Namespaces {
		c.namespaces[n.Name] = n.Labels
	}
	// The sandboxes are the truth about this node's addresses. A pod's status lags behind.
	type identity struct{ namespace, uid string }
	known := map[identity]pod{}
	for _, p := range slices.Concat(extra, w.Pods) {
		known[identity{p.Namespace, p.UID}] = p
		if len(p.Addresses) > 0 && !slices.ContainsFunc(p.Addresses, config.IsOwn) {
			c.pods[p.Namespace] = append(c.pods[p.Namespace], p)
		}
	}
	judgements := make([]judgement, len(sandboxes))
	own := map[int]pod{}
	for i, s := range sandboxes {
		judgements[i].sandbox = s
		if p, ok := known[identity{s.namespace, s.uid}]; ok {
			p.Addresses = s.addresses
			own[i], c.pods[p.Namespace] = p, append(c.pods[p.Namespace], p)
		}
	}

	for _, p := range w.Policies {
		selector := selectorOf(&p.Spec.PodSelector, labels.Everything())
		var selected []int
		var subjects []pod
		for i, s := range sandboxes {
			switch subject, ok := own[i]; {
			case s.namespace != p.Namespace:
			case !ok:
				judgements[i].unknown = true
			case selector.Matches(subject.Labels):
				selected, subjects = append(selected, i), append(subjects, subject)
			}
		}
		for d, kind := range []networkingv1.PolicyType{ingress: networkingv1.PolicyTypeIngress, egress: networkingv1.PolicyTypeEgress} {
			if len(selected) > 0 && slices.Contains(p.Spec.PolicyTypes, kind) {
				allowed := &allowance{p, c.permits(p, direction(d), subjects)}
				for _, i := range selected {
					judgements[i].selectedBy[d] = append(judgements[i].selectedBy[d], allowed)
				}
			}
		}
	}
	return judgements
}

// selectorOf takes the stricter meaning, ifBroken, for a selector that cannot be read.
func selectorOf(selector *metav1.LabelSelector, ifBroken labels.Selector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return ifBroken
	}
	return parsed
}

func (c compiler) permits(p policy, d direction, subjects []pod) (permits []permit) {
	if d == ingress {
		for _, rule := range p.Spec.Ingress {
			from := c.resolve(p.Namespace, rule.From)
			permits = slices.Concat(permits, byNumber(rule.Ports, from, everywhere), byName(rule.Ports, from, subjects))
		}
		return permits
	}
	for _, rule := range p.Spec.Egress {
		to := c.withAliases(c.resolve(p.Namespace, rule.To))
		permits = slices.Concat(permits, byNumber(rule.Ports, everywhere, to), c.onTheNode(p.Namespace, rule, to))
		if slices.ContainsFunc(rule.Ports, isNamed) {
			permits = append(permits, byName(rule.Ports, everywhere, c.podsAt(to))...)
		}
	}
	return permits
}

// withAliases has a rule say the same of a node's alias and gateway as of its own address, for which a Service or a node port may have put those.
func (c compiler) withAliases(set addresses) addresses {
	judged := set
	for _, node := range c.meshed {
		for _, own := range node.Addresses {
			alias, has := node.Alias(own)
			// The gateway follows the alias.
			switch both := (span{alias, alias.Next()}); {
			case has && set.contains(own):
				judged = append(slices.Clip(judged), both)
			case has:
				judged = judged.without(both)
			}
		}
	}
	return judged.merged()
}

// resolve returns the addresses that the peers of a policy in the namespace stand for.
func (c compiler) resolve(namespace string, peers []networkingv1.NetworkPolicyPeer) (set addresses) {
	if len(peers) == 0 {
		return everywhere
	}
	for _, peer := range peers {
		if peer.IPBlock != nil {
			set = append(set, blockOf(peer.IPBlock)...)
			continue
		}
		inNamespace, hasLabels := c.selects(namespace, peer)
		for name, pods := range c.pods {
			if !inNamespace(name) {
				continue
			}
			for _, p := range pods {
				if hasLabels.Matches(p.Labels) {
					set = append(set, addressesOf(p.Addresses...)...)
				}
			}
		}
	}
	return set.merged()
}

func (c compiler) selects(namespace string, peer networkingv1.NetworkPolicyPeer) (inNamespace func(string) bool, pods labels.Selector) {
	if peer.NamespaceSelector == nil {
		return func(name string) bool { return name == namespace }, selectorOf(peer.PodSelector, labels.Nothing())
	}
	namespaces := selectorOf(peer.NamespaceSelector, labels.Nothing())
	return func(name string) bool {
		labelled, known := c.namespaces[name]
		return known && namespaces.Matches(labelled)
	}, selectorOf(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}), labels.Nothing())
}

// podsAt returns the pods that have named ports, each with those of its addresses that are in the set.
func (c compiler) podsAt(set addresses) (found []pod) {
	for _, pods := range c.pods {
		for _, p := range pods {
			if len(p.Ports) > 0 {
				p.Addresses = slices.DeleteFunc(slices.Clone(p.Addresses), func(a netip.Addr) bool { return !set.contains(a) })
				found = append(found, p)
			}
		}
	}
	return found
}

func protocolOf(port networkingv1.NetworkPolicyPort) corev1.Protocol {
	return ptr.Deref(port.Protocol, corev1.ProtocolTCP)
}

func isNamed(port networkingv1.NetworkPolicyPort) bool {
	return port.Port != nil && port.Port.Type == intstr.String
}

func rangeOf(port networkingv1.NetworkPolicyPort) portRange {
	if port.Port == nil {
		return portRange{0, 65535}
	}
	return portRange{port.Port.IntVal, max(port.Port.IntVal, ptr.Deref(port.EndPort, 0))}
}

// covers reports whether a rule's ports include the target.
func covers(ports []networkingv1.NetworkPolicyPort, target namedPort) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		if isNamed(port) {
			return protocolOf(port) == target.Protocol && port.Port.StrVal == target.Name
		}
		numbers := rangeOf(port)
		return protocolOf(port) == target.Protocol && numbers.first <= target.Number && target.Number <= numbers.last
	})
}

var protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}

func byNumber(ports []networkingv1.NetworkPolicyPort, from, to addresses) (permits []permit) {
	if len(ports) == 0 {
		return []permit{{from: from, to: to}}
	}
	for _, protocol := range protocols {
		var ranges, merged []portRange
		for _, port := range ports {
			if protocolOf(port) == protocol && !isNamed(port) {
				ranges = append(ranges, rangeOf(port))
			}
		}
		slices.SortFunc(ranges, func(a, b portRange) int { return cmp.Compare(a.first, b.first) })
		for _, r := range ranges {
			if last := len(merged) - 1; last >= 0 && r.first <= merged[last].last {
				merged[last].last = max(merged[last].last, r.last)
			} else {
				merged = append(merged, r)
			}
		}
		if len(merged) > 0 {
			permits = append(permits, permit{from, to, protocol, merged})
		}
	}
	return permits
}

// byName gives one permit for each number that the ports' names have among the targets.
func byName(ports []networkingv1.NetworkPolicyPort, from addresses, targets []pod) (permits []permit) {
	named := slices.DeleteFunc(slices.Clone(ports), func(port networkingv1.NetworkPolicyPort) bool { return !isNamed(port) })
	if len(named) == 0 {
		return nil
	}
	for _, protocol := range protocols {
		holders := map[int32]addresses{}
		for _, target := range targets {
			for _, port := range target.Ports {
				if port.Protocol == protocol && covers(named, port) {
					holders[port.Number] = append(holders[port.Number], addressesOf(target.Addresses...)...)
				}
			}
		}
		for _, number := range slices.Sorted(maps.Keys(holders)) {
			permits = append(permits, permit{from, holders[number].merged(), protocol, []portRange{{number, number}}})
		}
	}
	return permits
}

// What policies that were written for other distributions take cluster DNS to be.
var (
	dnsLabels = labels.Set{"k8s-app": "kube-dns"}
	dnsPorts  = []namedPort{{"dns", corev1.ProtocolUDP, 53}, {"dns-tcp", corev1.ProtocolTCP, 53}}
)

// onTheNode carries a rule that names cluster DNS or the API over to the ports
// of the gateway, where their Services' addresses really lead.
func (c compiler) onTheNode(namespace string, rule networkingv1.NetworkPolicyEgressRule, to addresses) (permits []permit) {
	gateways := c.config.Gateways()
	allow := func(protocol corev1.Protocol, port int32) {
		permits = append(permits, permit{everywhere, addressesOf(gateways...), protocol, []portRange{{port, port}}})
	}
	namesDNS := slices.ContainsFunc(slices.Concat(c.config.ClusterDNS, gateways), to.contains) ||
		slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
			inNamespace, hasLabels := c.selects(namespace, peer)
			return inNamespace(metav1.NamespaceSystem) && hasLabels.Matches(dnsLabels)
		})
	for _, port := range dnsPorts {
		if namesDNS && covers(rule.Ports, port) {
			allow(port.Protocol, c.config.DNSPort)
		}
	}
	if slices.ContainsFunc(append([]netip.AddrPort{c.config.APIService}, c.servers...), func(api netip.AddrPort) bool {
		return to.contains(api.Addr()) && covers(rule.Ports, namedPort{Protocol: corev1.ProtocolTCP, Number: int32(api.Port())})
	}) {
		allow(corev1.ProtocolTCP, c.config.BalancerPort)
	}
	return permits
}
