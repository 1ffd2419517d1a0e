//go:build e2e && long

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/slowdisk"
	"muster/test/workload/image"
)

func componentPIDs(hosts ...*harness.Host) (pids []string) {
	for _, h := range hosts {
		for _, component := range h.Status().Components {
			pids = append(pids, fmt.Sprint(h.Name, " ", component.Name, " ", component.PID))
		}
	}
	return pids
}

func TestSmallMachinesCarryThirtyPodsAndOutliveAHog(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Host("s1", lab.OfSize(lab.Size{Memory: 1 << 30}), lab.WithDrive()), c.Host("a1", lab.OfSize(lab.Size{Memory: 512 << 20}), lab.WithDrive())
	s1.Found()
	s1.WantReady()
	a1.Join(cluster.Agent, c.Token(cluster.Agent))
	a1.WantReady()
	c.WantPodRuns(a1)
	c.WantPodRuns(s1)
	before := componentPIDs(s1, a1)
	for _, h := range []*harness.Host{s1, a1} {
		c.Apply(strings.NewReplacer("NODE", h.Name, "IMAGE", image.Name).Replace(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "NODE"}, "spec": {"replicas": 30,
			"selector": {"matchLabels": {"app": "NODE"}}, "template": {"metadata": {"labels": {"app": "NODE"}}, "spec": {"nodeName": "NODE",
				"containers": [{"name": "c", "image": "IMAGE", "readinessProbe": {"httpGet": {"port": 8080}}}]}}}}`))
		allReady := func() error {
			return c.TryKubectl("wait", "--for=jsonpath={.status.readyReplicas}=30", "deployment/"+h.Name, "--timeout=5s").Err()
		}
		c.Within(3*harness.Patience, "thirty pods are ready on "+h.Name, allReady)

		hog := "hog-" + h.Name
		c.Kubectl("run", hog, "--image", image.Name, "--restart=Never", "--overrides", `{"spec": {"nodeName": "`+h.Name+`"}}`, "--command", "--", "sh", "-c", "exec tail /dev/zero")
		c.Eventually("the hog is killed", func() error {
			return c.TryKubectl("wait", "--for=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=137", "pod/"+hog, "--timeout=5s").Err()
		})
		c.Eventually("thirty pods are still ready", allReady)
		testkit.Equal(t, strings.Trim(c.Kubectl("get", "pods", "-l", "app="+h.Name, "-o", "jsonpath={.items[*].status.containerStatuses[0].restartCount}"), "0 "), "")
		h.WantWell()
	}
	testkit.Equal(t, componentPIDs(s1, a1), before)
}

func TestSlowDisksRestartNothingAndAreNamed(t *testing.T) {
	const usual, stall, stalls = 200 * time.Millisecond, 3 * time.Second, 6
	for _, count := range []int{1, 3} {
		t.Run(fmt.Sprint(count, " servers"), func(t *testing.T) {
			var disks []*slowdisk.Disk
			for range count {
				disks = append(disks, slowdisk.New(t))
			}
			c := harness.Start(t, lab.IPv4)
			var servers []*harness.Host
			for i, disk := range disks {
				h := c.Host(fmt.Sprint("s", i+1), disk.Drive)
				if disk.Slow(usual); i == 0 {
					h.Found()
				} else {
					h.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods)
				}
				h.WantReady()
				servers = append(servers, h)
			}
			c.WantPodRuns(servers[0])
			before, writes := componentPIDs(servers...), c.KeepWriting(servers[0])
			// The stalls are the input, and nothing is being waited for.
			for i := 0; i < stalls && latest.Sleep(context.Background(), 2*stall); i++ {
				disks[i%count].Stall(stall)
			}
			c.WantPodRuns(servers[0])
			writes.WantNoneLost()
			for _, h := range servers {
				h.WantFinding(finding.DiskSlow, "/var/lib/muster", "on average")
				testkit.Omits(t, h.Log(), "restarting", string(finding.ComponentFailing))
			}
			testkit.Equal(t, componentPIDs(servers...), before)
		})
	}
}

// The cuts come as soon as each step says that it is done, when the least has reached the disk by itself.
func TestWhatIsReportedDoneOutlivesAPowerCut(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Host("s1", lab.WithDrive()), c.Host("a1", lab.WithDrive())
	cut := func(h *harness.Host) {
		h.Reboot()
		h.WantReady()
	}
	s1.Found()
	s1.WantReady()
	token := s1.Token(cluster.Agent)
	cut(s1)
	a1.Join(cluster.Agent, token)
	member := a1.WantJoined()
	cut(a1)
	c.WantPodRuns(a1)
	cut(a1)
	c.WantPodRuns(a1)

	writes := c.KeepWriting(s1)
	s1.Output("muster", "backup", "create", "--file", "/var/lib/kept.backup")
	cut(s1)
	writes.WantNoneLost()
	s1.Output("muster", "backup", "verify", "/var/lib/kept.backup")
	s1.Output("muster", "secrets", "rotate")
	c.Kubectl("create", "secret", "generic", "after-rotation", "--from-literal", "a=b")
	cut(s1)
	c.Kubectl("get", "secret", "after-rotation")
	s1.Output("muster", "backup", "restore", "/var/lib/kept.backup", "--supersede", "--yes")
	cut(s1)
	c.WantNotFound("/api/v1/namespaces/default/secrets/after-rotation")
	testkit.Equal(t, c.Holder("a1").ID, member.ID)
	c.WantPodRuns(s1)
	for _, h := range []*harness.Host{s1, a1} {
		testkit.Omits(t, h.Shell("cat /var/log/lab/muster.log"), "damaged")
	}
}

// Other nodes send to the old addresses until they have heard of the new ones.
func TestNoPodGetsAnothersAddressAfterAPowerCut(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1", lab.WithDrive())
	s1.Found()
	s1.WantReady()
	before := []harness.Pod{c.WantPodRuns(s1), c.WantPodRuns(s1)}
	s1.Reboot()
	for _, old := range before {
		c.Eventually(old.Name()+" runs at an address that no pod had before the cut", func() error {
			var pod harness.Pod
			if err := c.Call(http.MethodGet, "/api/v1/namespaces/default/pods/"+old.Name(), nil, &pod); err != nil {
				return err
			}
			if slices.ContainsFunc(before, func(other harness.Pod) bool { return other.Status.PodIP == pod.Status.PodIP }) {
				return fmt.Errorf("it has %s", pod.Status.PodIP)
			}
			return pod.Ready()
		})
	}
}
