//go:build vm

package vm_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/vm"
	"muster/test/workload/image"
)

const agentUnit = `[Service]
EnvironmentFile=/etc/muster/token.env
ExecStart=/usr/local/bin/muster agent
Delegate=yes
KillMode=process
Restart=always
StandardOutput=journal+console
`

// newAgent adds a machine that is off, and has a unit for an agent.
func newAgent(t *testing.T, c *harness.Cluster, name string) *vm.Machine {
	m := vm.New(t, c, name)
	m.Copy(harness.Binary(t), "/usr/local/bin/muster")
	m.Copy(harness.Workload(t), "/var/lib/muster/images/workload.tar")
	m.WriteFile("/etc/muster/token.env", "MUSTER_TOKEN="+c.Token(cluster.Agent)+"\n", 0o600)
	m.WriteFile("/etc/systemd/system/muster.service", agentUnit, 0o644)
	return m
}

// startAgent boots a machine, and has its systemd run an agent. It does not wait for the node.
func startAgent(t *testing.T, c *harness.Cluster, name string) *vm.Machine {
	m := newAgent(t, c, name)
	m.Boot()
	m.Shell("systemctl start muster")
	t.Log(name, "has booted")
	return m
}

// runPod returns the pod, and its address in each family.
func runPod(c *harness.Cluster, on *vm.Machine) (pod harness.Pod, addresses []netip.Addr) {
	c.Within(vm.Patience, on.Name+" is Ready", func() error { return cluster.NodeReady(context.Background(), c.AnyServer().Lab, on.Name) })
	const pods = "/api/v1/namespaces/default/pods"
	spec := image.Pod{Name: "on-" + on.Name, Node: on.Name}
	c.Eventually("the pod is admitted", func() error { return c.Call(http.MethodPost, pods, spec.Manifest(), nil) })
	c.Within(vm.Patience, "a pod runs on "+on.Name, func() error {
		if err := c.Call(http.MethodGet, pods+"/"+spec.Name, nil, &pod); err != nil {
			return err
		}
		return pod.Ready()
	})
	for address := range strings.FieldsSeq(c.Kubectl("get", "pod", spec.Name, "-o", "jsonpath={.status.podIPs[*].ip}")) {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	return pod, addresses
}

func TestTheKernelsWireGuardTalksToWireGuardGo(t *testing.T) {
	c := harness.Start(t, lab.Dual)
	s1 := c.Server("s1", harness.NoPods)
	router, err := c.Lab.AddRouter("home", lab.PortsKept)
	c.Must(err)
	home := c.Host("home", lab.Behind(router))
	// With this there first, it runs wireguard-go whatever this machine's kernel has.
	home.Shell("ip tuntap add muster-mesh mode tun vnet_hdr")
	home.Join(cluster.Agent, c.Token(cluster.Agent))
	v1 := startAgent(t, c, "v1")
	client := c.WantPodRuns(home)
	server, serverAddresses := runPod(c, v1)
	testkit.Equal(t, len(serverAddresses), len(v1.Addresses))
	testkit.Contains(t, v1.Shell(`cat "/proc/$(pgrep -f '^/bin/workload serve')/cgroup" /var/lib/muster/logs/mesh.log`), "0::/kubepods.slice/", "the kernel's WireGuard: true")
	testkit.Contains(t, home.ReadFile("/var/lib/muster/logs/mesh.log"), "the kernel's WireGuard: false")

	secret := rand.Text()
	wantPodsTalk := func(way string) {
		for _, address := range serverAddresses {
			c.Within(vm.Patience, "the pods talk", func() error {
				answer, err := harness.Ask(c.From(client), "http://"+netip.AddrPortFrom(address, 8080).String()+"/"+strings.Repeat(secret, 300))
				if err == nil && (answer.Pod != server.Name() || address.Is4() && answer.Caller != client.Status.PodIP) {
					t.Fatalf("got %+v, want %s to see %s", answer, server.Name(), client.Status.PodIP)
				}
				return err
			})
		}
		eventually(c, v1, "the way is "+way, "muster ping home --count 2 | tail -n 2 | grep 'home: "+way+"'")
		t.Log("the pods talk:", way)
	}
	wantPodsTalk("direct")
	eventually(c, v1, "the kernel sends straight to the router", "muster ping home --count 1; wg show muster-mesh endpoints | grep -v 127.")
	t.Log(v1.Shell(`grep -E '^(Rss|Pss|Pss_Anon):' "/proc/$(pgrep -f '^mesh ')/smaps_rollup"`))

	c.Must(c.Lab.Drop(lab.Traffic{To: "v1", Protocol: "udp"}))
	wantPodsTalk("relayed")
	c.Must(c.Lab.ClearDrops())
	wantPodsTalk("direct")

	// With its sessions gone and its clock behind, the peer refuses its handshakes as replays. The key's file is only a cache.
	v1.Shell("systemctl stop muster; ip link delete muster-mesh; pkill -f '^mesh ' || true; date -s '-2 minutes'; rm /var/lib/muster/certs/wireguard.key; systemctl start muster")
	began := v1.Shell("date +%s")
	eventually(c, v1, "its own packets pass", "muster ping home --count 1")
	t.Log("they pass after a step of the clock, at", v1.Shell("echo $(($(date +%s) - "+began+")) s"))
	wantPodsTalk("direct")

	// What a machine sends to the outside shows that the capture would see a secret in the clear.
	open := rand.Text()
	s1.Serve(80, func(http.ResponseWriter, *http.Request) {})
	c.Within(vm.Patience, "the pod reaches the outside", func() error { return testkit.Err(c.From(server).Get("http://" + s1.At(80) + "/" + open)) })
	if traffic := v1.Traffic(); !bytes.Contains(traffic, []byte(open)) || bytes.Contains(traffic, []byte(secret)) {
		t.Errorf("on the wire: what went outside %v, what went to the other pod %v", bytes.Contains(traffic, []byte(open)), bytes.Contains(traffic, []byte(secret)))
	}

	c.Must(s1.Muster("node", "remove", "home", "--yes").Err())
	eventually(c, v1, "v1 forgets the other", `[ -z "$(wg show all peers)" ]`)
	v1.Shell("systemctl stop muster; muster reset --yes")
	testkit.Equal(t, v1.Shell("ls /sys/class/net; nft list tables; pgrep 'workload|mesh' || true"), "eth0\nlo")
}
