//go:build e2e && long

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/mock"
	"muster/test/workload/image"
)

// capture returns a function that ends it, and gives the frames.
func capture(c *harness.Cluster, open func() (*os.File, error)) func() []byte {
	socket, err := open()
	c.Must(err)
	var frames bytes.Buffer
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.CopyBuffer(struct{ io.Writer }{&frames}, struct{ io.Reader }{socket}, make([]byte, 1<<16))
	}()
	return func() []byte {
		c.Must(socket.Close())
		<-done
		return frames.Bytes()
	}
}

func TestEveryPairOfRouters(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	const none lab.RouterKind = "none"
	s1 := c.Server("s1")
	hosts, kinds, sites := []*harness.Host{s1, c.Host("open")}, []lab.RouterKind{none, none}, []int{0, 0}
	for i, kind := range []lab.RouterKind{lab.PortsKept, lab.PortsKept, lab.PortsScrambled, lab.PortsScrambled, lab.UDPBlocked, lab.UDPBlocked} {
		name := fmt.Sprint(kind, "-", i%2+1)
		router := addRouter(c, name, kind)
		hosts, kinds, sites = append(hosts, c.Host(name, lab.Behind(router))), append(kinds, kind), append(sites, i+1)
		if name == "udp-blocked-2" {
			hosts, kinds, sites = append(hosts, c.Host("neighbour", lab.Behind(router))), append(kinds, kind), append(sites, i+1)
		}
	}
	onSwitch, onRelay := capture(c, c.Lab.Capture), capture(c, s1.Lab.Capture)
	joinAll(c, hosts[1:]...)
	var pods []harness.Pod
	for _, h := range hosts {
		pods = append(pods, c.WantPodRuns(h))
	}
	for i, from := range hosts {
		for j, to := range hosts {
			a, b := kinds[i], kinds[j]
			direct := sites[i] == sites[j] || a != lab.UDPBlocked && b != lab.UDPBlocked && (a == none || b == none || a == lab.PortsKept && b == lab.PortsKept)
			if i != j {
				wantWay(c, from, to, direct, pods[j])
			}
		}
	}

	c.Run("nobody on the way can read", func(t *testing.T, c *harness.Cluster) {
		// What a node's supervisor passes on is all that the relay gets, once TLS is off.
		blocked := c.On("udp-blocked-1")
		trace := blocked.Lab.Service("trace")
		c.Must(trace.Start([]string{"sh", "-c", `exec strace -f -e trace=read,write -s 70000 -o /root/trace -p "$(pgrep -f '^muster agent')"`}))
		c.Eventually("the trace has begun", func() error { return blocked.Run("test", "-s", "/root/trace").Err() })
		secret, open := rand.Text(), rand.Text()
		for _, pair := range [][2]int{{2, 3}, {6, 7}, {6, 2}} {
			c.Must(testkit.Err(hosts[pair[0]].Get(pods[pair[1]].URL() + "/" + secret)))
			wantPodsSeeEachOther(t, c, pods[pair[0]], pods[pair[1]])
		}
		s1.Serve(80, func(http.ResponseWriter, *http.Request) {})
		c.Must(testkit.Err(blocked.Get("http://" + s1.At(80) + "/" + open)))
		c.Eventually("the trace has relayed probes", func() error { return blocked.Run("grep", "-qF", `mus\1`, "/root/trace").Err() })
		blocked.Shell(`pkill strace; ! grep -F "$1" /root/trace`, secret)
		for place, frames := range map[string][]byte{"switch": onSwitch(), "relay": onRelay()} {
			if !bytes.Contains(frames, []byte(open)) || bytes.Contains(frames, []byte(secret)) {
				t.Errorf("on the %s: what went outside is %v, and what went to a pod is %v", place, bytes.Contains(frames, []byte(open)), bytes.Contains(frames, []byte(secret)))
			}
		}
	})
	c.Run("sites with the same addresses", func(t *testing.T, c *harness.Cluster) {
		testkit.Equal(t, hosts[2].Addresses(), hosts[6].Addresses())
		hostNetworkIsReached(t, c, hosts[2], 81, pods[6], pods[3])
		hostNetworkIsReached(t, c, hosts[6], 82, pods[2], pods[8])
	})
	c.Run("a webhook on the network of one of them", func(t *testing.T, c *harness.Cluster) {
		certificate, key := selfSigned(c, "gate.default.svc")
		c.Apply(fmt.Sprintf(webhookSecret, certificate, key))
		runPodWith(c, image.Pod{Name: "gate", Node: hosts[7].Name, HostPort: 8080, Secret: "gate", Args: []string{"webhook", "/secret/cert", "/secret/key"}}, image.Object{"hostNetwork": true}, nil)
		wantWebhookRefuses(t, c, certificate, hosts[7].Name)
	})
}

