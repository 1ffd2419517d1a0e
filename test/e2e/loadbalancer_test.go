//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/call"
)

// balancer is the spec of a Service that leads the port, over TCP and UDP, to the pods labelled app=APP.
func balancer(app string, port int, more ...string) string {
	return fmt.Sprintf(`{type: LoadBalancer, ipFamilyPolicy: PreferDualStack, selector: {app: %s}, %s
		ports: [{name: tcp, port: %d, targetPort: 8080}, {name: udp, protocol: UDP, port: %[3]d, targetPort: 8080}]}`, app, strings.Join(append(more, ""), ", "), port)
}

func listedAddresses(c *harness.Cluster, service string) (addresses []netip.Addr, _ error) {
	var object struct {
		Status struct {
			LoadBalancer struct{ Ingress []struct{ IP netip.Addr } }
		}
	}
	err := c.Call(http.MethodGet, servicesPath+"/"+service, nil, &object)
	for _, entry := range object.Status.LoadBalancer.Ingress {
		addresses = append(addresses, entry.IP)
	}
	return addresses, err
}

func wantListed(c *harness.Cluster, service string, addresses ...[]netip.Addr) {
	want := slices.SortedFunc(slices.Values(slices.Concat(addresses...)), netip.Addr.Compare)
	c.Eventually(fmt.Sprintf("%s lists %v", service, want), func() error {
		got, err := listedAddresses(c, service)
		if slices.SortFunc(got, netip.Addr.Compare); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("it lists %v", got)
		}
		return err
	})
}

func wantWarning(c *harness.Cluster, service, text string) {
	c.Eventually(service+" is warned that "+text, func() error {
		var events struct{ Items []struct{ Message string } }
		err := c.Call(http.MethodGet, "/api/v1/namespaces/default/events?fieldSelector=type%3DWarning,involvedObject.name%3D"+service, nil, &events)
		if err == nil && !strings.Contains(fmt.Sprint(events.Items), text) {
			err = fmt.Errorf("its warnings are %v", events.Items)
		}
		return err
	})
}

// wantAnswered waits until the pod answers at each address, over TCP and UDP, and returns whom it saw last.
func wantAnswered(c *harness.Cluster, pod string, from dialler, addresses []string) (seen netip.Addr) {
	for _, address := range addresses {
		for _, network := range []string{"udp", "tcp"} {
			c.Eventually(fmt.Sprintf("%s answers %s at %s %s", pod, from, network, address), func() error {
				answer, err := from.call(network, address)
				if seen = answer.Caller; err == nil && answer.Pod != pod {
					err = fmt.Errorf("%s answered", answer.Pod)
				}
				return err
			})
		}
	}
	return seen
}

func (r *relays) balancerAnswersOnEveryNode(t *testing.T, c *harness.Cluster) {
	a1, s1, visitor := r.server.host, r.distant.host, onHost{r.visitor}
	put(t, c, servicesPath, "everywhere", balancer("server", 80, "allocateLoadBalancerNodePorts: false", "sessionAffinity: ClientIP"))
	wantListed(c, "everywhere", a1.Addresses(), s1.Addresses())
	entrances := withPort(slices.Concat(a1.Addresses(), s1.Addresses()), 80)
	for _, from := range []dialler{visitor, onHost{a1}, onHost{s1}, r.server, r.friend, r.distant} {
		wantAnswered(c, "server", from, entrances)
	}

	// A UDP client that keeps its port follows the Service to another pod.
	conn, err := r.visitor.Lab.Dial(t.Context(), "udp", a1.At(80))
	c.Must(err)
	defer conn.Close()
	for _, pod := range []string{"server", "friend"} {
		put(t, c, servicesPath, "everywhere", balancer(pod, 80))
		c.Eventually("the flow leads to "+pod, func() error {
			page, err := call.Over(conn)
			if err == nil && !strings.Contains(string(page), pod) {
				err = fmt.Errorf("got %s", page)
			}
			return err
		})
	}

	put(t, c, servicesPath, "everywhere", balancer("server", 80, onlyFrom(r.visitor.Addresses())))
	wantPaths(c, "only the visitor gets in", path{visitor, "tcp", entrances, true}, path{onHost{s1}, "tcp", withPort(a1.Addresses(), 80), false})

	c.Must(c.Call(http.MethodDelete, servicesPath+"/everywhere", nil, nil))
	wantPaths(c, "the port is closed again", path{visitor, "tcp", entrances, false}, path{visitor, "udp", entrances, false})
}

// nodePortOf returns the one that the Service's TCP and UDP ports share.
func nodePortOf(c *harness.Cluster, name string) uint16 {
	var service struct {
		Spec struct{ Ports []struct{ NodePort uint16 } }
	}
	c.Must(c.Call(http.MethodGet, servicesPath+"/"+name, nil, &service))
	return service.Spec.Ports[0].NodePort
}

// rangesOf names just the addresses.
func rangesOf(addresses []netip.Addr) (ranges []string) {
	for _, address := range addresses {
		ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()).String())
	}
	return ranges
}

