package policy

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"

	"muster/contract"
	"muster/upstream/internal/node/nft"
)

var sampleConfig = contract.PolicyConfig{
	Node: "n1", Bridge: "muster0", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.42.1.0/24"), netip.MustParsePrefix("fd42:0:0:1::/64")},
	ClusterDNS: []netip.Addr{netip.MustParseAddr("10.43.0.10")}, DNSPort: 10053,
	APIService: netip.MustParseAddrPort("10.43.0.1:443"), BalancerPort: 6444,
}

// samplePod is on this node if node is 1.
func samplePod(node, number int, namespace string, set labels.Set) pod {
	return pod{Namespace: namespace, UID: fmt.Sprint(node, "-", number), Labels: set, Addresses: []netip.Addr{
		netip.MustParseAddr(fmt.Sprintf("10.42.%d.%d", node, number)), netip.MustParseAddr(fmt.Sprintf("fd42:0:0:%d::%d", node, number)),
	}}
}

func sandboxesOf(pods ...pod) (sandboxes []sandbox) {
	for i, p := range pods {
		if sampleConfig.IsOwn(p.Addresses[0]) {
			sandboxes = append(sandboxes, sandbox{namespace: p.Namespace, uid: p.UID, link: fmt.Sprint("veth", i), mac: net.HardwareAddr{2, 0, 0, 0, 0, byte(i)}, addresses: p.Addresses})
		}
	}
	return sandboxes
}

func parsePolicy(t *testing.T, spec string) policy {
	t.Helper()
	p := policy{Namespace: "shop", Name: "sample"}
	if err := yaml.UnmarshalStrict([]byte(spec), &p.Spec); err != nil {
		t.Fatal(err)
	}
	return p
}

type connection struct {
	from, to netip.Addr
	protocol corev1.Protocol
	port     int32
}

func (j judgement) passes(d direction, c connection) bool {
	return !j.isolated(d) || slices.ContainsFunc(j.selectedBy[d], func(allowed *allowance) bool {
		return slices.ContainsFunc(allowed.permits, func(p permit) bool {
			return p.from.contains(c.from) && p.to.contains(c.to) && (p.protocol == "" ||
				p.protocol == c.protocol && slices.ContainsFunc(p.ports, func(r portRange) bool { return r.first <= c.port && c.port <= r.last }))
		})
	})
}

