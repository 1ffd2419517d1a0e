package servicelb

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"muster/upstream/internal/node/nft"
)

func TestSourceRangesCoverNodePorts(t *testing.T) {
	const ranges, closed = "loadBalancerSourceRanges: [192.0.2.0/24]", "[{IPv4/TCP/30080 [192.0.2.0/24]} {IPv6/TCP/30080 []}]"
	restrictions := func(annotations, spec string) []restriction {
		return restrictionsOf(parse[corev1.Service](t, fmt.Sprintf(`{metadata: {namespace: shop, name: web, annotations: {%s}},
  spec: {ipFamilies: [IPv4, IPv6], ports: [{protocol: TCP, port: 80, nodePort: 30080}, {protocol: UDP, port: 80}], %s}}`, annotations, spec)))
	}
	for name, c := range map[string]struct{ annotations, spec, want string }{
		"no ranges":            {"", "", "[]"},
		"ranges, no port held": {"", ranges, closed},
		"ranges by annotation": {corev1.AnnotationLoadBalancerSourceRangesKey + ": 192.0.2.0/24", "", closed},
		"a health check": {"", ranges + ", healthCheckNodePort: 30081",
			"[{IPv4/TCP/30081 [192.0.2.0/24]} {IPv4/TCP/30080 [192.0.2.0/24]} {IPv6/TCP/30081 []} {IPv6/TCP/30080 []}]"},
		"another implementation": {"", ranges + ", loadBalancerClass: cloud", "[]"},
	} {
		var got []string
		for _, r := range restrictions(c.annotations, c.spec) {
			got = append(got, fmt.Sprintf("{%s %v}", r.port, r.sources))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}

	script := nft.Script(nodePortTable(restrictions("", ranges)))
	const want = `meta nfproto ipv4 meta l4proto tcp th dport 30080 ip saddr 192.0.2.0/24 accept
		meta nfproto ipv4 meta l4proto tcp th dport 30080 drop comment "shop/web"
		meta nfproto ipv6 meta l4proto tcp th dport 30080 drop comment "shop/web"`
	if !strings.Contains(script, want) {
		t.Errorf("got\n%s", script)
	}
}
