//go:build vm

package vm_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"muster/internal/finding"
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

func TestPodsTalkOverWireGuard(t *testing.T) {
	c := harness.Start(t, lab.Dual)
	flags := []string{harness.NoPods, "--flannel-backend", "wireguard-native"}
	s1 := c.Server("s1", flags...)
	v1, v2 := startAgent(t, c, "v1"), startAgent(t, c, "v2")
	client, clientAddresses := runPod(c, v1)
	server, serverAddresses := runPod(c, v2)
	testkit.Equal(t, len(serverAddresses), len(v2.Addresses))
	t.Log("both pods run")
	testkit.Contains(t, v1.Shell(`cat "/proc/$(pgrep -f '^/bin/workload serve')/cgroup"`), "0::/kubepods.slice/")

	secret := rand.Text()
	wantPodsTalk := func() {
		for i, address := range serverAddresses {
			c.Within(vm.Patience, "the pods talk", func() error {
				answer, err := harness.Ask(c.From(client), "http://"+netip.AddrPortFrom(address, 8080).String()+"/"+secret)
				if err == nil && (answer.Pod != server.Name() || answer.Caller != clientAddresses[i]) {
					t.Fatalf("got %+v, want %s to see %s", answer, server.Name(), clientAddresses[i])
				}
				return err
			})
		}
	}
	wantPodsTalk()

	// What a pod sends to a machine outside shows that the capture would see a secret in the clear.
	open := rand.Text()
	s1.Serve(80, func(http.ResponseWriter, *http.Request) {})
	c.Within(vm.Patience, "the pod reaches the outside", func() error {
		_, err := c.From(client).Get("http://" + s1.At(80) + "/" + open)
		return err
	})
	if traffic := v1.Traffic(); !bytes.Contains(traffic, []byte(open)) || bytes.Contains(traffic, []byte(secret)) {
		t.Errorf("on the wire: what went outside %v, what went to the other pod %v", bytes.Contains(traffic, []byte(open)), bytes.Contains(traffic, []byte(secret)))
	}
	t.Log("the pods talk, encrypted")

	c.Run("doctor names the port", func(_ *testing.T, c *harness.Cluster) {
		port, family := uint16(51820), v2.Addresses[0]
		if family.Is6() {
			port = 51821
		}
		c.Drop(lab.Traffic{From: "v1", To: "v2", Protocol: "udp", Port: port})
		c.WantFailure(s1.Report("doctor", "--cluster"), finding.OverlayBlocked, fmt.Sprint("UDP ", port))
	})

	// The device holds its port across the restart, and the key's file is only a cache.
	devices := "ip -o link show type wireguard | cut -d: -f1"
	before := v1.Shell(devices)
	v1.Shell("systemctl stop muster; rm /var/lib/muster/certs/wireguard.key; systemctl start muster")
	c.Within(vm.Patience, "v1 has set its devices up again", func() error {
		if now := v1.Shell(devices); len(strings.Fields(now)) != len(v1.Addresses) || strings.Fields(now)[0] == strings.Fields(before)[0] {
			return fmt.Errorf("their indexes are %q", now)
		}
		return nil
	})
	wantPodsTalk()
	t.Log("the pods talk after a restart")

	c.Must(s1.Muster("node", "remove", "v2", "--yes").Err())
	c.Within(vm.Patience, "v1 forgets v2", func() error {
		if peers := v1.Shell("wg show all peers"); peers != "" {
			return fmt.Errorf("it has the peers %s", peers)
		}
		return nil
	})
	v2.Shell("systemctl stop muster; muster reset --yes")
	testkit.Equal(t, v2.Shell("ls /sys/class/net; nft list tables; pgrep workload || true"), "eth0\nlo")
	if bytes.Contains(v1.Traffic(), []byte(secret)) {
		t.Error("what went to the other pod was on the wire at some time")
	}
}