func TestTheMeshOutlastsItsFaults(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	servers := []*harness.Host{c.Server("s1", harness.NoPods), c.Server("s2", harness.NoPods), c.Server("s3", harness.NoPods)}
	home, office := addRouter(c, "home", lab.PortsKept), addRouter(c, "office", lab.PortsKept)
	a1, a2 := c.Host("a1", lab.Behind(home)), c.Host("a2", lab.Behind(office))
	joinAll(c, a1, a2)
	first, second := c.WantPodRuns(a1), c.WantPodRuns(a2)
	// The request is too large for one packet.
	wantTalk := func() {
		c.WantAnswer(second.Name(), a1, second.URL()+"/"+strings.Repeat("x", 8000))
		c.WantAnswer(first.Name(), a2, first.URL()+"/"+strings.Repeat("x", 8000))
	}
	wantWay(c, a1, a2, true, second)

	c.Run("every server is down", func(_ *testing.T, _ *harness.Cluster) {
		for _, server := range servers {
			server.PowerOff()
		}
		a1.WantFinding(finding.NoRoute)
		wantTalk()
		for _, server := range servers {
			server.Boot()
		}
		a1.WantWell()
		a2.WantWell()
	})
	for name, fault := range map[string]func() error{"a router forgets": home.Forget, "a router is renumbered": office.Renumber} {
		c.Run(name, func(_ *testing.T, c *harness.Cluster) {
			c.Must(fault())
			wantTalk()
			wantWay(c, a1, a2, true, second)
		})
	}
	c.Run("large packets vanish", func(_ *testing.T, c *harness.Cluster) {
		c.Must(home.Nft(`table inet narrow { chain forward { type filter hook forward priority -10; meta length > 1300 drop; }; }` + "\n"))
		wantTalk()
		c.Must(home.Nft("delete table inet narrow\n"))
	})
	c.Run("UDP is blocked, and then the relay dies", func(t *testing.T, c *harness.Cluster) {
		c.Must(home.Nft(`table inet strict { chain forward { type filter hook forward priority -10; meta l4proto udp drop; }; }` + "\n"))
		wantWay(c, a1, a2, false, second)
		said := a1.Output("muster", "ping", "a2", "--count", "2")
		for _, server := range servers {
			if strings.Contains(said[strings.LastIndex(said, "a2: "):], "relayed by "+server.Name) {
				server.PowerOff()
				wantTalk()
				return
			}
		}
		t.Errorf("ping names no relay: %s", said)
	})
	c.Run("the process is killed, and its device deleted", func(_ *testing.T, _ *harness.Cluster) {
		for _, damage := range []string{"pkill -KILL -f '^mesh '", "ip link delete muster-mesh", "ip -4 route flush dev muster-mesh; ip -6 route flush dev muster-mesh"} {
			a2.Shell(damage)
			wantTalk()
		}
	})
}

func TestSitesOfOneFamilyEachAndOneBehindAProxy(t *testing.T) {
	c := harness.StartExactly(t, lab.Dual)
	s1 := c.Server("s1", harness.NoPods)
	four, six := c.Host("four", lab.WithFamily(lab.IPv4)), c.Host("six", lab.WithFamily(lab.IPv6))
	joinAll(c, four, six)

	gateway, walled := c.Host("gateway"), c.Host("walled", lab.Behind(addRouter(c, "firm", lab.UDPBlocked)))
	proxy, err := mock.TCP(t.Context(), gateway.Lab, mock.Proxy(func(target string) func(net.Conn) { return mock.Forward(t.Context(), gateway.Lab, target) }))
	c.Must(err)
	c.Drop(lab.Traffic{From: walled.Name, To: s1.Name})
	walled.Join(cluster.Agent, c.Token(cluster.Agent), "--cluster-proxy", "http://"+proxy.String())
	walled.WantReady()

	hosts := []*harness.Host{four, six, walled}
	pods := []harness.Pod{c.WantPodRuns(four), c.WantPodRuns(six), c.WantPodRuns(walled)}
	for i, from := range pods {
		to := pods[(i+1)%len(pods)]
		addresses := strings.Fields(c.Kubectl("get", "pod", to.Name(), "-o", "jsonpath={.status.podIPs[*].ip}"))
		testkit.Equal(t, len(addresses), 2)
		for _, address := range addresses {
			c.WantAnswer(to.Name(), c.From(from), "http://"+netip.AddrPortFrom(netip.MustParseAddr(address), 8080).String())
		}
		wantWay(c, hosts[i], hosts[(i+1)%len(pods)], false, to)
	}
	wantOutput(t, four.Muster("node", "list"), true, "give four and six addresses in the same IP family")
	six.Reboot()
	six.WantWell()
	for _, lacking := range hosts[:2] {
		s1.TypeFix(c.WantFailure(s1.Report("config", "set", "flannel-backend", "vxlan"), finding.AddressFamilyMissing, lacking.Name), harness.Fix{})
	}
	s1.Output("muster", "config", "set", "flannel-backend", "vxlan")
}

func TestTheReleaseBeforeIsToldThatItHasNoMesh(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Server("s1"), c.Host("a1", lab.WithBinary(harness.Built(t, "build/earlier/muster", "long-test-inputs")))
	a1.Join(cluster.Agent, c.Token(cluster.Agent))
	a1.WantFixWorks(a1.WantFinding(finding.VersionSkew, "mesh"), harness.Fix{})
	a1.WantReady()
	wantPodsSeeEachOther(t, c, c.WantPodRuns(s1), c.WantPodRuns(a1))
	a1.PowerOff()
	s1.TypeFix(c.WantFailure(s1.Report("config", "set", "flannel-backend", "mesh"), finding.VersionSkew, `"a1"`), harness.Fix{})
	s1.Output("muster", "config", "set", "flannel-backend", "mesh")
	wantBackend(c, s1, "muster-mesh")
}
