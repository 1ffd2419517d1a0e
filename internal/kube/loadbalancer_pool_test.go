package kube

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"muster/contract"
	"muster/internal/address"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestWhichAddressAServiceGets(t *testing.T) {
	pooled, node := settings, newMember("pi", 0)
	node.Addresses = rostertest.Addresses("192.0.2.1")
	for _, text := range []string{"192.0.2.0-192.0.2.4", "2001:db8::/126"} {
		pooled.LoadBalancerPool = append(pooled.LoadBalancerPool, testkit.Must(address.ParseSpan(text)))
	}
	isFree := func(addr netip.Addr) error {
		if addr.String() == "192.0.2.3" {
			return errors.New("in use by a printer")
		}
		return nil
	}
	type wish struct{ spec, annotations, has string }
	const shared, local = `"metallb.io/allow-shared-ip": "k"`, `, "externalTrafficPolicy": "Local"`
	fixed := func(addr string) wish { return wish{spec: `, "loadBalancerIP": "` + addr + `"`} }
	for name, c := range map[string]struct {
		wishes []wish
		want   string // the last one's
	}{
		"the first that is free":  {[]wish{{}}, "192.0.2.2"},
		"past a stranger":         {[]wish{{}, {}}, "192.0.2.4"},
		"none left":               {[]wish{{}, {}, {}}, "in use by a printer"},
		"both families":           {[]wish{{spec: `, "ipFamilies": ["IPv6", "IPv4"]`}}, "2001:db8::1 192.0.2.2"},
		"what it has":             {[]wish{{}, {has: "192.0.2.2"}}, "192.0.2.2"},
		"out of the pool now":     {[]wish{{has: "192.0.2.9"}}, "192.0.2.2"},
		"fixed before any":        {[]wish{{}, fixed("192.0.2.2")}, "192.0.2.2"},
		"fixed, and given out":    {[]wish{{has: "192.0.2.2"}, fixed("192.0.2.2")}, "the Service shop/0 has it"},
		"fixed on a stranger":     {[]wish{fixed("192.0.2.3")}, "in use by a printer"},
		"fixed on a node":         {[]wish{fixed("192.0.2.1")}, "the address of the node pi"},
		"fixed outside":           {[]wish{fixed("192.0.2.99")}, "not in load-balancer-pool"},
		"by annotation":           {[]wish{{annotations: `"metallb.universe.tf/loadBalancerIPs": " 192.0.2.4,\r\n"`}}, "192.0.2.4"},
		"by a bad annotation":     {[]wish{{annotations: `"metallb.io/loadBalancerIPs": "soon"`}}, "is not an address"},
		"shared":                  {[]wish{{annotations: shared}, {annotations: shared}}, "192.0.2.2"},
		"not with the same port":  {[]wish{{annotations: shared}, {annotations: shared, spec: `, "ports": [{"protocol": "TCP", "port": 80}]`}}, "192.0.2.4"},
		"not with another policy": {[]wish{{annotations: shared}, {annotations: shared, spec: local}}, "192.0.2.4"},
	} {
		services := map[string]service{}
		for i, w := range c.wishes {
			s := decoded[service](t, `{
				"metadata": {"namespace": "shop", "name": "%d", "resourceVersion": "%[1]d", "annotations": {%s}},
				"spec": {"type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": [{"protocol": "TCP", "port": 8%[1]d}] %[3]s},
				"status": {"conditions": [{"type": "muster/PortsHeld", "reason": %q}], "loadBalancer": {"ingress": [{"ip": %q}]}}
			}`, i, w.annotations, w.spec, contract.PoolReason, w.has)
			services[s.key()] = s
		}
		b := balance(services, rosterOf(pooled, node), nil, isFree)[fmt.Sprint("shop/", len(c.wishes)-1)]
		var got []string
		for _, in := range b.ingress {
			got = append(got, in.IP)
		}
		if refusal := b.warnings[addressRefused]; refusal == "" && strings.Join(got, " ") != c.want || refusal != "" && (len(got) > 0 || !strings.Contains(refusal, c.want) || c.want[0] == '1') {
			t.Errorf("%s: got %+v", name, b)
		}
	}
}
