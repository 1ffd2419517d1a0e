//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/mock"
)

var crampedStories = []story{
	{name: "killed at each step", tell: func(t *testing.T, c *harness.Cluster) { joinSurvivesAKillAtEachStep(t, c, false) }},
	{name: "killed at each step and reimaged", tell: func(t *testing.T, c *harness.Cluster) { joinSurvivesAKillAtEachStep(t, c, true) }},
	{name: "never confirmed", tell: unconfirmedJoinIsForgotten, fixes: finding.NodeUnknown},
	{name: "LAN inside a range", tell: overlappingNetworkIsRefused},
	{name: "no room", tell: fullPodRangeIsExplained},
}

// TestRoomForOneAgent has pod ranges for two nodes, so that one that stays blocked stops the next join.
func TestRoomForOneAgent(t *testing.T) {
	ranges := map[lab.Family]string{lab.IPv4: "10.42.0.0/23", lab.IPv6: "fd42::/63", lab.Dual: "10.42.0.0/23,fd42::/63"}
	tellAll(startQuickly(t, lab.Dual, "--cluster-cidr", ranges[harness.Family(t, lab.Dual)]), crampedStories)
}

func removeMember(c *harness.Cluster, name string) {
	c.WantSuccess(c.On("s1").Report("node", "remove", name, "--yes"))
}

// killJoinAfter kills a joining agent once so many flights have passed. It reports whether the join had more.
func killJoinAfter(t *testing.T, c *harness.Cluster, agent *harness.Host, token string, flights int) (interrupted bool) {
	s1 := c.On("s1")
	serve, held := mock.Interrupt(t.Context(), s1.Lab, s1.At(6443), flights)
	relay, err := mock.TCP(t.Context(), s1.Lab, serve)
	c.Must(err)
	agent.Join(cluster.Agent, token, harness.NoPods, "--server", relay.String())
	select {
	case interrupted = <-held:
	case <-time.After(harness.Patience):
		t.Fatalf("the join did not get to flight %d", flights)
	}
	agent.Kill()
	return interrupted
}

func joinSurvivesAKillAtEachStep(t *testing.T, c *harness.Cluster, reimage bool) {
	agent := c.Guest()
	reached := map[string]bool{}
	for flights, more := 0, true; more; flights++ {
		token := c.Token(cluster.Agent, "--uses", "1")
		more = killJoinAfter(t, c, agent, token, flights)
		saved, confirmed := agent.Has(membershipFile), c.Holder(agent.Name).ID != ""
		reached[fmt.Sprintf("saved %t, confirmed %t", saved, confirmed)] = true
		if reimage {
			agent.Reimage()
		}
		if reimage && confirmed {
			// That join did finish, and its use of the token is rightly spent.
			token = c.Token(cluster.Agent, "--uses", "1")
		}
		agent.Join(cluster.Agent, token, harness.NoPods)
		agent.WantJoined()
		if record := tokenRecord(t, c, token); record.Uses != 1 {
			t.Errorf("after a kill at flight %d, the token is %+v", flights, record)
		}
		removeMember(c, agent.Name)
		agent.Reimage()
	}
	if len(reached) != 3 {
		t.Errorf("want kills before the welcome, before the confirmation and after it; got %v", reached)
	}
}

func unconfirmedJoinIsForgotten(t *testing.T, c *harness.Cluster) {
	agent, token := c.Guest(), c.Token(cluster.Agent)
	for flights := 0; !agent.Has(membershipFile); flights++ {
		killJoinAfter(t, c, agent, token, flights)
	}
	// Revoking its token ends a reservation without the wait for it to expire.
	c.WantSuccess(c.On("s1").Report("token", "revoke", token))
	agent.Restart()
	agent.WantFixWorks(agent.WantFinding(finding.NodeUnknown), harness.Fix{})
	removeMember(c, agent.WantJoined().Name)
}

func overlappingNetworkIsRefused(t *testing.T, c *harness.Cluster) {
	networks := map[string]string{"pod": "10.42.1.7/24", "Service": "10.43.9.7/24"}
	if c.Family == lab.IPv6 {
		networks = map[string]string{"pod": "fd42:0:0:1::7/64", "Service": "fd43::907/120"}
	}
	for kind, network := range networks {
		host := c.Guest()
		host.Output("ip", "address", "add", network, "dev", "eth0")
		_ = wantStartRefused(t, host, []string{"server"}, finding.CIDROverlap, kind+" range")
		const listNetwork = "ls /sys/class/net; nft list tables"
		before := host.Shell(listNetwork)
		host.Join(cluster.Agent, c.Token(cluster.Agent))
		host.WantFinding(finding.CIDROverlap, kind+" range")
		if changed := differences(before, host.Shell(listNetwork)); changed != "" || host.Has(membershipFile) || len(c.Members()) != 1 {
			t.Errorf("the refused agent has joined %+v, or changed its network:\n%s", c.Members(), changed)
		}
	}
}

func fullPodRangeIsExplained(_ *testing.T, c *harness.Cluster) {
	_, tenant := c.GuestAgent()
	latecomer := c.Guest()
	latecomer.AskToJoin()
	latecomer.WantFinding(finding.CIDRExhausted, "2 nodes")
	removeMember(c, tenant.Name)
	removeMember(c, latecomer.WantJoined().Name)
}