func onlyFrom(addresses []netip.Addr) string {
	return "loadBalancerSourceRanges: " + testkit.JSON(rangesOf(addresses))
}

func (r *relays) sourceRangesCoverNodePorts(t *testing.T, c *harness.Cluster) {
	a1, s1, visitor, outsider := r.server.host, r.distant.host, onHost{r.visitor}, onHost{c.Guest()}
	put(t, c, servicesPath, "private", balancer("server", 82, onlyFrom(r.visitor.Addresses())))
	port := nodePortOf(c, "private")
	entrances := withPort(slices.Concat(a1.Addresses(), s1.Addresses()), port)
	wantAnswered(c, "server", visitor, entrances)
	var closed []path
	for _, entrance := range entrances {
		for _, from := range []dialler{outsider, onHost{s1}, r.stranger} {
			closed = append(closed, path{from, "tcp", []string{entrance}, false}, path{from, "udp", []string{entrance}, false})
		}
	}
	c.Must(checkPaths(closed...))
	wantAnswered(c, "server", r.stranger, serviceAddresses(c, "default", "private", 82))

	put(t, c, servicesPath, "private", balancer("server", 82))
	wantAnswered(c, "server", outsider, entrances)
}

func (r *relays) localBalancerKeepsTheClientsAddress(t *testing.T, c *harness.Cluster) {
	a1, s1 := r.server.host, r.distant.host
	put(t, c, servicesPath, "local", balancer("server", 81, "externalTrafficPolicy: Local"))
	wantListed(c, "local", a1.Addresses())
	for i, entrance := range withPort(a1.Addresses(), 81) {
		if seen, want := wantAnswered(c, "server", onHost{r.visitor}, []string{entrance}), r.visitor.Addresses()[i]; seen != want {
			t.Errorf("the pod saw %s, want the visitor's %s", seen, want)
		}
		for _, from := range []dialler{onHost{a1}, onHost{s1}, r.server, r.friend, r.distant} {
			wantAnswered(c, "server", from, []string{entrance})
		}
	}
	put(t, c, servicesPath, "local", balancer("distant", 81, "externalTrafficPolicy: Local"))
	wantListed(c, "local", s1.Addresses())
	wantAnswered(c, "distant", onHost{r.visitor}, withPort(s1.Addresses(), 81))
}

// listenAsHost stands in for sshd until the returned function is called.
func listenAsHost(c *harness.Cluster, host *harness.Host, port uint16) (stop func()) {
	listener, err := host.Lab.Listen("tcp", netip.AddrPortFrom(netip.IPv6Unspecified(), port).String())
	c.Must(err)
	server := &http.Server{ReadHeaderTimeout: harness.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(harness.Answer{Pod: "host"})
	})}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

func wantHostAnswers(t *testing.T, from dialler, addresses []string) {
	t.Helper()
	for _, address := range addresses {
		if answer, err := from.call("tcp", address); answer.Pod != "host" {
			t.Fatalf("%s got %+v, %v at %s, want the host's own listener", from, answer, err, address)
		}
	}
}

func (r *relays) balancerLeavesOthersPorts(t *testing.T, c *harness.Cluster) {
	a1, s1, visitor := r.server.host, r.distant.host, onHost{r.visitor}
	put(t, c, servicesPath, "older", balancer("server", 22))
	put(t, c, servicesPath, "a-newer", balancer("friend", 22))
	put(t, c, servicesPath, "greedy", balancer("friend", 6443))
	wantWarning(c, "a-newer", "TCP port 22 is held by the Service default/older")
	wantWarning(c, "greedy", "TCP port 6443 is Muster's own")
	wantListed(c, "older", a1.Addresses(), s1.Addresses())
	wantListed(c, "a-newer")
	wantListed(c, "greedy")
	wantAnswered(c, "server", visitor, withPort(a1.Addresses(), 22))
	c.Must(c.Call(http.MethodDelete, servicesPath+"/older", nil, nil))
	wantAnswered(c, "friend", visitor, withPort(a1.Addresses(), 22))

	// A listener has its port from its first moment, and keeps it while it restarts.
	stop := listenAsHost(c, a1, 22)
	defer stop()
	for _, from := range []dialler{visitor, onHost{s1}, r.distant} {
		wantHostAnswers(t, from, withPort(a1.Addresses(), 22))
	}
	wantWarning(c, "a-newer", "has TCP port 22 on a1")
	wantListed(c, "a-newer", s1.Addresses())
	wantHostAnswers(t, onHost{a1}, withPort(a1.Addresses(), 22))
	stop()
	put(t, c, servicesPath, "later", balancer("server", 23))
	wantAnswered(c, "server", visitor, withPort(a1.Addresses(), 23))
	c.Must(checkPaths(path{visitor, "tcp", withPort(a1.Addresses(), 22), false}))
	wantAnswered(c, "friend", visitor, withPort(s1.Addresses(), 22))
}
