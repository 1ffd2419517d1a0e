//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goccy/go-yaml"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/workload/call"
	"muster/test/workload/image"
)

// TestPoliciesAndBalancers shares two nodes and four pods among its stories.
func TestPoliciesAndBalancers(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	r := startRelays(c)
	c.Run("ingress", r.ingressIsFiltered)
	c.Run("other addresses", r.otherAddressesAreNoWayRound)
	c.Run("other nodes' pods", r.nodeLearnsOnlyOutlines)
	c.Run("egress", r.egressIsFiltered)
	c.Run("new pod", r.newPodIsIsolatedFromTheStart)
	c.Run("load balancer", r.balancerAnswersOnEveryNode)
	c.Run("local traffic", r.localBalancerKeepsTheClientsAddress)
	c.Run("source ranges and node ports", r.sourceRangesCoverNodePorts)
	c.Run("port conflicts", r.balancerLeavesOthersPorts)
}

// relay is a pod that calls others when its node tells it to.
type relay struct {
	name      string
	host      *harness.Host
	addresses []netip.Addr
}

// relays are server, friend and stranger on a1, and distant, which is labelled like friend, on s1.
type relays struct {
	server, friend, stranger, distant relay
	// visitor is no member of the cluster.
	visitor *harness.Host
}

func relayManifest(name, node, role string) image.Object {
	return image.Object{
		"apiVersion": "v1", "kind": "Pod", "metadata": image.Object{"name": name, "labels": image.Object{"app": name, "role": role}},
		"spec": image.Object{"nodeName": node, "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false, "containers": []image.Object{{
			"name": "relay", "image": image.Name, "imagePullPolicy": "Never", "args": []string{"relay"},
			"ports":           []image.Object{{"name": "second", "containerPort": 8081}},
			"securityContext": image.Object{"capabilities": image.Object{"add": []string{"NET_ADMIN"}}},
		}}},
	}
}

func createPod(c *harness.Cluster, manifest image.Object) {
	c.Eventually("the pod is admitted", func() error { return c.Call(http.MethodPost, "/api/v1/namespaces/default/pods", manifest, nil) })
}

func awaitRelay(c *harness.Cluster, name string, host *harness.Host) relay {
	r := relay{name: name, host: host}
	c.Eventually(name+" answers its node", func() error {
		var pod struct {
			Status struct{ PodIPs []struct{ IP netip.Addr } }
		}
		if err := c.Call(http.MethodGet, "/api/v1/namespaces/default/pods/"+name, nil, &pod); err != nil || len(pod.Status.PodIPs) == 0 {
			return errors.Join(err, errors.New("it has no address"))
		}
		r.addresses = nil
		for _, entry := range pod.Status.PodIPs {
			r.addresses = append(r.addresses, entry.IP)
		}
		_, err := onHost{host}.call("tcp", r.at(8080)[0])
		return err
	})
	return r
}

func startRelays(c *harness.Cluster) *relays { return startRelaysOn(c, c.Server("s1"), c.Host("a1")) }

// startRelaysOn joins a1 to the cluster of s1.
func startRelaysOn(c *harness.Cluster, s1, a1 *harness.Host) *relays {
	a1.Join(cluster.Agent, c.Token(cluster.Agent))
	createPod(c, relayManifest("distant", "s1", "friend"))
	a1.WantReady()
	for _, name := range []string{"server", "friend", "stranger"} {
		createPod(c, relayManifest(name, "a1", name))
	}
	return &relays{awaitRelay(c, "server", a1), awaitRelay(c, "friend", a1), awaitRelay(c, "stranger", a1), awaitRelay(c, "distant", s1), c.Host("visitor")}
}

func withPort(addresses []netip.Addr, port uint16) (targets []string) {
	for _, address := range addresses {
		targets = append(targets, netip.AddrPortFrom(address, port).String())
	}
	return targets
}

