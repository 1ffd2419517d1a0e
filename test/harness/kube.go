package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"muster/internal/lab/cluster"
	"muster/test/workload/image"
)

// TryKubectl runs `muster kubectl` on a live server, whatever its exit status.
func (c *Cluster) TryKubectl(args ...string) Result {
	c.t.Helper()
	return c.AnyServer().Muster(append([]string{"kubectl"}, args...)...)
}

// Kubectl runs a `muster kubectl` that must succeed, and returns its output, trimmed.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	result := c.TryKubectl(args...)
	if err := result.Err(); err != nil {
		c.t.Fatalf("kubectl %s: %v", strings.Join(args, " "), err)
	}
	return strings.TrimSpace(result.Stdout)
}

// Apply applies a manifest.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	c.Must(c.AnyServer().RunWith(Input{Stdin: manifest}, "muster", "kubectl", "apply", "-f", "-").Err())
}

// Call is one request to a live server's API, far cheaper than a kubectl.
func (c *Cluster) Call(method, path string, body, result any) error {
	c.t.Helper()
	api, err := cluster.OpenAPI(c.AnyServer().Lab)
	if err != nil {
		return err
	}
	defer api.Close()
	return api.Call(context.Background(), method, path, body, result)
}

const podsPath = "/api/v1/namespaces/default/pods"

// Pod is what tests look at in a pod of the default namespace.
type Pod struct {
	Metadata struct{ Name, UID, DeletionTimestamp string }
	Spec     struct{ NodeName string }
	Status   struct {
		Phase             string
		PodIP             netip.Addr
		ContainerStatuses []struct {
			Ready        bool
			RestartCount int
			State        map[string]any
		}
	}
}

// Name returns the pod's name.
func (p Pod) Name() string { return p.Metadata.Name }

// URL is where the pod serves, if it does.
func (p Pod) URL() string { return "http://" + netip.AddrPortFrom(p.Status.PodIP, 8080).String() }

// Ready returns nil if the pod runs, and otherwise says what it does.
func (p Pod) Ready() error {
	if containers := p.Status.ContainerStatuses; len(containers) == 0 || !containers[0].Ready || !p.Status.PodIP.IsValid() {
		return fmt.Errorf("the pod %s is %s: %+v", p.Name(), p.Status.Phase, containers)
	}
	return nil
}

// Pods returns the pods labelled app=APP, but not those that are on their way out.
func (c *Cluster) Pods(app string) ([]Pod, error) {
	c.t.Helper()
	var list struct{ Items []Pod }
	err := c.Call(http.MethodGet, podsPath+"?labelSelector=app%3D"+app, nil, &list)
	var pods []Pod
	for _, pod := range list.Items {
		if pod.Metadata.DeletionTimestamp == "" {
			pods = append(pods, pod)
		}
	}
	return pods, err
}

// RunPod starts the workload on the host, and waits until it runs.
func (c *Cluster) RunPod(on *Host, spec image.Pod) Pod {
	c.t.Helper()
	if spec.Node == "" && spec.ScheduledOn == "" {
		spec.Node = on.NodeName()
	}
	// A new cluster refuses pods until their service account exists.
	c.Eventually("the pod "+spec.Name+" is admitted", func() error { return c.Call(http.MethodPost, podsPath, spec.Manifest(), nil) })
	var pod Pod
	c.Eventually("the pod "+spec.Name+" runs on "+on.Name, func() error {
		if err := c.Call(http.MethodGet, podsPath+"/"+spec.Name, nil, &pod); err != nil {
			return err
		}
		return pod.Ready()
	})
	return pod
}

// WantPodRuns starts a new pod on the host, and wants it to answer there.
func (c *Cluster) WantPodRuns(on *Host) Pod {
	c.t.Helper()
	c.pods++
	pod := c.RunPod(on, image.Pod{Name: fmt.Sprintf("probe-%d", c.pods)})
	c.WantAnswer(pod.Name(), on, pod.URL())
	return pod
}

// Answer is what a serving workload says.
type Answer struct {
	Pod    string
	Caller netip.Addr
	// Instance changes whenever the container restarts.
	Instance string
}

// Client is somewhere to fetch pages from: a Host, or From a pod.
type Client interface {
	Get(url string) (string, error)
}

type podClient struct {
	c   *Cluster
	pod string
}

func (p podClient) Get(url string) (string, error) {
	result := p.c.Exec(p.pod, "workload", "fetch", url)
	return result.Stdout, result.Err()
}

// From returns a client inside the pod.
func (c *Cluster) From(pod Pod) Client { return podClient{c, pod.Name()} }

// Exec runs a command in a pod, whatever its exit status.
func (c *Cluster) Exec(pod string, argv ...string) Result {
	c.t.Helper()
	return c.TryKubectl(append([]string{"exec", pod, "--"}, argv...)...)
}

// Ask fetches a workload's page.
func Ask(from Client, url string) (Answer, error) {
	var answer Answer
	page, err := from.Get(url)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal([]byte(page), &answer)
	return answer, err
}

// WantAnswer waits until the named pod answers at the URL.
func (c *Cluster) WantAnswer(pod string, from Client, url string) (answer Answer) {
	c.t.Helper()
	c.Eventually(pod+" answers at "+url, func() (err error) {
		if answer, err = Ask(from, url); err == nil && answer.Pod != pod {
			err = fmt.Errorf("%s answered", answer.Pod)
		}
		return err
	})
	return answer
}
