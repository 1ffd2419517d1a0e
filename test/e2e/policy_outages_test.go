//go:build e2e && long

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/workload/call"
	"muster/test/workload/image"
)

func TestPoliciesAndBalancersInOutages(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	r := startRelays(c)
	c.Run("stalled child", r.podWaitsForAStalledChild)
	put(t, c, policiesPath, "server", friendsOnly)
	put(t, c, servicesPath, "web", balancer("friend", 80))
	c.Run("reused address", r.reusedAddressInheritsNothing)
	c.Run("refused rules", r.refusedRulesAreAFinding)
	c.Run("external address and host port", r.balancerKnowsOfNATAndHostPorts)
	c.Run("flushed rules", r.flushedRulesReturn)
	c.Run("restart with no server", r.rulesOutliveARestart)
	c.Run("static pods", r.staticPodsAreIsolatedWithNoServer)
	c.Run("switched off", r.switchedOffPartsLeaveNothing)
}

func (r *relays) guarded() []path {
	return []path{{r.stranger, "tcp", r.server.at(8080), false}, {r.friend, "tcp", r.server.at(8080), true}}
}

func (r *relays) podWaitsForAStalledChild(t *testing.T, c *harness.Cluster) {
	a1 := r.server.host
	child := component(t, a1.Status(), "network")
	a1.SignalPID(child.PID, syscall.SIGSTOP)
	r.startConfined(t, c, "patient")
	c.Eventually("the pod has been given an address", func() error {
		if ports := strings.Count(a1.Output("ip", "-o", "link", "show", "master", "muster0"), "veth"); ports < 4 {
			return fmt.Errorf("the bridge has %d ports", ports)
		}
		return nil
	})
	a1.SignalPID(child.PID, syscall.SIGKILL)
	r.wantConfined(c, "patient")
	c.Must(c.Call(http.MethodDelete, "/api/v1/namespaces/default/pods/patient", nil, nil))
}

func (r *relays) reusedAddressInheritsNothing(_ *testing.T, c *harness.Cluster) {
	a1, s1 := r.server.host, r.distant.host
	createPod(c, relayManifest("former", "a1", "friend"))
	former := awaitRelay(c, "former", a1)
	wantPaths(c, "the first holder is a friend", path{former, "tcp", r.server.at(8080), true})
	flow, err := s1.Lab.Dial(context.Background(), "udp", former.at(8080)[0])
	c.Must(err)
	defer flow.Close()
	c.Eventually("it has a flow with another node", func() error {
		_, err := call.Over(flow)
		return err
	})
	c.Kubectl("delete", "pod", "former")
	for i, address := range former.addresses {
		a1.Shell(`printf %s "$1" >"$(echo /run/muster/ipam/*)/last_reserved_ip.$2"`, address.Prev().String(), fmt.Sprint(i))
	}

	// The heir is isolated like the server, and so is no friend of it.
	createPod(c, relayManifest("heir", "a1", "server"))
	heir := awaitRelay(c, "heir", a1)
	if !slices.Equal(heir.addresses, former.addresses) {
		c.Must(fmt.Errorf("the heir has %v, not %v", heir.addresses, former.addresses))
	}
	if page, err := call.Over(flow); err == nil {
		c.Must(fmt.Errorf("the old flow is answered: %s", page))
	}
	c.Must(checkPaths(path{heir, "tcp", r.server.at(8080), false}, path{r.friend, "tcp", heir.at(8080), true}))
	c.Kubectl("delete", "pod", "heir", "--wait=false")
}

func (r *relays) flushedRulesReturn(_ *testing.T, c *harness.Cluster) {
	paths := append(r.guarded(), path{onHost{r.visitor}, "tcp", withPort(r.server.host.Addresses(), 80), true})
	wantPaths(c, "the rules are in force", paths...)
	r.server.host.Nft("delete table inet muster-policy\ndelete table inet muster-servicelb\n")
	wantPaths(c, "the rules are back", paths...)
}

func (r *relays) refusedRulesAreAFinding(_ *testing.T, c *harness.Cluster) {
	a1 := r.server.host
	wantPaths(c, "the rules are in force", r.guarded()...)
	// A chain cannot move to another hook, so nft fails as it would on a kernel that lacks a feature.
	a1.Nft("delete table bridge muster-policy\ntable bridge muster-policy { chain from_pods { type filter hook output priority 0; }; }\n")
	refused := a1.WantFinding(finding.HostUnsupported, "network-policy")
	a1.Nft("delete table bridge muster-policy\n")
	a1.WantCleared(refused)
}

func (r *relays) balancerKnowsOfNATAndHostPorts(_ *testing.T, c *harness.Cluster) {
	external := netip.MustParseAddr("192.0.2.230")
	if !r.visitor.Addresses()[0].Is4() {
		external = netip.MustParseAddr("fd00:1ab::230")
	}
	a2 := c.Guest()
	a2.Join(cluster.Agent, c.Token(cluster.Agent), "--node-external-ip", external.String())
	a2.WantReady()
	a1, s1 := r.server.host, r.distant.host
	wantListed(c, "web", a1.Addresses(), s1.Addresses(), []netip.Addr{external}, a2.Addresses()[1:])
	wantAnswered(c, "friend", onHost{r.visitor}, withPort(a2.Addresses(), 80))
	wantAnswered(c, "friend", onHost{a2}, withPort([]netip.Addr{external}, 80))

	c.RunPod(a2, image.Pod{Name: "published", HostPort: 80})
	wantWarning(c, "web", "has TCP port 80 on "+a2.Name)
	wantListed(c, "web", a1.Addresses(), s1.Addresses())
	c.WantAnswer("published", r.visitor, "http://"+a2.At(80))
	c.Must(s1.Muster("node", "remove", a2.Name, "--yes").Err())
}