// at returns the pod's address in each family.
func (r relay) at(port uint16) []string { return withPort(r.addresses, port) }

type dialler interface {
	fmt.Stringer
	call(network, address string) (harness.Answer, error)
}

// errNoRelay tells a pod that could not be asked from a call that was blocked.
var errNoRelay = errors.New("the calling pod does not answer its node")

func (r relay) String() string { return r.name }

func (r relay) call(network, address string) (harness.Answer, error) {
	return r.callAs("", network, address)
}

func (r relay) callAs(source, network, address string) (harness.Answer, error) {
	var reply struct {
		harness.Answer
		Error string
	}
	page, err := r.host.Get("http://" + r.at(8080)[0] + "/?" + url.Values{"from": {source}, "network": {network}, "to": {address}}.Encode())
	if err != nil {
		return reply.Answer, errors.Join(errNoRelay, err)
	}
	if err = json.Unmarshal([]byte(page), &reply); err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return reply.Answer, err
}

type onHost struct{ *harness.Host }

func (h onHost) String() string { return h.Name }

func (h onHost) call(network, address string) (answer harness.Answer, err error) {
	page, err := call.Workload(h.Lab.Dial, network, address)
	if err == nil {
		err = json.Unmarshal(page, &answer)
	}
	return answer, err
}

// path is a call that should get through, or should not.
type path struct {
	from    dialler
	network string
	to      []string
	open    bool
}

