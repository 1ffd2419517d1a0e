package kube

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func decoded[T any](t *testing.T, format string, args ...any) (value T) {
	t.Helper()
	if err := json.Unmarshal(fmt.Appendf(nil, format, args...), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// asking is a Service as a test describes it. Its ports are written like "TCP/80 UDP/53".
type asking struct {
	name, ports, held, more string
	second, version         int
}

func servicesOf(t *testing.T, all ...asking) map[string]service {
	services := map[string]service{}
	for _, a := range all {
		var ports []string
		for port := range strings.FieldsSeq(a.ports) {
			protocol, number, _ := strings.Cut(port, "/")
			ports = append(ports, fmt.Sprintf(`{"protocol": %q, "port": %s}`, protocol, number))
		}
		s := decoded[service](t, `{
			"metadata": {"namespace": "shop", "name": %q, "resourceVersion": "%d", "creationTimestamp": "2026-01-01T00:00:%02dZ"},
			"spec": {"type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": [%s] %s},
			"status": {"conditions": [{"type": "muster/PortsHeld", "status": "True", "message": %q}]}
		}`, a.name, a.version, a.second, strings.Join(ports, ","), a.more, a.held)
		services[s.key()] = s
	}
	return services
}

func TestWhichServiceHoldsAPort(t *testing.T) {
	server := newMember("s1", 0)
	server.Role, server.Port = roster.Server, 7443
	for name, c := range map[string]struct {
		a, b          asking
		held, warning string // b's
	}{
		"newer":           {asking{ports: "TCP/80"}, asking{ports: "TCP/80 TCP/443", second: 1}, "IPv4/TCP/443", "TCP port 80 is held by the Service shop/a"},
		"older":           {asking{ports: "TCP/80", second: 1}, asking{ports: "TCP/80", version: 5}, "IPv4/TCP/80", ""},
		"same second":     {asking{ports: "TCP/80", version: 100}, asking{ports: "TCP/80", version: 99}, "IPv4/TCP/80", ""},
		"older, but late": {asking{ports: "TCP/80", second: 1, held: "IPv4/TCP/80"}, asking{ports: "TCP/80"}, "", "held by the Service shop/a"},
		"given up":        {asking{ports: "TCP/81", held: "IPv4/TCP/80"}, asking{ports: "TCP/80", second: 1}, "IPv4/TCP/80", ""},
		"other protocol":  {asking{ports: "UDP/53"}, asking{ports: "TCP/53", second: 1}, "IPv4/TCP/53", ""},
		"other family":    {asking{ports: "TCP/80", more: `, "ipFamilies": ["IPv6"]`}, asking{ports: "TCP/80", second: 1}, "IPv4/TCP/80", ""},
		"other class":     {asking{ports: "TCP/80", more: `, "loadBalancerClass": "x"`}, asking{ports: "TCP/80", second: 1}, "IPv4/TCP/80", ""},
		"a node port":     {asking{ports: `TCP/1,"nodePort":30080`, more: `, "type": "NodePort"`}, asking{ports: "TCP/30080"}, "", "a node port of the Service shop/a"},
		"Muster's":        {asking{}, asking{ports: "TCP/7443 TCP/10250 UDP/8472 UDP/51820"}, "IPv4/UDP/51820", "TCP port 7443 is Muster's own"},
		"SCTP":            {asking{}, asking{ports: "SCTP/9"}, "", "only TCP and UDP"},
	} {
		c.a.name, c.b.name = "a", "b"
		b := balance(servicesOf(t, c.a, c.b), rosterOf(settings, server), nil, nil)["shop/b"]
		if warning := b.warnings[portConflict]; strings.Join(b.held, " ") != c.held || !strings.Contains(warning, c.warning) || (warning == "") != (c.warning == "") {
			t.Errorf("%s: got %+v", name, b)
		}
	}
}

func TestWhichNodesAreListed(t *testing.T) {
	const both = `{"open": ["IPv4/TCP/80", "IPv4/TCP/443"]}`
	members, nodes := rosterOf(settings), map[string]balancingNode{}
	for i, n := range []struct{ name, ready, label, report string }{
		{"well", "True", "", both}, {"behind-nat", "True", "", both}, {"off", "Unknown", "", both}, {"excluded", "True", excludedLabel, both},
		{"silent", "True", "", ""}, {"garbled", "True", "", "{"}, {"nginx", "True", "", `{"open": ["IPv4/TCP/443"], "busy": ["IPv4/TCP/80"]}`},
	} {
		member := newMember(n.name, i)
		member.Addresses = rostertest.Addresses("fd00::1", fmt.Sprint("192.0.2.", i+1))
		if n.name == "behind-nat" {
			member.External = rostertest.Addresses("198.51.100.7")
		}
		members.Members[member.ID] = member
		nodes[n.name] = decoded[balancingNode](t, `{"metadata": {"labels": {%q: ""}, "annotations": {"muster/load-balancer": %q}},
			"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, n.label, n.report, n.ready)
	}
	services := servicesOf(t, asking{name: "web", ports: "TCP/80 TCP/443"})
	b := balance(services, members, nodes, nil)["shop/web"]
	testkit.Equal(t, fmt.Sprint(b.ingress), "[{198.51.100.7 Proxy} {192.0.2.1 Proxy}]")
	if !strings.HasPrefix(b.warnings[portInUse], "a host process or a pod's hostPort has TCP port 80 on nginx:") {
		t.Errorf("the warnings are %v", b.warnings)
	}

	// Writing a status wakes the loop, which must then find nothing to write.
	written := decoded[service](t, `{"status": %s}`, testkit.JSON(b.status(services["shop/web"], time.Now())))
	if written.condition() == nil || b.status(written, time.Now()) != nil {
		t.Errorf("%+v is not taken as written", written.Status)
	}
}

func TestNodesReadPodsOnlyForAPolicy(t *testing.T) {
	for _, c := range []struct{ enforced, inUse, policies, pods bool }{{true, true, true, true}, {true, false, true, false}, {false, true, false, false}} {
		rules := fmt.Sprint(policyPermissions(c.enforced, c.inUse)[0].content)
		if strings.Contains(rules, "networkpolicies") != c.policies || strings.Contains(rules, "pods") != c.pods {
			t.Errorf("%+v: got %s", c, rules)
		}
	}
}