func TestEgressToTheNodesServices(t *testing.T) {
	const system = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}"
	for rules, want := range map[string]string{
		``:   "",
		`{}`: "udp-dns tcp-dns api other",
		`{to: [{` + system + `, podSelector: {matchLabels: {k8s-app: kube-dns}}}]}`: "udp-dns tcp-dns",
		`{to: [{` + system + `, podSelector: {matchLabels: {k8s-app: other}}}]}`:    "",
		`{to: [{` + system + `}], ports: [{port: 53, protocol: UDP}]}`:              "udp-dns",
		`{to: [{namespaceSelector: {}}]}`:                                           "udp-dns tcp-dns",
		`{to: [{podSelector: {matchLabels: {k8s-app: kube-dns}}}]}`:                 "",
		`{ports: [{port: 53}]}`:                                                    "tcp-dns",
		`{ports: [{port: dns, protocol: UDP}, {port: dns-tcp}]}`:                   "udp-dns tcp-dns",
		`{ports: [{port: 443}]}`:                                                   "api",
		`{ports: [{port: 6000, endPort: 6443}]}`:                                   "api",
		`{ports: [{port: 443, protocol: UDP}]}`:                                    "",
		`{to: [{ipBlock: {cidr: 10.43.0.10/32}}]}`:                                 "udp-dns tcp-dns",
		`{to: [{ipBlock: {cidr: 10.43.0.1/32}}]}`:                                  "api",
		`{to: [{ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: 6443}]}`:           "api",
		`{to: [{ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: 443}]}`:            "",
		`{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 192.0.2.0/24]}}]}`: "",
	} {
		client := samplePod(1, 2, "shop", nil)
		w := &world{
			Policies: []policy{parsePolicy(t, "{policyTypes: [Egress], egress: ["+rules+"]}")}, Pods: []pod{client},
			Namespaces: []namespace{{"kube-system", labels.Set{corev1.LabelMetadataName: "kube-system"}}},
			Servers:    []netip.AddrPort{netip.MustParseAddrPort("192.0.2.11:6443")},
		}
		j := compile(sampleConfig, w, sandboxesOf(client), nil)[0]
		var got []string
		for _, target := range []namedPort{{"udp-dns", "UDP", 10053}, {"tcp-dns", "TCP", 10053}, {"api", "TCP", 6444}, {"other", "TCP", 22}} {
			if j.passes(egress, connection{client.Addresses[0], sampleConfig.Gateways()[0], target.Protocol, target.Number}) {
				got = append(got, target.Name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s opens %q, want %q", rules, got, want)
		}
	}
}

func TestSandboxesOutrankStatus(t *testing.T) {
	server, gone := samplePod(1, 2, "shop", labels.Set{"role": "server"}), samplePod(1, 3, "shop", labels.Set{"role": "friend"})
	heir, starting, unheardOf := gone, samplePod(1, 4, "shop", gone.Labels), samplePod(1, 5, "shop", nil)
	heir.UID, heir.Labels = "heir", nil
	sandboxes := sandboxesOf(server, heir, starting, unheardOf, samplePod(1, 6, "elsewhere", nil))
	heir.Addresses, starting.Addresses = nil, nil
	w := &world{Pods: []pod{server, gone, heir, starting}, Policies: []policy{
		parsePolicy(t, `{podSelector: {matchLabels: {role: server}}, policyTypes: [Ingress], ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]}`),
	}}
	judgements := compile(sampleConfig, w, sandboxes, nil)
	for i, want := range []struct{ getsIn, unknown bool }{1: {false, false}, 2: {true, false}, 3: {false, true}, 4: {false, false}} {
		getsIn := judgements[0].passes(ingress, connection{sandboxes[i].addresses[0], server.Addresses[0], "TCP", 80})
		if getsIn != want.getsIn || judgements[i].unknown != want.unknown {
			t.Errorf("%s: gets in %v, unknown %v, want %+v", sandboxes[i].uid, getsIn, judgements[i].unknown, want)
		}
	}
}

func TestRules(t *testing.T) {
	server := samplePod(1, 2, "shop", labels.Set{"role": "server"})
	w := &world{Pods: []pod{server}, Policies: []policy{parsePolicy(t, `
policyTypes: [Ingress]
ingress:
- from: [{ipBlock: {cidr: 010.0.0.0/8, except: [10.1.0.0/16]}}, {ipBlock: {cidr: 10.2.0.0/16}}]
  ports: [{port: 80, endPort: 90}, {port: 85}, {port: 443}, {protocol: SCTP}]
- from: [{podSelector: {matchLabels: {role: nobody}}}]`)}}
	script := nft.Script(tables(sampleConfig, compile(sampleConfig, w, sandboxesOf(server), nil))...)
	for _, want := range []string{
		"chain ingress_policy_0 {\n" +
			"\t\tmeta nfproto ipv4 ip saddr { 10.0.0.0-10.0.255.255, 10.2.0.0-10.255.255.255 } meta l4proto tcp th dport { 80-90, 443 } accept\n" +
			"\t\tmeta nfproto ipv4 ip saddr { 10.0.0.0-10.0.255.255, 10.2.0.0-10.255.255.255 } meta l4proto sctp th dport { 0-65535 } accept\n\t}",
		"ip6 daddr vmap { fd42:0:0:1::2 : goto ingress_veth0 }", "ip saddr vmap { 10.42.1.2 : accept }", "ip saddr 10.42.1.0-10.42.1.254 drop",
		"@th,64,128 != 0xfd420000000000010000000000000002", `oifname vmap { "veth0" : goto to_veth0 }`,
	} {
		if !strings.Contains(script, want) {
			t.Errorf("%q is not in\n%s", want, script)
		}
	}
}

func TestPodsWithTheSamePoliciesShareTheirRules(t *testing.T) {
	const pods, policies = 100, 300
	w := &world{Policies: slices.Repeat([]policy{parsePolicy(t, `{policyTypes: [Ingress], ingress: [{ports: [{port: 80}]}]}`)}, policies)}
	w.Policies = append(w.Policies, parsePolicy(t, `{policyTypes: [Ingress], podSelector: {matchLabels: {odd: "1"}}}`))
	for i := range pods {
		w.Pods = append(w.Pods, samplePod(1, i+2, "shop", labels.Set{"odd": fmt.Sprint(i % 2)}))
	}
	script := nft.Script(tables(sampleConfig, compile(sampleConfig, w, sandboxesOf(w.Pods...), nil))...)
	for text, want := range map[string]int{"jump ingress_policy_": 2*policies + 1, "goto ingress_group_0": pods / 2, "goto ingress_group_1": pods / 2} {
		if got := strings.Count(script, text); got != want {
			t.Errorf("%q is there %d times, want %d", text, got, want)
		}
	}
}

// dice makes random clusters out of few enough names that selectors often match.
type dice struct{ *rand.Rand }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func some[T any](d dice, most int, one func() T) (made []T) {
	for range d.IntN(most + 1) {
		made = append(made, one())
	}
	return made
}

func (d dice) labels() labels.Set { return labels.Set{oneOf(d, "a", "b"): oneOf(d, "x", "y")} }

func (d dice) selector() *metav1.LabelSelector {
	return oneOf(d, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: d.labels()}, &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"x"}}},
	})
}