func (r *relays) rulesOutliveARestart(t *testing.T, c *harness.Cluster) {
	a1, s1 := r.server.host, r.distant.host
	paths := append(r.guarded(), path{r.distant, "tcp", r.server.at(8080), true}, path{onHost{r.visitor}, "tcp", withPort(a1.Addresses(), 80), true})
	wantPaths(c, "the rules are in force", paths...)
	s1.Stop()
	a1.Kill()
	c.Must(checkPaths(paths...))
	stop := listenAsHost(c, a1, 80)
	wantHostAnswers(t, onHost{r.visitor}, withPort(a1.Addresses(), 80))
	stop()

	// Only a child that has recalled the cluster can put the table back.
	a1.Nft("delete table bridge muster-policy\n")
	a1.Restart()
	c.Eventually("the new child has written its rules", func() error { return a1.Run("nft", "list", "table", "bridge", "muster-policy").Err() })
	c.Must(checkPaths(paths...))
	s1.Restart()
	s1.WantReady()
}

func (r *relays) staticPodsAreIsolatedWithNoServer(_ *testing.T, c *harness.Cluster) {
	a1, s1 := r.server.host, r.distant.host
	wantListed(c, "web", a1.Addresses(), s1.Addresses())
	a1.PowerOff()
	wantListed(c, "web", s1.Addresses())
	s1.Cut()
	roles := []string{"server", "friend", "stranger"}
	for _, role := range roles {
		manifest, err := json.Marshal(relayManifest("static-"+role, "", role))
		c.Must(err)
		a1.WriteFile("/var/lib/muster/static-pods/"+role+".json", string(manifest), 0o600)
	}
	a1.Boot()

	// With no server to ask, the pods are found at the addresses that follow those of the last boot.
	static := map[string]relay{}
	c.Eventually("the static pods run", func() error {
		for _, lease := range strings.Fields(a1.Run("ls", "/run/muster/ipam/muster").Stdout) {
			if address, err := netip.ParseAddr(lease); err == nil && address.Is4() == r.server.addresses[0].Is4() {
				pod := relay{lease, a1, []netip.Addr{address}}
				if answer, err := (onHost{a1}).call("tcp", pod.at(8080)[0]); err == nil {
					static[answer.Pod] = pod
				}
			}
		}
		if len(static) < len(roles) {
			return fmt.Errorf("only %v answer", static)
		}
		return nil
	})
	server := static["static-server-a1"]
	c.Must(checkPaths(path{static["static-stranger-a1"], "tcp", server.at(8080), false}, path{static["static-friend-a1"], "tcp", server.at(8080), true}))
	for _, pod := range static {
		if slices.Contains(slices.Concat(r.server.addresses, r.friend.addresses, r.stranger.addresses), pod.addresses[0]) {
			c.Must(fmt.Errorf("%s, which other nodes still take for an old pod's, has been given out again", pod))
		}
	}

	s1.Heal()
	wantListed(c, "web", a1.Addresses(), s1.Addresses())
	r.server, r.friend, r.stranger = awaitRelay(c, "server", a1), awaitRelay(c, "friend", a1), awaitRelay(c, "stranger", a1)
	wantPaths(c, "the other pods are back under their policy", r.guarded()...)
}

func (r *relays) switchedOffPartsLeaveNothing(t *testing.T, c *harness.Cluster) {
	a1, s1 := r.server.host, r.distant.host
	s1.Stop()
	s1.Start("server", "--disable=servicelb", "--disable-network-policy", "--disable-kube-proxy")
	s1.WantReady()
	wantListed(c, "web")
	for _, host := range []*harness.Host{s1, a1} {
		c.Eventually("the tables are gone from "+host.Name, func() error {
			if tables := host.Output("nft", "list", "tables"); strings.Contains(tables, "muster-") || strings.Contains(tables, "kube-proxy") {
				return errors.New(tables)
			}
			return nil
		})
	}
	if nodesMayReadPods(c) {
		t.Error("nodes may still read pods")
	}
	pod := c.WantPodRuns(a1)
	c.WantAnswer(pod.Name(), s1, pod.URL())
	wantPaths(c, "nothing is filtered", path{r.stranger, "tcp", r.server.at(8080), true})

	// Another implementation's address stays.
	c.Kubectl("patch", "service", "web", "--subresource=status", "--type=merge", "-p", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.240"}]}}}`)
	s1.Stop()
	s1.Restart()
	s1.WantReady()
	c.WantPodRuns(a1)
	wantListed(c, "web", []netip.Addr{netip.MustParseAddr("192.0.2.240")})
	if conditions := c.Kubectl("get", "service", "web", "-o", "jsonpath={.status.conditions}"); strings.Contains(conditions, "muster") {
		t.Errorf("the Service still has %s", conditions)
	}
}
