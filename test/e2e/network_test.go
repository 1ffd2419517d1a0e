//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"muster/test/harness"
	"muster/test/workload/image"
)

func podsTalkAcrossNodes(t *testing.T, c *harness.Cluster) {
	pods := webPods(c)
	for _, from := range pods {
		for _, to := range pods {
			if from.Name() == to.Name() {
				continue
			}
			if answer := c.WantAnswer(to.Name(), c.From(from), to.URL()); answer.Caller != from.Status.PodIP {
				t.Errorf("%s saw %s, want the caller's own %s", to.Name(), answer.Caller, from.Status.PodIP)
			}
		}
	}
}

// wantEveryPodAnswers asks until the Service has chosen each of the pods.
func wantEveryPodAnswers(c *harness.Cluster, pods map[string]harness.Pod, from harness.Client, url string) {
	heard := map[string]bool{}
	c.Eventually("every web pod answers at "+url, func() error {
		answer, err := harness.Ask(from, url)
		if err != nil {
			return err
		}
		heard[answer.Pod] = true
		for node, pod := range pods {
			if !heard[pod.Name()] {
				return fmt.Errorf("the one on %s has not", node)
			}
		}
		return nil
	})
}

func wantResolves(c *harness.Cluster, from harness.Pod, name, want string) {
	c.Eventually(name+" resolves on "+from.Spec.NodeName, func() error {
		if result := c.Exec(from.Name(), "workload", "resolve", name); !slices.Contains(strings.Fields(result.Stdout), want) {
			return fmt.Errorf("got %+v, want %s", result, want)
		}
		return nil
	})
}

func serviceNameLeadsToEveryNode(_ *testing.T, c *harness.Cluster) {
	pods := webPods(c)
	clusterIP := c.Kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
	for _, pod := range pods {
		wantResolves(c, pod, "web.default.svc.cluster.local.", clusterIP)
	}
	wantEveryPodAnswers(c, pods, c.From(pods["a1"]), "http://web")
	wantEveryPodAnswers(c, pods, c.On("a2"), "http://"+net.JoinHostPort(clusterIP, "80"))
}

func nodePortWorksOnEveryNode(_ *testing.T, c *harness.Cluster) {
	pods, visitor := webPods(c), c.Host("node-port-visitor")
	for _, node := range nodes {
		wantEveryPodAnswers(c, pods, visitor, "http://"+c.On(node).At(30080))
	}
}

func hostPortIsPublished(t *testing.T, c *harness.Cluster) {
	a1, visitor := c.On("a1"), c.Host("host-port-visitor")
	pod := c.RunPod(a1, image.Pod{Name: "published", HostPort: 8088})
	if answer := c.WantAnswer(pod.Name(), visitor, "http://"+a1.At(8088)); answer.Caller != visitor.Addresses()[0] {
		t.Errorf("the pod saw %s, want the visitor's %s", answer.Caller, visitor.Addresses()[0])
	}
	if _, err := visitor.Get("http://" + c.On("a2").At(8088)); err == nil {
		t.Error("the port is also published on a2")
	}
}

func outboundTrafficHasTheNodesAddress(t *testing.T, c *harness.Cluster) {
	site := c.Host("site")
	site.Serve(80, func(w http.ResponseWriter, r *http.Request) {
		caller, _ := netip.ParseAddrPort(r.RemoteAddr)
		_ = json.NewEncoder(w).Encode(harness.Answer{Pod: "site", Caller: caller.Addr()})
	})
	for node, pod := range webPods(c) {
		if answer, want := c.WantAnswer("site", c.From(pod), "http://"+site.At(80)), c.On(node).Addresses()[0]; answer.Caller != want {
			t.Errorf("the pod on %s was seen as %s, want %s", node, answer.Caller, want)
		}
	}
}

const outsideName = "printer.example.test."

var outsideAddress = netip.MustParseAddr("192.0.2.250")

// useLoopbackResolver makes the host like one with systemd-resolved: its only
// name server is on an address that means something else in a pod.
func useLoopbackResolver(t *testing.T, c *harness.Cluster, host *harness.Host) {
	serveNames(t, c, host, "127.0.0.53:53", answerQuery)
	host.WriteFile("/etc/resolv.conf", "nameserver 127.0.0.53\n", 0o644)
}

// serveNames answers DNS over UDP until the test ends.
func serveNames(t *testing.T, c *harness.Cluster, on *harness.Host, address string, answer func([]byte) ([]byte, error)) {
	socket, err := on.Lab.ListenPacket("udp", address)
	c.Must(err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			packet := make([]byte, 4096)
			n, client, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			go func(client net.Addr) {
				if reply, err := answer(packet[:n]); err == nil {
					_, _ = socket.WriteTo(reply, client)
				}
			}(client)
		}
	}()
}

func answerQuery(packet []byte) ([]byte, error) {
	var query dnsmessage.Message
	if err := query.Unpack(packet); err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, RecursionAvailable: true},
		Questions: query.Questions,
	}
	for _, question := range query.Questions {
		if !strings.EqualFold(question.Name.String(), outsideName) {
			reply.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 5},
				Body:   &dnsmessage.AResource{A: outsideAddress.As4()},
			})
		}
	}
	return reply.Pack()
}

func outsideNamesResolveThroughAStub(_ *testing.T, c *harness.Cluster) {
	wantResolves(c, webPods(c)["a2"], outsideName, outsideAddress.String())
}

func podCallsTheAPI(t *testing.T, c *harness.Cluster) {
	c.Kubectl("create", "serviceaccount", "reader")
	c.Kubectl("create", "role", "reader", "--verb=get", "--resource=services")
	c.Kubectl("create", "rolebinding", "reader", "--role=reader", "--serviceaccount=default:reader")
	pod := c.RunPod(c.On("a1"), image.Pod{Name: "reader", ServiceAccount: "reader"})
	c.Eventually("the pod reads a Service", func() error {
		if result := c.Exec(pod.Name(), "workload", "api", "/api/v1/namespaces/default/services/web"); result.Code != 0 || !strings.Contains(result.Stdout, "30080") {
			return fmt.Errorf("got %+v", result)
		}
		return nil
	})
	denied := c.Exec(pod.Name(), "workload", "api", "/api/v1/namespaces/default/secrets")
	if !strings.Contains(denied.Stderr, "403") || !strings.Contains(denied.Stdout, "system:serviceaccount:default:reader") {
		t.Errorf("listing Secrets: got %+v, want a 403 that names the account", denied)
	}
}
