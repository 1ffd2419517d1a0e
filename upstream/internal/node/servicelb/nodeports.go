package servicelb

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"muster/upstream/internal/node/mirror"
	"muster/upstream/internal/node/nft"
)

// restriction is a node port that only the sources may use. There may be none in its family.
type restriction struct {
	port
	service string
	sources []netip.Prefix
}

// restrictionsOf does not ask which ports the Service holds, since kube-proxy opens its node ports either way.
// Another implementation's balancer may reach the node ports from addresses of its own, so its Services are left alone.
func restrictionsOf(service *corev1.Service) (restrictions []restriction) {
	ranges := sourceRangesOf(service)
	if len(ranges) == 0 || service.Spec.LoadBalancerClass != nil {
		return nil
	}
	opened := []hostPort{{corev1.ProtocolTCP, uint16(service.Spec.HealthCheckNodePort)}}
	for _, p := range service.Spec.Ports {
		opened = append(opened, hostPort{p.Protocol, uint16(p.NodePort)})
	}
	// The health check answers in both families, whichever the Service has.
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		for i, p := range opened {
			if p.number != 0 && (i == 0 || slices.Contains(service.Spec.IPFamilies, family)) {
				restrictions = append(restrictions, restriction{port{family, p}, service.Namespace + "/" + service.Name, sourcesOf(ranges, family)})
			}
		}
	}
	return restrictions
}

// nodePortTable judges before kube-proxy translates, at -100. It judges every packet that a
// client sends, and so also ends a connection that was made before the rule.
func nodePortTable(restrictions []restriction) nft.Table {
	t := nft.Table{Family: "inet", Name: "muster-nodeports"}
	if len(restrictions) == 0 {
		return t
	}
	ports := t.Chain("ports", "")
	// On loopback the number is not a node port, and may be that of a kubectl port-forward.
	ports.Rules = []string{"ip daddr 127.0.0.0/8 accept", "ip6 daddr ::1 accept"}
	for _, hook := range []string{"prerouting", "output"} {
		t.Chain(hook, "filter hook "+hook+" priority -110").Add("ct direction original fib daddr type local goto ports")
	}
	for _, r := range restrictions {
		match := fmt.Sprintf("meta nfproto %s meta l4proto %s th dport %d", strings.ToLower(string(r.family)), strings.ToLower(string(r.protocol)), r.number)
		for _, source := range r.sources {
			ports.Add("%s %s saddr %s accept", match, keyword(r.family), source)
		}
		ports.Add("%s drop comment %.120q", match, r.service)
	}
	return t
}

// guardNodePorts has a loop and a table of its own, so that nothing which holds up the load
// balancers leaves a node port open. The channel closes after its first attempt to write the rules.
func guardNodePorts(services *mirror.Mirror[balanced], changed mirror.Signal, refusal string) <-chan struct{} {
	attempted := make(chan struct{})
	go func() {
		keeper, announce := nft.Keeper{Refusal: refusal}, sync.OnceFunc(func() { close(attempted) })
		for {
			var check <-chan time.Time
			if all, complete := services.List(); complete {
				var restrictions []restriction
				for _, service := range all {
					restrictions = append(restrictions, service.restrictions...)
				}
				_, err := keeper.Apply(nodePortTable(restrictions))
				if err != nil {
					klog.ErrorS(err, "Node ports are not restricted as their Services stand")
				}
				if announce(); err != nil || len(restrictions) > 0 {
					check = time.After(checkInterval)
				}
			}
			select {
			case <-changed:
			case <-check:
			}
		}
	}()
	return attempted
}
