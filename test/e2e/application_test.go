//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// TestApplicationOutlivesItsNode has both families, since the pool's addresses are announced in another way in each.
func TestApplicationOutlivesItsNode(t *testing.T) {
	c := harness.Start(t, lab.Dual)
	c.Host("visitor")
	c.Server("s1", poolFlags(c)...)
	c.Agent("a1")
	c.Agent("a2")
	wantDefaultClass(c, "local-path")

	c.Run("an image imported on a server is there for every node", importedImageReachesAgents)
	c.Run("a site pulls once", sitePullsOnce)
	c.Run("a private image stays with who may pull it", privateImageIsNotShared)
	c.Run("each Service gets an address", poolGivesAddresses)
	c.Run("a volume is backed up, and had back", volumeIsBackedUp)
	c.Run("a volume moves", volumeMoves)
	c.Run("DNS and the API outlast a restart", dnsAndAPIOutlastARestart)
	c.Run("a node is lost", nodeIsLost)
	c.Run("a node goes, and its volumes do not", volumesLeaveBeforeTheirNode)
}

// dnsAndAPIOutlastARestart has a pod ask without a pause, and with no second try.
func dnsAndAPIOutlastARestart(t *testing.T, c *harness.Cluster) {
	a1 := c.On("a1")
	asker := c.RunPod(a1, image.Pod{Name: "asker", Args: []string{"keep-resolving", "kubernetes.default.svc.cluster.local.", "/tmp/log"}})
	pid := a1.Shell(`pgrep -f '^/bin/workload keep-resolving'`)
	answers := func() (count int) {
		log := a1.Output("cat", "/proc/"+pid+"/root/tmp/log")
		testkit.Omits(t, log, "failed")
		return strings.Count(log, "answered")
	}
	wantMoreAnswers := func() {
		before := answers()
		c.Eventually("the pod gets more answers", func() error {
			if answers() < before+2 {
				return errors.New("it gets none")
			}
			return nil
		})
	}
	stop := func() {
		a1.Stop()
		a1.Output("nsenter", "--target", pid, "--mount", "--net", "--root", "/bin/env", "KUBERNETES_SERVICE_HOST="+clusterIPOf(c, "kubernetes"), "KUBERNETES_SERVICE_PORT=443",
			"/bin/workload", "api", "/version")
	}
	for _, end := range []func(){stop, a1.Kill} {
		former, err := a1.Lab.Process(component(t, a1.Status(), "coredns").PID)
		c.Must(err)
		end()
		wantMoreAnswers()
		a1.Restart()
		a1.WantReady()
		wantEnded(c, "the former CoreDNS", former.Alive)
		wantMoreAnswers()
	}
	var after harness.Pod
	c.Must(c.Call(http.MethodGet, claimUsersPath+"/"+asker.Name(), nil, &after))
	c.Must(after.Ready())
	testkit.Omits(t, c.On("s1").Log(), "out of every server's reach", "evicting")
	c.Must(c.Call(http.MethodDelete, claimUsersPath+"/"+asker.Name(), nil, nil))
}

func clusterIPOf(c *harness.Cluster, service string) string {
	var object struct{ Spec struct{ ClusterIP string } }
	c.Must(c.Call(http.MethodGet, servicesPath+"/"+service, nil, &object))
	return object.Spec.ClusterIP
}

// roaming is a Deployment whose pods would like to be on a1.
const roaming = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a1]}]}}]}}
      containers: [{name: workload, image: "` + image.Name + `", args: [relay], volumeMounts: [{name: data, mountPath: /data}]}]
      %[2]s
