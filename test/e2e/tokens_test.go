//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/token"
	"muster/test/harness"
)

const (
	sharedSecret = "rack/42: top shelf"
	agentSecret  = "workers::only/here"
)

func startWithSecrets(t *testing.T, family lab.Family, flags ...string) *harness.Cluster {
	return startQuickly(t, family, append([]string{"--token", sharedSecret, "--agent-token", agentSecret}, flags...)...)
}

func TestTokens(t *testing.T) {
	c := startWithSecrets(t, lab.IPv6)
	c.Run("not in the process list", func(t *testing.T, c *harness.Cluster) { wantHiddenFromTheProcessList(t, c.On("s1"), sharedSecret) })
	c.Run("a server token is for one use", func(t *testing.T, c *harness.Cluster) {
		testkit.Equal(t, tokenRecord(t, c, c.Token(cluster.Server)).MaxUses, 1)
		testkit.Equal(t, tokenRecord(t, c, c.Token(cluster.Server, "--uses", "0")).MaxUses, 0)
	})
	c.Run("pasted carelessly", pastedTokensJoin)
	c.Run("join command", printedJoinCommandJoins)
	c.Run("list and revoke", revokedTokenLeavesItsNodesAlone)
	c.Run("uses under a race", usesAreExactUnderARace)
	c.Run("token file deleted", tokenFileIsNeededOnce)
	c.Run("agent as server", agentTokensDoNotAdmitServers)
	c.Run("labels", agentsGetOnlyPlainLabels)
	c.Run("impostor", impostorLearnsNothing)
	c.Run("shared secret revoked", sharedSecretIsRevoked)
}

func secretOf(c *harness.Cluster, generated string) []byte {
	parsed, err := token.Parse(generated)
	c.Must(err)
	return parsed.Generated.Secret[:]
}

func tokenRecord(t *testing.T, c *harness.Cluster, generated string) harness.TokenRecord {
	t.Helper()
	id, records := roster.TokenFor(secretOf(c, generated)).ID, c.On("s1").Report("token", "list").Tokens
	i := slices.IndexFunc(records, func(record harness.TokenRecord) bool { return record.ID == id })
	if i < 0 {
		t.Fatalf("token %s is not among %+v", id, records)
	}
	return records[i]
}

func pastedTokensJoin(_ *testing.T, c *harness.Cluster) {
	generated := c.Token(cluster.Agent)
	for name, pasted := range map[string]string{
		"quotes":        `"` + generated + `"`,
		"spaces":        "  " + generated + " ",
		"CRLF":          generated + "\r\n",
		"line break":    generated[:60] + "\n  " + generated[60:],
		"shared secret": sharedSecret,
		"quoted secret": "'" + sharedSecret + "'\r\n",
		"agent secret":  agentSecret,
	} {
		c.Run(name, func(_ *testing.T, c *harness.Cluster) {
			agent := c.Guest()
			agent.Join(cluster.Agent, pasted, harness.NoPods, "--server", "https://"+c.On("s1").At(6443))
			agent.WantJoined()
		})
	}
}

func printedJoinCommandJoins(_ *testing.T, c *harness.Cluster) {
	agent := c.Guest()
	command := c.On("s1").Output("muster", "token", "create", "--print-join-command")
	agent.Start(append(strings.Fields(strings.TrimPrefix(command, "muster ")), harness.NoPods)...)
	agent.WantJoined()
}

func revokedTokenLeavesItsNodesAlone(t *testing.T, c *harness.Cluster) {
	s1, agent, generated := c.On("s1"), c.Guest(), c.Token(cluster.Agent, "--uses", "3")
	agent.Join(cluster.Agent, generated, harness.NoPods)
	member := agent.WantJoined()
	record := tokenRecord(t, c, generated)
	if want := (harness.TokenRecord{ID: record.ID, Role: "agent", State: "valid", Uses: 1, MaxUses: 3}); record != want {
		t.Errorf("the token is %+v, want %+v", record, want)
	}
	listed := s1.Shell("muster token list; muster token list -o json")
	wantNoSecrets(t, "the list", listed, generated, sharedSecret, agentSecret)

	c.WantSuccess(s1.Report("token", "revoke", record.ID))
	if record := tokenRecord(t, c, generated); record.State != "revoked" {
		t.Errorf("the token is %+v", record)
	}
	c.WantFailure(s1.Report("token", "revoke", "0123456789"), finding.NotFound)
	c.WantFailure(agent.Report("token", "create"), finding.NotAllowed)
	agent.Stop()
	agent.Join(cluster.Agent, generated, harness.NoPods)
	wantStillHolds(t, c, agent, member)
}

