//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

var nodes = []string{"s1", "a1", "a2"}

// TestThreeNodes shares one cluster, which is costly, among many stories. Each
// can run alone with -run, and those that do most damage come last.
func TestThreeNodes(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	c.Server("s1")
	a1, a2 := c.Host("a1"), c.Host("a2")
	useLoopbackResolver(t, c, a2)
	a1.Join(cluster.Agent, c.Token(cluster.Agent))
	a2.Join(cluster.Agent, c.Token(cluster.Agent))
	a1.WantReady()
	a2.WantReady()
	c.Apply(webManifest)
	webPods(c)

	c.Run("roster", rosterMatchesTheNodes)
	c.Run("rollout", deploymentRollsOut)
	c.Run("pod to pod", podsTalkAcrossNodes)
	c.Run("DNS and ClusterIP", serviceNameLeadsToEveryNode)
	c.Run("NodePort", nodePortWorksOnEveryNode)
	c.Run("host port", hostPortIsPublished)
	c.Run("masquerade", outboundTrafficHasTheNodesAddress)
	c.Run("outside names", outsideNamesResolveThroughAStub)
	c.Run("a node with an outside name", nodeHidesNoOutsideName)
	c.Run("service account", podCallsTheAPI)
	c.Run("no inbound TCP", agentNeedsNoInboundTCP)
	c.Run("dropped archive", droppedArchiveIsImportedAndPinned)
	c.Run("anonymous callers", anonymousCallersAreRefused)
	c.Run("etcd ports", etcdHasNoTCPPort)
	c.Run("secrets at rest", secretsAreEncrypted)
	c.Run("key modes", keysArePrivate)
	c.Run("kubelet rights", kubeletHasLeastPrivilege)
	c.Run("own users", podHasItsOwnUsers)
	c.Run("containers' figures", containersFiguresNameTheirPods)
	c.Run("flushed ruleset", rulesReturnAfterAFlush)
	c.Run("kill children", childrenRestartAfterKill)
	tellAll(c, healthStories)
	c.Run("kill supervisor", podsOutliveAKilledSupervisor)
	c.Run("SIGTERM", podsOutliveAStoppedSupervisor)
	c.Run("power cut", clusterReturnsAfterAPowerCut)
}

const webManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
      containers:
      - {name: web, image: "localhost/muster/workload:1", imagePullPolicy: Never}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
`

// webPods waits until the Deployment has a ready pod on each node, and returns them by node.
func webPods(c *harness.Cluster) map[string]harness.Pod {
	byNode := map[string]harness.Pod{}
	c.Eventually("a web pod runs on each node", func() error {
		clear(byNode)
		pods, err := c.Pods("web")
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if err := pod.Ready(); err != nil {
				return err
			}
			byNode[pod.Spec.NodeName] = pod
		}
		if len(byNode) != len(nodes) {
			return fmt.Errorf("there are pods on %v", slices.Sorted(maps.Keys(byNode)))
		}
		return nil
	})
	return byNode
}

func rosterMatchesTheNodes(t *testing.T, c *harness.Cluster) {
	members, clusterID := c.Members(), c.On("s1").Status().Cluster.ID
	if len(members) != len(nodes) || clusterID == "" {
		t.Fatalf("the cluster %q has the members %+v", clusterID, members)
	}
	ranges := map[string]string{}
	for _, member := range members {
		host := c.On(member.Name)
		host.WantWell()
		status := host.Status()
		if !member.Online || member.ID != status.Node.ID || member.Role != string(cluster.RoleOf(member.Name)) || status.Cluster.ID != clusterID {
			t.Errorf("the roster has %+v, and the node says %+v", member, status)
		}
		if !slices.Contains(member.Addresses, host.Addresses()[0].String()) || len(member.PodCIDRs) == 0 {
			t.Errorf("%+v lacks the address %s, or a pod range", member, host.Addresses()[0])
		}
		for _, podRange := range member.PodCIDRs {
			if other, taken := ranges[podRange]; taken {
				t.Errorf("%s and %s both hold %s", other, member.Name, podRange)
			}
			ranges[podRange] = member.Name
		}
	}
}

func deploymentRollsOut(t *testing.T, c *harness.Cluster) {
	before := webPods(c)
	c.Kubectl("set", "env", "deployment/web", "RELEASE=2")
	c.Kubectl("rollout", "status", "deployment/web", "--timeout=100s")
	for node, pod := range webPods(c) {
		if pod.Name() == before[node].Name() {
			t.Errorf("%s still runs %s", node, pod.Name())
		}
		if release := c.Exec(pod.Name(), "sh", "-c", "echo $RELEASE"); release.Stdout != "2\n" {
			t.Errorf("the release on %s is %+v", node, release)
		}
	}
}