`

// wantOnlyPod waits until the app has one pod, which runs on a node that passes the test.
func wantOnlyPod(c *harness.Cluster, app string, fits func(node string) bool) (pod harness.Pod) {
	c.Eventually("the pod of "+app+" runs where it should", func() error {
		pods, err := c.Pods(app)
		if err != nil || len(pods) != 1 || !fits(pods[0].Spec.NodeName) {
			return errors.Join(err, fmt.Errorf("there are %+v", pods))
		}
		pod = pods[0]
		return pod.Ready()
	})
	return pod
}

func isNode(name string) func(string) bool { return func(node string) bool { return node == name } }

func nodeIsLost(t *testing.T, c *harness.Cluster) {
	s1, a1, visitor := c.On("s1"), c.On("a1"), onHost{c.On("visitor")}
	makeClaim(c, "tied", nil)
	c.Apply(strings.Join([]string{
		fmt.Sprintf(roaming, "free", "volumes: [{name: data, emptyDir: {}}]"),
		fmt.Sprintf(roaming, "tied", "volumes: [{name: data, persistentVolumeClaim: {claimName: tied}}]"),
		fmt.Sprintf(roaming, "patient", "volumes: [{name: data, emptyDir: {}}]\n      tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists}]"),
	}, "---"))
	free, tied, patient := wantOnlyPod(c, "free", isNode("a1")), wantOnlyPod(c, "tied", isNode("a1")), wantOnlyPod(c, "patient", isNode("a1"))
	c.Must(c.Exec(tied.Name(), "workload", "write", "/data/note", "saved").Err())
	s1.Output("muster", "volume", "backup", "tied")
	c.Must(c.Exec(tied.Name(), "workload", "write", "/data/note", "unsaved").Err())
	// Under this policy it is a1 that answers for the address.
	put(t, c, servicesPath, "free", balancer("free", 80, "externalTrafficPolicy: Local"))
	entrances := withPort(wantPooled(c, "free"), 80)
	wantAnswered(c, free.Name(), visitor, entrances)

	a1.PowerOff()
	c.Eventually("the pod has left its Service", func() error {
		var slices struct {
			Items []struct {
				Endpoints []struct {
					NodeName   string
					Conditions struct{ Ready bool }
				}
			}
		}
		err := c.Call(http.MethodGet, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=kubernetes.io/service-name%3Dfree", nil, &slices)
		if text := fmt.Sprint(slices); strings.Contains(text, "{a1 {true}}") {
			return errors.New(text)
		}
		return err
	})
	heir := wantOnlyPod(c, "free", func(node string) bool { return node != "a1" })
	wantAnswered(c, heir.Name(), visitor, entrances)
	for app, pod := range map[string]harness.Pod{"tied": tied, "patient": patient} {
		if pods, err := c.Pods(app); err != nil || !slices.ContainsFunc(pods, func(now harness.Pod) bool { return now.Name() == pod.Name() }) {
			t.Errorf("%s was not left in place: there are %+v, %v", pod.Name(), pods, err)
		}
	}

	s1.TypeFix(c.WantFailure(s1.Report("volume", "move", "tied", "--to", "a2", "--yes"), finding.NodeOffline), harness.Fix{})
	testkit.Equal(t, c.Exec(wantOnlyPod(c, "tied", isNode("a2")).Name(), "workload", "read", "/data/note").Stdout, "saved")

	a1.Boot()
	a1.WantReady()
	c.Eventually("the copy that a1 had is set aside, and kept", func() error {
		if deleted := s1.Output("muster", "volume", "deleted"); !strings.Contains(deleted, "you erase it") {
			return errors.New(deleted)
		}
		return nil
	})
	testkit.Equal(t, a1.Shell(`cat `+volumesFolder+`/.deleted/*_default_tied/note`), "unsaved")
	c.Eventually("a1 takes pods again", func() error {
		if taints := c.Kubectl("get", "node", "a1", "-o", "jsonpath={.spec.taints}"); taints != "" {
			return errors.New(taints)
		}
		return nil
	})
	c.Kubectl("delete", "deployment", "free", "patient", "--wait=false")
}

func volumesLeaveBeforeTheirNode(t *testing.T, c *harness.Cluster) {
	s1, a2 := c.On("s1"), c.On("a2")
	makeClaim(c, "last", nil)
	last := fillVolume(c, "last", nil)
	s1.Output("muster", "volume", "move", last.claim, "--to", "a2", "--yes")
	// Its one backup is carried to a2 by hand.
	taken := runJob(c, s1, "backup", last.claim).Taken
	archive := s1.Shell(`cd /var/lib/muster/backups; vault=$(dirname "$(grep -l default/last volumes/*/label.json)"); tar -c "$vault" | base64; rm -r "$vault"`)
	c.Must(a2.RunWith(harness.Input{Stdin: archive}, "sh", "-ec", "mkdir -p /var/lib/muster/backups; base64 -d | tar -x -C /var/lib/muster/backups").Err())
	testkit.Contains(t, s1.RunWith(harness.Input{Stdin: "n\n"}, "muster", "node", "remove", "a2").Output(), "default/last", "muster volume move")

	refusal := cluster.LoggedErrors(a2.Muster("leave", "--move-to", "s1", "--yes").Stderr)[0]
	testkit.Equal(t, refusal.Code, finding.NotAllowed)
	a2.TypeFix(refusal, harness.Fix{})
	c.WantRemoved("a2")
	last.wantReadable(t, c)
	testkit.Omits(t, s1.Output("muster", "volume", "list"), "a2")
	testkit.Contains(t, s1.Output("muster", "volume", "backups", last.claim), clock.Stamp(taken))
}