func (d dice) peer() networkingv1.NetworkPolicyPeer {
	block := func() string {
		return oneOf(d, "0.0.0.0/0", "10.42.0.0/16", "10.42.1.0/30", "10.42.2.3/32", "::/0", "fd42:0:0:2::/64", "fd42:0:0:1::4/126")
	}
	return oneOf(d, networkingv1.NetworkPolicyPeer{PodSelector: d.selector()}, networkingv1.NetworkPolicyPeer{NamespaceSelector: d.selector()},
		networkingv1.NetworkPolicyPeer{PodSelector: d.selector(), NamespaceSelector: d.selector()},
		networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: block(), Except: some(d, 2, block)}})
}

func (d dice) port() networkingv1.NetworkPolicyPort {
	protocol, number := new(oneOf(d, protocols...)), 80+d.Int32N(4)
	return oneOf(d, networkingv1.NetworkPolicyPort{Protocol: protocol}, networkingv1.NetworkPolicyPort{Protocol: protocol, Port: new(intstr.FromString("web"))},
		networkingv1.NetworkPolicyPort{Protocol: protocol, Port: new(intstr.FromInt32(number))},
		networkingv1.NetworkPolicyPort{Protocol: protocol, Port: new(intstr.FromInt32(number)), EndPort: new(number + d.Int32N(3))})
}

func (d dice) world() *world {
	w := &world{Namespaces: []namespace{{"one", d.labels()}, {"two", d.labels()}}}
	for i := range 8 {
		p := samplePod(1+i%2, 2+i/2, oneOf(d, "one", "two"), d.labels())
		p.Ports = some(d, 2, func() namedPort { return namedPort{oneOf(d, "web", "db"), oneOf(d, protocols...), 80 + d.Int32N(4)} })
		w.Pods = append(w.Pods, p)
	}
	w.Policies = some(d, 4, func() policy {
		return policy{Namespace: oneOf(d, "one", "two"), Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *d.selector(),
			PolicyTypes: some(d, 3, func() networkingv1.PolicyType { return oneOf[networkingv1.PolicyType](d, "Ingress", "Egress") }),
			Ingress: some(d, 2, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: some(d, 2, d.peer), Ports: some(d, 3, d.port)}
			}),
			Egress: some(d, 2, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: some(d, 2, d.peer), Ports: some(d, 3, d.port)}
			}),
		}}
	})
	return w
}

