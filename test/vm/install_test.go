//go:build vm

package vm_test

import (
	"net/netip"
	"path/filepath"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/vm"
	"muster/test/workload/image"
)

// eventually repeats a script in the machine until it succeeds.
func eventually(c *harness.Cluster, m *vm.Machine, what, script string) {
	c.Within(vm.Patience, what, func() error { return m.Run("sh", "-ec", script).Err() })
}

func createPod(c *harness.Cluster, m *vm.Machine, manifest string) {
	m.WriteFile("/root/pod.json", manifest, 0o600)
	eventually(c, m, "the pod is admitted", "muster kubectl apply --validate=false --filename /root/pod.json")
	eventually(c, m, "the pod runs", "muster kubectl wait --for=condition=Ready --timeout=300s --filename /root/pod.json")
}

// notingPod adds a line to a file of the host when it starts, when its hook has reached the API, and when it is asked to stop.
const notingPod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "noting"}, "spec": {"terminationGracePeriodSeconds": 120,
	"volumes": [{"name": "notes", "hostPath": {"path": "/root/notes", "type": "DirectoryOrCreate"}}],
	"containers": [{"name": "c", "image": "` + image.Name + `", "volumeMounts": [{"name": "notes", "mountPath": "/notes"}], "resources": {"limits": {"memory": "64Mi"}},
		"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "workload api /version >/notes/hook 2>&1 && echo hook >>/notes/log"]}}},
		"command": ["sh", "-c", "trap 'sleep 2; echo stop >>/notes/log; exit' TERM; echo start >>/notes/log; while :; do sleep 1; done"]}]}}`

// traces lists what a node could leave on a machine.
const traces = `find /etc /opt /usr/bin /usr/local /usr/share/man /var/lib /var/log/pods /var/log/containers /run/muster /run/muster-pods /sys/class/net /sys/fs/cgroup -maxdepth 4 2>/dev/null |
		grep -E 'muster|kube|cni|containerd|flannel|/pods|/net/' | sort
	nft list ruleset; ip route; grep -E 'muster|kubelet|netns/' /proc/mounts || true; pgrep -l 'muster|containerd|pause|kubelet' || true`

func TestTheDebUnderSystemd(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	m := vm.New(t, c, "v1")
	m.Copy(harness.Built(t, "dist/muster-linux-amd64.deb", "test-vm"), "/root/muster.deb")
	m.Copy(harness.Workload(t), "/root/workload.tar")
	m.Boot()
	m.Shell("fallocate -l 512M /root/swap; chmod 600 /root/swap; mkswap /root/swap; swapon /root/swap")
	before := m.Shell(traces)

	testkit.Contains(t, m.Shell("dpkg --install /root/muster.deb; muster install server --timeout 20m --disable metrics-server"), "v1 has joined")
	testkit.Equal(t, m.Shell("systemctl is-active muster muster-pods; systemctl show --property StatusText --value muster"), "active\nactive\nready")
	m.Shell("cp /root/workload.tar /var/lib/muster/images/")
	createPod(c, m, notingPod)
	eventually(c, m, "the pod has started", "grep start /root/notes/log")
	testkit.Contains(t, m.Shell(`group=$(cut -d: -f3 "/proc/$(pgrep -of 'echo stop >>[/]notes')/cgroup"); echo "$group"; cat "/sys/fs/cgroup$group/memory.max"`), "/kubepods.slice/", ".scope", "67108864")
	t.Log("the pod runs")

	// This returns once the service has said that it is ready.
	m.Shell("systemctl restart muster")
	eventually(c, m, "the node is well", "muster status")
	testkit.Equal(t, m.Shell("cat /root/notes/log"), "start")
	t.Log("it has outlived a restart")

	hung := m.Shell(`pid=$(systemctl show --property MainPID --value muster); kill -STOP "$pid"; echo "$pid"`)
	eventually(c, m, "systemd has replaced the supervisor that hung", `[ "$(systemctl show --property MainPID --value muster)" != `+hung+` ]; systemctl is-active muster; muster status`)
	testkit.Equal(t, m.Shell("cat /root/notes/log"), "start")
	t.Log("it has outlived the watchdog")

	m.Reboot()
	eventually(c, m, "the pod has started again", `[ "$(grep -c start /root/notes/log)" = 2 ]`)
	t.Log("the hook says:", m.Shell("cat /root/notes/hook 2>&1 || tail -n 20 /var/lib/muster/logs/muster.log"))
	testkit.Equal(t, m.Shell("cat /root/notes/log"), "start\nhook\nstop\nstart")
	t.Log("it was stopped gracefully, and is back after a reboot")

	m.Shell("muster uninstall --yes --purge; dpkg --purge muster")
	testkit.Equal(t, m.Shell(traces), before)
}

// installOn boots a machine of the model, and installs the package and the workload for its architecture.
func installOn(t *testing.T, c *harness.Cluster, model vm.Model, architecture string) *vm.Machine {
	m, archive := model.New(t, c, "pi"), filepath.Join(t.TempDir(), "workload.tar")
	c.Must(image.BuildFor(architecture, archive, image.Name))
	m.Copy(harness.Built(t, "dist/muster-linux-"+architecture+".deb", "test-vm"), "/root/muster.deb")
	m.Copy(archive, "/var/lib/muster/images/workload.tar")
	m.Boot()
	// The image has no record of its packages.
	m.Shell("dpkg --install --ignore-depends=nftables,ca-certificates /root/muster.deb")
	return m
}

// publishedPod has a host port, which takes portmap besides the plugins that every pod needs.
var publishedPod = testkit.JSON(image.Pod{Name: "web", Node: "pi", HostPort: 8080}.Manifest())

func wantPublished(t *testing.T, c *harness.Cluster, m *vm.Machine) {
	client := c.Host("client")
	c.Within(vm.Patience, "the pod answers", func() error {
		_, err := harness.Ask(client, "http://"+netip.AddrPortFrom(m.Addresses[0], 8080).String())
		return err
	})
	testkit.Contains(t, m.Shell("muster crictl --timeout 2m pods"), "web")
}

func TestTheArm64PackageRunsAPod(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	m := installOn(t, c, vm.Pi, "arm64")
	testkit.Contains(t, m.Shell("uname -m; muster install server --timeout 18m --disable metrics-server"), "aarch64", "pi has joined")
	t.Log("the server is ready")
	createPod(c, m, publishedPod)
	wantPublished(t, c, m)
}

// This one is an agent. Go's P-256 is so slow on an emulated 32-bit processor that an API server's handshakes time out.
func TestTheARMv7PackageRunsAPod(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", "--disable", "metrics-server")
	m := installOn(t, c, vm.OldPi, "arm")
	testkit.Contains(t, m.Shell(`uname -m; MUSTER_TOKEN=$1 muster install agent --timeout 18m`, c.Token(cluster.Agent)), "armv7l", "pi has joined")
	t.Log("the agent is ready")
	c.Apply(publishedPod)
	wantPublished(t, c, m)
	c.Within(vm.Patience, "the mesh leads there", func() error { return s1.Muster("ping", "pi", "--count", "1").Err() })
}
