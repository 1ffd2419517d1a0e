//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/obstacle"
)

func TestDiagnosis(t *testing.T) {
	c := startWithSecrets(t, lab.IPv4)
	c.Run("dry run", dryRunChangesNothing)
	c.Run("this node", doctorChecksThisNode)
	c.Run("partial view", partialViewIsNotPassedOffAsTheWhole)
	c.Run("real target", joinedNodeNamesTheRealTarget)
	c.Run("findings everywhere", findingShowsEverywhere)
	c.Run("upgraded too far", joinedNodeIsUpgradedTooFar)
	c.Run("bundle", bundleHoldsNoSecret)
}

func dryRunChangesNothing(t *testing.T, c *harness.Cluster) {
	s1, host, generated := c.On("s1"), c.Guest(), c.Token(cluster.Agent, "--uses", "1")
	disk, members, tokens := listDisk(host), len(c.Members()), s1.Report("token", "list")
	for _, flags := range [][]string{{"--token", generated}, {"--token", agentSecret, "--server", s1.At(6443)}} {
		var passed []string
		for _, stage := range c.WantSuccess(host.Report(append([]string{"doctor"}, flags...)...)).Stages {
			if stage.Result == "ok" && stage.Detail != "" {
				passed = append(passed, stage.Name)
			}
		}
		if !slices.Equal(passed, walkStages) {
			t.Errorf("the stages that passed are %v, want %v", passed, walkStages)
		}
	}
	if changed := differences(disk, listDisk(host)); changed != "" {
		t.Errorf("the disk changed:\n%s", changed)
	}
	if now := s1.Report("token", "list"); !reflect.DeepEqual(now, tokens) || len(c.Members()) != members {
		t.Errorf("the tokens were %+v and are %+v; the members are %+v", tokens.Tokens, now.Tokens, c.Members())
	}

	host.Join(cluster.Agent, generated, harness.NoPods)
	host.WantJoined()
	var outcomes []string
	for _, attempt := range c.AttemptsOf(host) {
		outcomes = append(outcomes, attempt.Name+" "+attempt.Outcome)
	}
	if want := []string{host.Name + " would-join", host.Name + " would-join", host.Name + " joined"}; !slices.Equal(outcomes, want) {
		t.Errorf("the server has recorded %q, want %q", outcomes, want)
	}
}

func doctorChecksThisNode(t *testing.T, c *harness.Cluster) {
	agent, _ := c.GuestAgent()
	if matrix := c.WantSuccess(agent.Report("doctor")).Matrix; len(matrix) != 1 || len(matrix[0].Paths) == 0 || !matrix[0].Paths[0].Reachable {
		t.Errorf("the node's paths are %+v, want one to s1", matrix)
	}
	c.WantFailure(agent.Report("doctor", "--cluster"), finding.NotAllowed, "on a server")
	agent.Stop()
	c.WantFailure(agent.Report("doctor"), finding.NotRunning)
	agent.TypeFix(c.WantFailure(agent.Report("status"), finding.NotRunning), harness.Fix{})
	agent.Installed(cluster.Agent)
	agent.WantJoined()
}

func partialViewIsNotPassedOffAsTheWhole(t *testing.T, c *harness.Cluster) {
	agent, _ := c.GuestAgent()
	wantOutput(t, agent.Muster("backup", "list"), true, "is an agent", "on a server")
	wantSentToSudo := func(commands ...string) {
		for _, command := range commands {
			result := agent.Run(append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "muster"}, strings.Fields(command)...)...)
			wantOutput(t, result, false, "sudo")
			testkit.Omits(t, result.Output(), string(finding.DataMissing))
		}
	}
	wantSentToSudo("backup list", "config show", "doctor", "status")
	// After a boot there is no socket to be turned away from.
	agent.Stop()
	agent.Shell("mv /run/muster /run/muster.away")
	wantSentToSudo("backup list", "config show")
	agent.Shell("mv /run/muster.away /run/muster")
}

func joinedNodeNamesTheRealTarget(_ *testing.T, c *harness.Cluster) {
	agent, _ := c.GuestAgent()
	agent.Nft(`table inet closed { chain outbound { type filter hook output priority 0; tcp dport 6443 reject with tcp reset; }; }`)
	agent.WantFinding(finding.ConnectionRefused, c.On("s1").At(6443), "no server answers")
	c.WantFailure(agent.Report("doctor"), finding.ConnectionRefused, c.On("s1").At(6443))
	agent.Nft("delete table inet closed")
	agent.WantJoined()
}