func wantNoSecrets(t *testing.T, where, text string, secrets ...string) {
	t.Helper()
	for i, secret := range secrets {
		if strings.Contains(text, secret) {
			t.Errorf("%s holds secret number %d", where, i+1)
		}
	}
}

func usesAreExactUnderARace(t *testing.T, c *harness.Cluster) {
	var racers []*harness.Host
	for range 8 {
		racers = append(racers, c.Guest())
	}
	generated, before := c.Token(cluster.Agent, "--uses", "3"), len(c.Members())
	wantWinners(c, racers, generated, 3, finding.TokenUsedUp)
	if record, joined := tokenRecord(t, c, generated), len(c.Members())-before; record.Uses != 3 || record.State != "used-up" || joined != 3 {
		t.Errorf("%d have joined, and the token is %+v", joined, record)
	}
}

func tokenFileIsNeededOnce(t *testing.T, c *harness.Cluster) {
	agent, generated := c.Guest(), c.Token(cluster.Agent)
	agent.WriteFile("/root/token", generated+"\n", 0o600)
	agent.WriteFile("/etc/muster/config.yaml", "token-file: /root/token\n", 0o600)
	agent.Start("agent", harness.NoPods)
	member := agent.WantJoined()
	agent.Stop()
	agent.Output("rm", "/root/token")
	agent.Restart()
	wantStillHolds(t, c, agent, member)
	c.WantSuccess(agent.Report("doctor"))
	if found := agent.Run("grep", "--recursive", "--files-with-matches", "--fixed-strings", generated, "/var/lib/muster"); found.Code != 1 {
		t.Errorf("searching the data directory for the token: %+v", found)
	}
}

func agentTokensDoNotAdmitServers(t *testing.T, c *harness.Cluster) {
	for _, forAgents := range []string{c.Token(cluster.Agent), agentSecret} {
		host := c.Guest()
		host.Join(cluster.Server, forAgents, harness.NoPods, "--server", c.On("s1").At(6443))
		host.WantFinding(finding.TokenWrongRole, "muster token create --role server")
		if host.Has("/var/lib/muster/pki") || c.Holder(host.Name).ID != "" {
			t.Errorf("%s has a server's secrets, or is among %+v", host.Name, c.Members())
		}
	}
}

func agentsGetOnlyPlainLabels(t *testing.T, c *harness.Cluster) {
	const worker, controlPlane = "node-role.kubernetes.io/worker", "node-role.kubernetes.io/control-plane"
	agent, generated := c.Guest(), c.Token(cluster.Agent)
	_ = wantStartRefused(t, agent, []string{"agent", "--token", generated, "--node-label", controlPlane + "=true"}, finding.NotAllowed, controlPlane)
	// A dry run leaves the judging to the server, which must not rely on the agent's own check.
	c.WantFailure(agent.Report("doctor", "--token", generated, "--node-label", controlPlane+"=true"), finding.NotAllowed, controlPlane, "s1")
	agent.AskToJoin("--node-label", worker+"=true")
	if labels := c.WantNode(agent.WantJoined()).Metadata.Labels; labels[worker] != "true" {
		t.Errorf("the labels are %v", labels)
	}
}

func sharedSecretIsRevoked(_ *testing.T, c *harness.Cluster) {
	s1, agent := c.On("s1"), c.Guest()
	c.WantSuccess(s1.Report("token", "revoke", "shared-agent"))
	c.WantFailure(agent.Report("doctor", "--server", s1.At(6443), "--token", agentSecret), finding.TokenRevoked)
	c.WantSuccess(agent.Report("doctor", "--server", s1.At(6443), "--token", sharedSecret))
}

func TestAgentWaitsForItsServer(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Host("s1"), c.Host("a1")
	s1.Nft(`table inet watch {
		set knocks { typeof tcp sport; flags dynamic; }
		chain inbound { type filter hook input priority 0; tcp dport 6443 add @knocks { tcp sport }; }
	}`)
	a1.Join(cluster.Agent, sharedSecret, harness.NoPods, "--server", s1.At(6443))
	a1.WantFinding(finding.ConnectionRefused, s1.At(6443))
	c.Eventually("the agent has tried three times", func() error {
		if knocks := s1.Output("nft", "list", "set", "inet", "watch", "knocks"); strings.Count(knocks, ",") < 2 {
			return errors.New(knocks)
		}
		return nil
	})
	s1.Found(harness.NoPods, "--token", sharedSecret)
	a1.WantJoined()
	wantLoggedOnce(t, a1, finding.ConnectionRefused)
	for _, host := range []*harness.Host{s1, a1} {
		wantNoSecrets(t, fmt.Sprint("the log of ", host.Name), host.Log(), sharedSecret)
	}
}
