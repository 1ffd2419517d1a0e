//go:build e2e && long

package e2e

import (
	"fmt"
	"testing"

	"muster/internal/lab"
	"muster/test/harness"
)

func TestF4ClusterOutlivesItsFirstServer(t *testing.T) {
	outliveFirstServer(t, harness.Start(t, lab.IPv4))
}

func TestEveryServerIsReplacedUnderLoad(t *testing.T) {
	c := harness.Start(t, lab.Dual)
	servers := []*harness.Host{c.Server("s1"), c.Server("s2", harness.NoPods), c.Server("s3", harness.NoPods)}
	a1 := c.Agent("a1")
	pod := c.WantPodRuns(a1)
	writes := c.KeepWriting(a1)

	for i, retire := range []func(old *harness.Host){
		func(old *harness.Host) { servers[1].Output("muster", "kubectl", "delete", "node", old.Name) },
		func(old *harness.Host) { old.Output("muster", "leave", "--yes") },
		func(old *harness.Host) { old.Output("muster", "reset", "--yes") },
	} {
		newcomer := c.Server(fmt.Sprint("s", i+4), harness.NoPods)
		retire(servers[0])
		retired := servers[0]
		servers = append(servers[1:], newcomer)
		c.WantVoters(servers...)
		retired.Destroy()
		writes.WantAccepted()
		c.WantAnswer(pod.Name(), a1, pod.URL())
	}

	writes.WantNoneLost()
	wantUndisturbed(t, c, pod)
	// With nothing but its disk to go by, the agent must find servers that it has never been told of.
	a1.Stop()
	a1.Start("agent", "--disable-discovery")
	a1.WantReady()
}