// byTheBook judges one connection as the API's reference describes it, with none of the compiler's code.
func byTheBook(w *world, kind networkingv1.PolicyType, client, server pod, c connection) bool {
	subject, other, address := server, client, c.from
	if kind == networkingv1.PolicyTypeEgress {
		subject, other, address = client, server, c.to
	}
	matches := func(selector *metav1.LabelSelector, set labels.Set) bool {
		parsed, _ := metav1.LabelSelectorAsSelector(selector)
		return selector == nil || parsed.Matches(set)
	}
	within := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(address) }
	allows := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) bool {
		return (peers == nil || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
			if peer.IPBlock != nil {
				return within(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, within)
			}
			home := w.Namespaces[slices.IndexFunc(w.Namespaces, func(n namespace) bool { return n.Name == other.Namespace })]
			return matches(peer.PodSelector, other.Labels) && matches(peer.NamespaceSelector, home.Labels) && (peer.NamespaceSelector != nil || other.Namespace == subject.Namespace)
		})) && (ports == nil || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
			return *port.Protocol == c.protocol && (port.Port == nil || port.Port.IntVal == c.port ||
				port.EndPort != nil && port.Port.IntVal < c.port && c.port <= *port.EndPort ||
				slices.Contains(server.Ports, namedPort{port.Port.StrVal, c.protocol, c.port}))
		}))
	}
	isolated, allowed := false, false
	for _, p := range w.Policies {
		if p.Namespace != subject.Namespace || !matches(&p.Spec.PodSelector, subject.Labels) || !slices.Contains(p.Spec.PolicyTypes, kind) {
			continue
		}
		isolated = true
		for _, rule := range p.Spec.Ingress {
			allowed = allowed || kind == networkingv1.PolicyTypeIngress && allows(rule.From, rule.Ports)
		}
		for _, rule := range p.Spec.Egress {
			allowed = allowed || kind == networkingv1.PolicyTypeEgress && allows(rule.To, rule.Ports)
		}
	}
	return !isolated || allowed
}

func TestCompilerAgreesWithTheAPIReference(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(400) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		w := d.world()
		for _, j := range compile(sampleConfig, w, sandboxesOf(w.Pods...), nil) {
			subject := w.Pods[slices.IndexFunc(w.Pods, func(p pod) bool { return p.UID == j.uid })]
			for range 50 {
				other, family := oneOf(d, w.Pods...), d.IntN(2)
				in := connection{other.Addresses[family], subject.Addresses[family], oneOf(d, protocols...), 79 + d.Int32N(8)}
				out := connection{in.to, in.from, in.protocol, in.port}
				wantIn, wantOut := byTheBook(w, "Ingress", other, subject, in), byTheBook(w, "Egress", subject, other, out)
				if j.passes(ingress, in) != wantIn || j.passes(egress, out) != wantOut {
					t.Fatalf("seed %d: %v should pass in: %v, and its reverse out: %v", seed, in, wantIn, wantOut)
				}
				outcomes[wantIn]++
			}
		}
	}
	if outcomes[false] < outcomes[true]/10 {
		t.Errorf("too few connections were refused to show anything: %v", outcomes)
	}
}

func TestARuleSaysTheSameOfANodesAliasAsOfItsAddress(t *testing.T) {
	own, alias, pod := netip.MustParseAddr("192.168.1.11"), netip.MustParseAddr("10.42.2.0"), netip.MustParseAddr("10.42.2.2")
	c := compiler{meshed: []contract.MeshPeer{{Addresses: []netip.Addr{own}, PodCIDRs: []netip.Prefix{netip.PrefixFrom(alias, 24)}}}}
	for _, block := range []networkingv1.IPBlock{{CIDR: "192.168.1.0/24"}, {CIDR: "0.0.0.0/0", Except: []string{"192.168.0.0/16"}}, {CIDR: "0.0.0.0/0"}, {CIDR: "172.16.0.0/12"}} {
		if before, after := blockOf(&block), c.withAliases(blockOf(&block)); after.contains(alias) != before.contains(own) || after.contains(alias.Next()) != before.contains(own) || after.contains(pod) != before.contains(pod) {
			t.Errorf("%v becomes %v", block, after)
		}
	}
}