// checkPaths tries all at once, since each closed one takes a timeout.
func checkPaths(paths ...path) error {
	var calls sync.WaitGroup
	errs := make([]error, len(paths))
	for i, p := range paths {
		calls.Go(func() {
			for _, address := range p.to {
				if _, err := p.from.call(p.network, address); (err == nil) != p.open || errors.Is(err, errNoRelay) {
					errs[i] = fmt.Errorf("%s to %s %s: want open=%v, got %w", p.from, p.network, address, p.open, err)
				}
			}
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

func wantPaths(c *harness.Cluster, what string, paths ...path) {
	c.Eventually(what, func() error { return checkPaths(paths...) })
}

// put makes or changes an object of the default namespace until the test ends. The spec is in YAML.
func put(t *testing.T, c *harness.Cluster, collection, name, spec string) {
	var parsed image.Object
	c.Must(yaml.Unmarshal([]byte(strings.ReplaceAll(spec, "\n\t\t", " ")), &parsed))
	object := image.Object{"metadata": image.Object{"name": name}, "spec": parsed}
	if c.Call(http.MethodGet, collection+"/"+name, nil, nil) == nil {
		c.Must(c.Call(http.MethodPut, collection+"/"+name, object, nil))
		return
	}
	c.Must(c.Call(http.MethodPost, collection, object, nil))
	t.Cleanup(func() {
		if !t.Failed() {
			_ = c.Call(http.MethodDelete, collection+"/"+name, nil, nil) // the story may have deleted it
		}
	})
}

const (
	policiesPath = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
	servicesPath = "/api/v1/namespaces/default/services"
	friendsOnly  = `{podSelector: {matchLabels: {role: server}}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]}`
)

func nodesMayReadPods(c *harness.Cluster) bool {
	return c.TryKubectl("auth", "can-i", "list", "pods", "--all-namespaces", "--as=system:kube-proxy").Code == 0
}

func (r *relays) ingressIsFiltered(t *testing.T, c *harness.Cluster) {
	a1, s1 := onHost{r.server.host}, onHost{r.distant.host}
	wantPaths(c, "all is open", path{r.stranger, "tcp", r.server.at(8080), true}, path{r.distant, "udp", r.server.at(8080), true})
	if tables := a1.Output("nft", "list", "tables"); strings.Contains(tables, "muster-policy") || nodesMayReadPods(c) {
		t.Errorf("with no policy, nodes may read pods or have rules for them: %s", tables)
	}
	put(t, c, policiesPath, "server", `
podSelector: {matchLabels: {role: server}}
ingress:
- from: [{podSelector: {matchLabels: {role: friend}}}]
  ports: [{port: second}, {protocol: UDP, port: 8000, endPort: 8100}, {protocol: SCTP, port: 9}]`)
	wantPaths(c, "only friends get in",
		path{r.friend, "tcp", r.server.at(8081), true}, path{r.friend, "udp", r.server.at(8080), true}, path{r.friend, "tcp", r.server.at(8080), false},
		path{r.distant, "tcp", r.server.at(8081), true}, path{r.distant, "tcp", r.server.at(8080), false},
		path{r.stranger, "tcp", r.server.at(8081), false}, path{r.stranger, "udp", r.server.at(8080), false},
		path{a1, "tcp", r.server.at(8080), true}, path{s1, "tcp", r.server.at(8081), false},
		path{r.server, "tcp", r.stranger.at(8080), true}, path{r.server, "udp", r.distant.at(8080), true})

	c.Kubectl("label", "pod", "distant", "role=former", "--overwrite")
	wantPaths(c, "a label's change counts", path{r.distant, "tcp", r.server.at(8081), false}, path{r.friend, "tcp", r.server.at(8081), true})
	c.Kubectl("label", "pod", "distant", "role=friend", "--overwrite")
}

func (r *relays) otherAddressesAreNoWayRound(t *testing.T, c *harness.Cluster) {
	shell := func(pod, script string) string {
		result := c.Exec(pod, "sh", "-ec", script)
		c.Must(result.Err())
		return strings.TrimSpace(result.Stdout)
	}
	// The stranger borrows the address of a friend on another node, and tries the addresses that every pod has.
	linkLocal := shell("server", `ip -6 address show dev eth0 scope link | awk '/inet6/ { sub("/.*", "", $2); print $2 }'`)
	attempts := [][2]string{{"", "[ff02::1%eth0]:8080"}, {"", "[" + linkLocal + "%eth0]:8080"}}
	for i, borrowed := range r.distant.addresses {
		change := fmt.Sprintf("ip address %%s %s dev lo", netip.PrefixFrom(borrowed, borrowed.BitLen()))
		shell("stranger", fmt.Sprintf(change, "add"))
		defer shell("stranger", fmt.Sprintf(change, "del"))
		if attempts = append(attempts, [2]string{borrowed.String(), r.server.at(8080)[i]}); borrowed.Is4() {
			attempts = append(attempts, [2]string{"", "255.255.255.255:8080"})
		}
	}
	heard := func() int { return strings.Count(c.Kubectl("logs", "server"), "datagram from") }
	wantHeard := func(want int) error {
		before := heard()
		var sending sync.WaitGroup
		for _, attempt := range attempts {
			sending.Go(func() { _, _ = r.stranger.callAs(attempt[0], "udp", attempt[1]) })
		}
		sending.Wait()
		if got := heard() - before; got != want {
			return fmt.Errorf("the server has heard %d of %v, want %d", got, attempts, want)
		}
		return nil
	}
	c.Eventually("with no policy, each attempt gets through", func() error { return wantHeard(len(attempts)) })
	put(t, c, policiesPath, "server", friendsOnly)
	friends := []path{{r.friend, "udp", r.server.at(8080), true}, {r.distant, "udp", r.server.at(8080), true}}
	wantPaths(c, "only friends get in", append(friends, path{r.stranger, "udp", r.server.at(8080), false})...)
	c.Must(wantHeard(0))
	c.Must(checkPaths(friends...))
}

func serviceAddresses(c *harness.Cluster, namespace, name string, port uint16) []string {
	var service struct {
		Spec struct{ ClusterIPs []netip.Addr }
	}
	c.Must(c.Call(http.MethodGet, "/api/v1/namespaces/"+namespace+"/services/"+name, nil, &service))
	return withPort(service.Spec.ClusterIPs, port)
}

func (r *relays) egressIsFiltered(t *testing.T, c *harness.Cluster) {
	from := r.stranger
	dns, api := serviceAddresses(c, "kube-system", "kube-dns", 53), serviceAddresses(c, "default", "kubernetes", 443)
	kubelet, outside := withPort(from.host.Addresses()[:1], 10250), withPort(r.visitor.Addresses(), 80)
	r.visitor.Serve(80, func(http.ResponseWriter, *http.Request) {})
	allow := func(rules string, open ...string) {
		put(t, c, policiesPath, "stranger", `{podSelector: {matchLabels: {role: stranger}}, policyTypes: [Egress], egress: [`+rules+`]}`)
		paths := []path{{r.friend, "tcp", from.at(8080), true}}
		for name, to := range map[string][]string{"dns": dns, "api": api, "kubelet": kubelet, "outside": outside, "friend": r.friend.at(8081), "distant": r.distant.at(8081)} {
			paths = append(paths, path{from, "connect", to, slices.Contains(open, name)})
		}
		wantPaths(c, fmt.Sprint("the pod reaches only ", open), paths...)
	}
	allow("")
	allow(`{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}, podSelector: {matchLabels: {k8s-app: kube-dns}}}],
		ports: [{port: 53}, {port: 53, protocol: UDP}]}, {to: [{podSelector: {}}], ports: [{port: second}]}`, "dns", "friend", "distant")
	c.Must(c.Exec(from.name, "workload", "resolve", "kubernetes.default.svc.cluster.local.").Err())
	server := r.distant.host.Addresses()[0]
	allow(fmt.Sprintf(`{to: [{ipBlock: {cidr: "%s"}}], ports: [{port: 6443}]}`, netip.PrefixFrom(server, server.BitLen())), "api")
	var blocks []string
	for _, own := range from.host.Addresses() {
		lan, _ := own.Prefix(own.BitLen() * 3 / 4)
		blocks = append(blocks, fmt.Sprintf(`{ipBlock: {cidr: "%s", except: ["%s"]}}`, lan, netip.PrefixFrom(own, own.BitLen())))
	}
	allow(`{to: [`+strings.Join(blocks, ",")+`]}`, "api", "outside")
}

// startConfined makes a policy and, at once, a pod whose first act is to try what it forbids.
func (r *relays) startConfined(t *testing.T, c *harness.Cluster, name string) {
	put(t, c, policiesPath, name, fmt.Sprintf(`{podSelector: {matchLabels: {app: %s}}, policyTypes: [Ingress, Egress],
		egress: [{to: [{podSelector: {matchLabels: {app: friend}}}]}]}`, name))
	manifest := relayManifest(name, "a1", "confined")
	spec := manifest["spec"].(image.Object)
	spec["restartPolicy"], spec["initContainers"] = "Never", []image.Object{{
		"name": "first", "image": image.Name, "imagePullPolicy": "Never",
		"command": []string{"sh", "-c", `! timeout 1 workload fetch "http://$0" && workload fetch "http://$1"`, r.stranger.at(8080)[0], r.friend.at(8080)[0]},
	}}
	createPod(c, manifest)
}

func (r *relays) wantConfined(c *harness.Cluster, name string) {
	pod := awaitRelay(c, name, r.server.host)
	c.Must(checkPaths(path{r.friend, "tcp", pod.at(8080), false}, path{pod, "tcp", r.stranger.at(8080), false}))
}

func (r *relays) newPodIsIsolatedFromTheStart(t *testing.T, c *harness.Cluster) {
	c.Eventually("the last policy's rules are gone", func() error {
		if tables := r.server.host.Output("nft", "list", "tables"); strings.Contains(tables, "muster-policy") {
			return errors.New(tables)
		}
		return nil
	})
	r.startConfined(t, c, "newcomer")
	r.wantConfined(c, "newcomer")
}
