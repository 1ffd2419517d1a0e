//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// runPodWith starts the workload with more fields in its spec, and in its container's.
func runPodWith(c *harness.Cluster, pod image.Pod, spec, container image.Object) (running harness.Pod) {
	manifest := pod.Manifest()
	for key, value := range spec {
		manifest["spec"].(image.Object)[key] = value
	}
	for key, value := range container {
		manifest["spec"].(image.Object)["containers"].([]image.Object)[0][key] = value
	}
	const pods = "/api/v1/namespaces/default/pods"
	c.Eventually(pod.Name+" is admitted", func() error { return c.Call(http.MethodPost, pods, manifest, nil) })
	c.Eventually(pod.Name+" runs", func() error {
		if err := c.Call(http.MethodGet, pods+"/"+pod.Name, nil, &running); err != nil {
			return err
		}
		return running.Ready()
	})
	return running
}

func rulesReturnAfterAFlush(t *testing.T, c *harness.Cluster) {
	a1, visitor := c.On("a1"), c.Guest()
	pod := c.RunPod(a1, image.Pod{Name: "flushed", HostPort: 8089})
	tables := func() string { return a1.Shell("nft list tables | sort") }
	before := tables()
	wantAll := func() {
		c.Eventually("every table is back", func() error {
			if now := tables(); now != before {
				return fmt.Errorf("there is\n%s\nand there was\n%s", now, before)
			}
			return nil
		})
		c.WantAnswer(pod.Name(), visitor, "http://"+a1.At(8089))
		wantEveryPodAnswers(c, webPods(c), c.From(pod), "http://web")
	}
	a1.Nft("flush ruleset")
	wantAll()
	a1.Stop()
	a1.Nft("flush ruleset")
	a1.Restart()
	a1.WantReady()
	wantAll()
	wantUndisturbed(t, c, pod)
	c.Kubectl("delete", "pod", pod.Name())
	testkit.Omits(t, a1.Shell("nft list ruleset"), "dport 8089")
}

func podHasItsOwnUsers(t *testing.T, c *harness.Cluster) {
	pod := runPodWith(c, image.Pod{Name: "own-users", Node: "a2"}, image.Object{"hostUsers": false}, nil)
	mapping := strings.Fields(c.Exec(pod.Name(), "cat", "/proc/self/uid_map").Stdout)
	if len(mapping) != 3 || mapping[1] == "0" {
		t.Errorf("its users map as %v", mapping)
	}
	c.WantAnswer(pod.Name(), c.From(webPods(c)["a1"]), pod.URL())
	c.Kubectl("delete", "pod", pod.Name())
}

func containersFiguresNameTheirPods(_ *testing.T, c *harness.Cluster) {
	pod := webPods(c)["a1"]
	c.Eventually("cAdvisor knows the pod", func() error {
		for line := range strings.Lines(c.Kubectl("get", "--raw", "/api/v1/nodes/a1/proxy/metrics/cadvisor")) {
			if strings.HasPrefix(line, `container_memory_working_set_bytes{container="web"`) && strings.Contains(line, `namespace="default",pod="`+pod.Name()) {
				return nil
			}
		}
		return fmt.Errorf("no line is about %s", pod.Name())
	})
}

// hookedPods note the order in which they are stopped. The application's hook needs cluster DNS and the provider, a pod of the system's.
const hookedPods = `
apiVersion: v1
kind: Pod
metadata: {name: hooked}
spec:
  nodeName: a1
  volumes: [{name: notes, hostPath: {path: /var/lib/order, type: DirectoryOrCreate}}]
  containers:
  - name: app
    image: localhost/muster/workload:1
    volumeMounts: [{name: notes, mountPath: /notes}]
    command: [sh, -c, 'trap "echo application >>/notes/order; exit" TERM; touch /notes/application; sleep 1000 & wait']
    lifecycle: {preStop: {exec: {command: [sh, -c, 'sleep 1; workload fetch http://provider.kube-system && echo hook >>/notes/order']}}}
---
apiVersion: v1
kind: Pod
metadata: {name: provider, namespace: kube-system, labels: {app: provider}}
spec:
  nodeName: a1
  volumes: [{name: notes, hostPath: {path: /var/lib/order, type: DirectoryOrCreate}}]
  containers:
  - name: app
    image: localhost/muster/workload:1
    volumeMounts: [{name: notes, mountPath: /notes}]
    command: [sh, -c, 'trap "echo provider >>/notes/order; exit" TERM; workload serve & wait']
---
apiVersion: v1
kind: Service
metadata: {name: provider, namespace: kube-system}
spec: {selector: {app: provider}, ports: [{port: 80, targetPort: 8080}]}
`

func hooksRunBeforeWhatTheyNeedStops(t *testing.T, c *harness.Cluster) {
	a1 := c.On("a1")
	c.Apply(hookedPods)
	c.Eventually("the application reaches the provider", func() error {
		return c.Exec("hooked", "workload", "fetch", "http://provider.kube-system").Err()
	})
	a1.Output("muster", "stop", "--pods")
	testkit.Equal(t, a1.Shell("cat /var/lib/order/order; grep /var/lib/kubelet/ /proc/mounts || pgrep -l 'workload|containerd' || true"), "hook\napplication\nprovider")
	c.Kubectl("delete", "pod", "hooked", "--force")
	c.Kubectl("delete", "pod", "provider", "--force", "--namespace", "kube-system")
	a1.Output("muster", "install")
}