// healthIs checks the MusterHealthy condition of the member's Node.
func healthIs(c *harness.Cluster, member harness.Member, status, reason string) error {
	conditions := c.WantNode(member).Status.Conditions
	for _, condition := range conditions {
		if condition.Type == "MusterHealthy" && condition.Status == status && condition.Reason == reason {
			return nil
		}
	}
	return fmt.Errorf("its conditions are %+v", conditions)
}

func findingShowsEverywhere(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	agent, member := c.GuestAgent()
	agent.Stop()
	agent.WriteFile(obstacle.ClockFile, "3h", 0o600)
	agent.StartWith([]string{obstacle.WrongClock}, "agent", harness.NoPods)
	summary := "the clock of " + member.Name + " is 3 hours ahead of that of s1"
	for _, host := range []*harness.Host{agent, s1} {
		host.WantFinding(finding.ClockSkew, summary)
		if shown := c.WantFailure(host.Report("status"), finding.ClockSkew, summary); shown.ObservedBy != member.Name {
			t.Errorf("%s shows the finding as seen by %q", host.Name, shown.ObservedBy)
		}
	}
	c.WantFailure(s1.Report("doctor", "--cluster"), finding.ClockSkew, summary)
	c.Eventually("the Node is unhealthy", func() error { return healthIs(c, member, "False", "ClockSkew") })

	agent.WriteFile(obstacle.ClockFile, "0s", 0o600)
	agent.WantJoined()
	s1.WantWell()
	c.Eventually("the Node is healthy", func() error { return healthIs(c, member, "True", "NoErrors") })
	wantLoggedOnce(t, agent, finding.ClockSkew)
	var events struct {
		Items []struct{ Type, Message string }
	}
	c.Must(c.Call(http.MethodGet, "/api/v1/events?fieldSelector=reason=ClockSkew,involvedObject.name="+member.Name, nil, &events))
	if len(events.Items) != 1 || events.Items[0].Type != "Warning" || !strings.Contains(events.Items[0].Message, summary) {
		t.Errorf("the Events are %+v, want one warning that %s", events.Items, summary)
	}
}

func joinedNodeIsUpgradedTooFar(_ *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	agent, member := c.GuestAgent()
	agent.Stop()
	agent.WriteFile("/opt/kubelet", "#!/bin/sh\necho Kubernetes v1.99.0\n", 0o700)
	agent.Start("agent", harness.NoPods, "--kubelet-path", "/opt/kubelet")
	agent.WantFinding(finding.VersionSkew, "v1.99.0", "upgrade the servers first")
	found := s1.WantFinding(finding.VersionSkew, "v1.99.0", member.Name)
	agent.Stop()
	removeMember(c, member.Name)
	s1.WantCleared(found)
}

func bundleHoldsNoSecret(t *testing.T, c *harness.Cluster) {
	s1, agent, generated := c.On("s1"), c.Guest(), c.Token(cluster.Agent)
	agent.WriteFile("/etc/muster/config.yaml", "token: "+generated+"\n", 0o600)
	agent.Start("agent", harness.NoPods, "--debug")
	agent.WantJoined()
	for _, host := range []*harness.Host{s1, agent} {
		secrets := []string{generated, base64.StdEncoding.EncodeToString(secretOf(c, generated)), sharedSecret, agentSecret, "PRIVATE KEY"}
		// The second line of each key file is the start of the key itself.
		secrets = append(secrets, strings.Fields(host.Shell(`find /var/lib/muster -name '*.key' -exec sed -sn 2p {} +`))...)
		c.WantSuccess(host.Report("doctor", "--bundle", "/root/bundle.tar.gz"))
		names, content := host.Output("tar", "-tzf", "/root/bundle.tar.gz"), host.Output("tar", "-xzOf", "/root/bundle.tar.gz")
		if !strings.Contains(names, "/status.json") || !strings.Contains(names, "/logs/muster.log") || !strings.Contains(content, agent.Name) {
			t.Errorf("the bundle of %s lacks the status, the log or the members:\n%s", host.Name, names)
		}
		wantNoSecrets(t, "the bundle of "+host.Name, content, secrets...)
		wantNoSecrets(t, "the log of "+host.Name, host.Log(), secrets...)
	}
}
