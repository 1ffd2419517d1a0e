//go:build e2e && long

package e2e

import (
	"context"
	"fmt"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/workload/image"
)

// startKubelet does what kubeadm's systemd unit would: it runs the kubelet once kubeadm has written its files.
const startKubelet = `until [ -s /etc/kubernetes/bootstrap-kubelet.conf ] && [ -s /var/lib/kubelet/kubeadm-flags.env ] && [ -s /var/lib/kubelet/config.yaml ]; do sleep 0.2; done
	. /var/lib/kubelet/kubeadm-flags.env
	exec kubelet --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf --config /var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS`

func TestStockKubeadmJoinsAfterTheFirstServerIsGone(t *testing.T) {
	c := startQuickly(t, lab.IPv4, "--flannel-backend", "host-gw")
	s1, s2, s3 := c.On("s1"), c.Server("s2"), c.Server("s3", harness.NoPods)
	k1, runtime := c.Host("k1"), newOutsideRuntime(t, c)
	anonymously := func(path string) string {
		return k1.Shell(`curl --silent --insecure --globoff --output /dev/null --write-out '%{http_code}' "$1"`, "https://"+s2.At(6443)+path)
	}
	const clusterInfo = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	if status := anonymously(clusterInfo); status != "401" {
		t.Errorf("before anyone has opted in, a stranger gets %s", status)
	}
	s1.Destroy()
	c.Eventually("s1 is removed", func() error { return s2.Muster("node", "remove", "s1", "--yes").Err() })
	c.WantVoters(s2, s3)

	for _, program := range []string{"kubeadm", "kubelet"} {
		c.Must(k1.Lab.CopyIn(harness.Stock(t, program), "/usr/local/bin/"+program))
	}
	for _, program := range []string{"node", "containerd-shim-runc-v2", "runc", "bridge", "host-local", "loopback"} {
		c.Must(k1.Lab.CopyIn(harness.Built(t, "build/"+goruntime.GOARCH+"/"+program, "build"), "/var/lib/muster/bin/stock/"+program))
	}
	k1.Shell("mkdir -p /opt/cni; cp -R /var/lib/muster/bin/stock /opt/cni/bin; sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
	runtime.setUp(k1)
	c.Eventually("the image is pulled", func() error {
		return k1.Muster("crictl", "--runtime-endpoint", "unix://"+outsideSocket, "--image-endpoint", "unix://"+outsideSocket, "pull", runtime.server).Err()
	})
	c.Must(k1.Lab.Service("kubelet").Start([]string{"sh", "-c", startKubelet}))

	command := s3.Output("muster", "token", "create", "--kubeadm", "--uses", "1")
	// The lab's kernel and init are not what kubeadm's checks of the host expect.
	joined := k1.RunWith(harness.Input{Stdin: command + " --ignore-preflight-errors=SystemVerification,Service-Kubelet --cri-socket unix://" + outsideSocket}, "sh")
	wantOutput(t, joined, true, "This node has joined the cluster")
	member := c.Holder("k1")
	if len(member.PodCIDRs) == 0 || anonymously(clusterInfo) != "200" || anonymously("/api/v1/nodes") != "401" {
		t.Fatalf("the roster has %+v, and a stranger gets %s and %s", member, anonymously(clusterInfo), anonymously("/api/v1/nodes"))
	}

	k1.WriteFile("/etc/cni/net.d/10-bridge.conflist", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true,
		"ipam": {"type": "host-local", "subnet": %q}}]}`, member.PodCIDRs[0]), 0o644)
	c.Eventually("k1 is Ready", func() error { return cluster.NodeReady(context.Background(), s2.Lab, "k1") })
	pod := c.RunPod(k1, image.Pod{Name: "stock", Node: "k1", Image: runtime.server})
	c.WantAnswer("stock", s2, pod.URL())
	c.Eventually("exec reaches the pod", func() error { return c.Exec("stock", "true").Err() })
	wantOutput(t, s2.Muster("node", "list"), true, "joined by kubeadm", "v1.34", k1.Addresses()[0].String())
	if status := s2.Muster("status").Output(); strings.Contains(status, string(finding.NodeOffline)) {
		t.Errorf("the status is:\n%s", status)
	}

	c.Must(k1.Lab.Service("kubelet").Signal(syscall.SIGKILL))
	_, err := k1.Lab.Service("kubelet").Wait(t.Context())
	c.Must(err)
	heir := c.Host("heir")
	heir.Join(cluster.Agent, c.Token(cluster.Agent), harness.NoPods, "--node-name", "k1")
	heir.WantFixWorks(heir.WantFinding(finding.NameInUse, "joined by kubeadm"), harness.Fix{Server: s2})
	heir.WantJoined()
	wantOutput(t, kubectlWith(k1, "/etc/kubernetes/kubelet.conf")("get", "--raw", "/api"), false, "node-removed")
	s2.Output("muster", "node", "remove", "k1", "--yes")
	c.WantRemoved("k1")

	k1.Shell("rm -rf /etc/kubernetes /var/lib/kubelet/pki /var/lib/kubelet/config.yaml")
	c.Must(k1.Lab.Service("kubelet").Start([]string{"sh", "-c", startKubelet}))
	c.Must(k1.Lab.Service("kubeadm").Start([]string{"sh", "-c", command + " --ignore-preflight-errors=all --cri-socket unix://" + outsideSocket}))
	c.Eventually("the token's second use is refused", func() error {
		return s2.Run("sh", "-c", "muster kubectl get csr -o yaml | grep token-used-up").Err()
	})
}
