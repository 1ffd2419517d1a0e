//go:build e2e

package podnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"muster/internal/finding"
	"muster/internal/nstest"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/supervise"
)

// host is a node with no server in reach. It runs the programs that `make programs` leaves behind.
type host struct {
	Network
	t   *testing.T
	net nstest.Net
}

func newHost(t *testing.T, in nstest.Net, number int, stack []family) host {
	n := sample(t, stack...)
	n.Self, n.NodeKey = member(number, stack...), pki.NewKey()
	n.Self.WireGuardKey = WireGuardPublicKey(n.NodeKey)
	dir, err := filepath.Abs("../../build/" + runtime.GOARCH)
	must(t, err)
	n.Programs = payload.Programs{Dir: dir}
	n.ProxyKubeconfig = n.Paths.InRun("kubeconfig")
	n.DNSKubeconfig = n.ProxyKubeconfig
	must(t, os.WriteFile(n.ProxyKubeconfig, []byte(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}`), 0o600))
	return host{n, t, in}
}

func (h host) apply(peers ...Peer) {
	h.net.Do(func() error {
		_, err := h.Apply(peers)
		return err
	})
}

func (h host) start(process supervise.Process) (kill func()) {
	h.net.Do(func() error { return process.Prepare(h.t.Context()) })
	command := exec.CommandContext(h.t.Context(), process.Path, process.Args...)
	command.Args[0], command.Env, command.Stdout, command.Stderr = process.Name, process.Env, os.Stdout, os.Stderr
	h.net.Do(command.Start)
	return func() {
		must(h.t, command.Process.Kill())
		_ = command.Wait() // reports the kill
	}
}

// addPod runs the real bridge plugin on the real configuration.
func (h host) addPod(name string) nstest.Net {
	pod := h.net.Attach(name)
	pod.IP("link delete eth0")
	data, err := os.ReadFile(filepath.Join(ConfigDir(h.Paths), "10-muster.conflist"))
	must(h.t, err)
	var list struct {
		Name, CNIVersion string
		Plugins          []object
	}
	must(h.t, json.Unmarshal(data, &list))
	list.Plugins[0]["name"], list.Plugins[0]["cniVersion"] = list.Name, list.CNIVersion
	data, err = json.Marshal(list.Plugins[0])
	must(h.t, err)
	command := exec.Command(h.Programs.Path("bridge"))
	command.Env = []string{"CNI_COMMAND=ADD", "CNI_IFNAME=eth0", "CNI_CONTAINERID=" + name, "CNI_NETNS=/run/netns/" + name, "CNI_PATH=" + h.Programs.Dir}
	command.Stdin, command.Stdout = strings.NewReader(string(data)), os.Stdout
	h.net.Do(command.Run)
	return pod
}

// reflectSource answers each connection with the address that it came from, and
// with enough padding to need packets of full size.
func reflectSource(in nstest.Net, port uint16) {
	in.Do(func() error {
		listener, err := net.Listen("tcp", fmt.Sprint(":", port))
		go func() {
			for err == nil {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				_, _ = fmt.Fprintf(conn, "%-50000s", conn.RemoteAddr().(*net.TCPAddr).IP)
				_ = conn.Close()
			}
		}()
		return err
	})
}

func seenAs(from nstest.Net, address netip.Addr, port uint16) (source netip.Addr) {
	from.Do(func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(address, port).String(), 300*time.Millisecond)
		if err != nil {
			return nil
		}
		_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
		if reply, err := io.ReadAll(conn); err == nil {
			source, _ = netip.ParseAddr(strings.TrimSpace(string(reply)))
		}
		return conn.Close()
	})
	return source
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.After(30 * time.Second)
	for tick := time.Tick(20 * time.Millisecond); !holds(); {
		select {
		case <-tick:
		case <-deadline:
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func output(t *testing.T, program string, args ...string) string {
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func TestPodsTalkWithNoServer(t *testing.T) {
	for name, stack := range map[string][]family{"ipv4": {ipv4}, "ipv6": {ipv6}, "dual": {ipv4, ipv6}} {
		t.Run(name, func(t *testing.T) { nstest.Run(t, func(t *testing.T) { podsTalk(t, stack) }) })
	}
}

func podsTalk(t *testing.T, stack []family) {
	a := newHost(t, nstest.Here(t), 1, stack)
	b := newHost(t, a.net.Attach("wire"), 2, stack)
	for i := range stack {
		bits := a.Self.PodCIDRs[i].Bits()
		a.net.IP(fmt.Sprintf("address add %s/%d dev wire", a.Self.Addresses[i], bits))
		b.net.IP(fmt.Sprintf("address add %s/%d dev eth0", b.Self.Addresses[i], bits))
	}
	departed := member(3, stack...)
	a.apply(a.Self, b.Self, departed)
	b.apply(a.Self, b.Self)
	killA := a.start(a.ProxyProcess())
	b.start(b.ProxyProcess())
	podA, podB := a.addPod("pod-a"), b.addPod("pod-b")
	reflectSource(podB, 80)
	reflectSource(b.net, 80)
	reflectSource(a.net, a.BalancerPort)
	first := func(h host, i int) netip.Addr { return Gateway(h.Self.PodCIDRs[i]).Next() }
	wantOverlay := func(when string) {
		for i := range stack {
			eventually(t, "pods talk "+when, func() bool { return seenAs(podA, first(b, i), 80) == first(a, i) })
		}
	}
	wantOverlay("at first")

	for i := range stack {
		if got := seenAs(podA, b.Self.Addresses[i], 80); got != a.Self.Addresses[i] {
			t.Errorf("outside the cluster a pod is seen as %v", got)
		}
		b.net.IP(fmt.Sprintf("route add %s via %s", Gateway(a.Self.PodCIDRs[i]), a.Self.Addresses[i]))
		if seenAs(b.net, Gateway(a.Self.PodCIDRs[i]), a.BalancerPort).IsValid() {
			t.Error("the balancer answers a neighbour on the wire")
		}
	}
	if seenAs(podA, a.APIServiceIP, 443) != first(a, 0) || !seenAs(a.net, a.APIServiceIP, 443).IsValid() {
		t.Error("the API's Service address does not lead to the balancer")
	}

	killA()
	wantOverlay("while the process is down")
	a.apply(b.Self)
	a.start(a.ProxyProcess())
	eventually(t, "the peer that left meanwhile is forgotten", func() bool {
		tables := output(t, "sh", "-c", "ip -4 route; ip -6 route; ip neighbour; bridge fdb")
		return !strings.Contains(tables, departed.PodCIDRs[0].String()) && !strings.Contains(tables, deviceMAC(departed.ID, stack[0].vxlanDevice).String())
	})
	a.net.IP("link delete " + stack[0].vxlanDevice)
	wantOverlay("after the device was deleted")

	// b keeps its tunnel to a, and only its rules forget a.
	b.net.Do(func() error { return runNFT(b.rules(nil, nil)) })
	for i := range stack {
		if seenAs(podA, first(b, i), 80).IsValid() {
			t.Error("overlay packets are accepted from a machine that is no member")
		}
	}
}

func TestMeshNeedsNoServerOnALANAndOutlastsGarbageAndRestarts(t *testing.T) {
	for name, stack := range map[string][]family{"ipv4": {ipv4}, "ipv6": {ipv6}, "dual": {ipv4, ipv6}} {
		t.Run(name, func(t *testing.T) { nstest.Run(t, func(t *testing.T) { podsTalkOverTheMesh(t, stack) }) })
	}
}

func podsTalkOverTheMesh(t *testing.T, stack []family) {
	a := newHost(t, nstest.Here(t), 1, stack)
	b := newHost(t, a.net.Attach("wire"), 2, stack)
	a.Backend, b.Backend = Mesh, Mesh
	for i := range stack {
		bits := a.Self.PodCIDRs[i].Bits()
		a.net.IP(fmt.Sprintf("address add %s/%d dev wire", a.Self.Addresses[i], bits))
		b.net.IP(fmt.Sprintf("address add %s/%d dev eth0", b.Self.Addresses[i], bits))
	}
	a.apply(b.Self)
	b.apply(a.Self)
	a.start(a.MeshProcess())
	killB := b.start(b.MeshProcess())
	podA, podB := a.addPod("pod-a"), b.addPod("pod-b")
	reflectSource(podB, 80)
	first := func(h host, i int) netip.Addr { return Gateway(h.Self.PodCIDRs[i]).Next() }
	wantTalk := func(when string, want bool) {
		for i := range stack {
			eventually(t, fmt.Sprint("that pods talk is ", want, " ", when), func() bool { return seenAs(podA, first(b, i), 80) == first(a, i) == want })
		}
	}
	wantTalk("at first", true)

	a.net.Do(func() error {
		conn, err := net.Dial("udp", netip.AddrPortFrom(b.Self.Addresses[0], MeshPort).String())
		random := rand.NewChaCha8([32]byte{})
		for i := 0; i < 20000 && err == nil; i++ {
			garbage := make([]byte, []int{148, 92, 32, 300, 1400}[i%5])
			_, _ = random.Read(garbage)
			copy(garbage, []string{"\x01\x00\x00\x00", "\x02\x00\x00\x00", "\x04\x00\x00\x00", "mus\x01\x00\x00\x00\x00\x00\x00\x00\x01", ""}[i%5])
			_, err = conn.Write(garbage)
		}
		return err
	})
	wantTalk("after garbage", true)
	killB()
	b.start(b.MeshProcess())
	wantTalk("after a restart", true)
	b.apply()
	wantTalk("once one is no member", false)
}

func TestRemoveTakesOnlyWhatIsMusters(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		h := newHost(t, nstest.Here(t), 1, []family{ipv4})
		must(t, runNFT("add table ip kube-proxy\nadd table inet firewall\n"))
		must(t, Remove())
		if !strings.Contains(output(t, "nft", "list", "tables"), "kube-proxy") {
			t.Error("another cluster's table is gone")
		}

		h.apply()
		h.addPod("pod")
		h.net.IP("link add "+Overlay4+" type vxlan id 77 dstport 8472", "link add flannel.1 type vxlan id 1 dstport 8472")
		must(t, runNFT(`table ip cni_hostport { chain hostports {
			tcp dport 80 dnat to 10.42.1.2:80 comment "ours"
			tcp dport 81 dnat to 10.88.0.2:80 comment "theirs"
		}
		}
		add table ip6 cni_hostport
		`))
		must(t, Remove())
		left := output(t, "sh", "-c", "nft list ruleset; ip link; ip route")
		for word, want := range map[string]bool{"muster": false, "kube-proxy": false, "ours": false, "ip6": false, "veth": false, Overlay4: false,
			"10.43.": false, "theirs": true, "firewall": true, "flannel.1": true} {
			if strings.Contains(left, word) != want {
				t.Errorf("presence of %q should be %v in\n%s", word, want, left)
			}
		}
	})
}

func TestApplyKeepsRouterAdvertisementsAndFollowsANewRange(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		h := newHost(t, nstest.Here(t), 1, families)
		h.net.Attach("wire")
		h.net.Sysctl("net/ipv6/conf/all/forwarding", "0")
		h.net.Sysctl("net/ipv6/conf/wire/accept_ra", "1")
		h.apply()
		if got := readSysctl("ipv6/conf/wire/accept_ra"); got != "2" {
			t.Errorf("accept_ra is %s", got)
		}
		h.Self = member(2, families...)
		h.apply()
		bridge, err := netlink.LinkByName(Bridge)
		must(t, err)
		got, err := addressesOf(bridge)
		must(t, err)
		if join(got, " ") != "10.42.2.1/24 fd42:0:0:2::1/64" {
			t.Errorf("the bridge has %v", got)
		}
	})
}

// relay is a name server on the host's loopback that passes every query to target.
func relay(t *testing.T, target netip.AddrPort) {
	listener, err := net.ListenPacket("udp", "127.0.0.1:53")
	must(t, err)
	go func() {
		for {
			packet := make([]byte, 4096)
			size, client, err := listener.ReadFrom(packet)
			if err != nil {
				return
			}
			go func() {
				conn, err := net.Dial("udp", target.String())
				if err != nil {
					return
				}
				defer func() { _ = conn.Close() }()
				_ = conn.SetDeadline(time.Now().Add(time.Second))
				_, _ = conn.Write(packet[:size])
				if size, err = conn.Read(packet); err == nil {
					_, _ = listener.WriteTo(packet[:size], client)
				}
			}()
		}
	}()
}

func TestDNSOutlivesALoopAndDeniesWithNoUpstream(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		h := newHost(t, nstest.Here(t), 1, families)
		h.ResolvConf = h.Paths.InRun("resolv.conf")
		must(t, os.WriteFile(h.ResolvConf, []byte("nameserver 127.0.0.1\n"), 0o600))
		h.apply()
		server := netip.AddrPortFrom(h.hostAddresses()[1], DNSPort)
		relay(t, server)
		h.start(h.DNSProcess())
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		must(t, h.DNSProcess().Ready(ctx))
		resolver := net.Resolver{Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.String())
		}}
		isDenied := func() bool {
			_, err := resolver.LookupTXT(t.Context(), "outside.test.")
			failure, ok := errors.AsType[*net.DNSError](err)
			return ok && failure.IsNotFound
		}

		if isDenied() {
			t.Error("a loop is passed off as a name that does not exist")
		}
		eventually(t, "the loop is reported", func() bool {
			_, warning, err := h.Resolvers()
			must(t, err)
			return warning != nil && warning.Code == finding.DNSUpstreamMissing && strings.Contains(warning.Text(), "127.0.0.1:53")
		})

		must(t, os.WriteFile(h.ResolvConf, nil, 0o600))
		_, _, err := h.Resolvers()
		must(t, err)
		eventually(t, "the same process denies outside names", isDenied)
	})
}
