//go:build e2e

package e2e

import (
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/pki"
	"muster/test/harness"
)

const serverAuthorityFile = "/var/lib/muster/pki/server-ca.crt"

var otherClusterStories = []story{
	{name: "token of the other cluster", tell: tokenIsForTheOtherCluster, fixes: finding.TokenOtherCluster},
	{name: "F3 data directory", tell: foreignDataDirectoryIsSetAside, fixes: finding.StateOtherCluster},
	{name: "F3 CA files", tell: foreignAuthorityIsNamed, fixes: finding.StateOtherCluster},
	{name: "F3 etcd data", tell: ownerlessEtcdDataIsNamed, fixes: finding.StateOtherCluster},
	{name: "moved while running", tell: runningNodeMovesToTheOtherCluster},
	{name: "server made anew", tell: newClusterCannotCaptureANode, fixes: finding.StateOtherCluster},
}

// TestTwoClusters has s1 and the server "other" found a cluster each, with the same shared secret.
func TestTwoClusters(t *testing.T) {
	c := startQuickly(t, lab.Dual, "--token", sharedSecret)
	foundAnother(c.Host("other"))
	tellAll(c, otherClusterStories)
}

func foundAnother(host *harness.Host) {
	host.Found(harness.NoPods, "--token", sharedSecret)
	host.WantReady()
}

// stampOf returns the ID, date and fingerprint of a server's cluster, as findings show them.
func stampOf(c *harness.Cluster, server *harness.Host) string {
	authority, err := pki.ParseCertificate([]byte(server.ReadFile(serverAuthorityFile)))
	c.Must(err)
	return pki.StampOf(authority).String()
}

func wantMemberOf(t *testing.T, agent, server *harness.Host) {
	t.Helper()
	agent.WantJoined()
	if got, want := agent.Status().Cluster.ID, server.Status().Cluster.ID; got != want {
		t.Errorf("%s is in cluster %s, want %s", agent.Name, got, want)
	}
}

func tokenIsForTheOtherCluster(t *testing.T, c *harness.Cluster) {
	s1, other, agent := c.On("s1"), c.On("other"), c.Guest()
	agent.WriteFile("/root/token", s1.Token(cluster.Agent), 0o600)
	agent.Start("agent", harness.NoPods, "--token-file", "/root/token", "--server", other.At(6443))
	found := agent.WantFinding(finding.TokenOtherCluster, other.At(6443), stampOf(c, s1), stampOf(c, other))
	agent.WantFixWorks(found, harness.Fix{Server: other, Then: func(token string) { agent.WriteFile("/root/token", token, 0o600) }})
	wantMemberOf(t, agent, other)
}

func foreignDataDirectoryIsSetAside(t *testing.T, c *harness.Cluster) {
	s1, other := c.On("s1"), c.On("other")
	agent, _ := c.GuestAgent()
	agent.Stop()
	token := other.Token(cluster.Agent)
	found := wantStartRefused(t, agent, []string{"agent", harness.NoPods, "--token", token},
		finding.StateOtherCluster, "/var/lib/muster", stampOf(c, s1), stampOf(c, other))
	agent.WantFixWorks(found, harness.Fix{Token: token, Then: func(string) { agent.Restart() }})
	wantMemberOf(t, agent, other)
}

func foreignAuthorityIsNamed(t *testing.T, c *harness.Cluster) {
	s1, other, host := c.On("s1"), c.On("other"), c.Guest()
	host.WriteFile(serverAuthorityFile, other.ReadFile(serverAuthorityFile), 0o600)
	_ = wantStartRefused(t, host, []string{"server", harness.NoPods}, finding.StateOtherCluster, serverAuthorityFile, stampOf(c, other))
	join := []string{"agent", harness.NoPods, "--token", s1.Token(cluster.Agent)}
	found := wantStartRefused(t, host, join, finding.StateOtherCluster, serverAuthorityFile, stampOf(c, s1), stampOf(c, other))
	host.WantFixWorks(found, harness.Fix{Then: func(string) { host.Start(join...) }})
	wantMemberOf(t, host, s1)
}

func ownerlessEtcdDataIsNamed(t *testing.T, c *harness.Cluster) {
	host := c.Guest()
	host.WriteFile("/var/lib/muster/etcd/member/snap/db", "left over", 0o600)
	host.WriteFile("/var/lib/muster/format", "1\n", 0o600)
	found := wantStartRefused(t, host, []string{"server", harness.NoPods}, finding.StateOtherCluster, "/var/lib/muster/etcd")
	host.WantFixWorks(found, harness.Fix{Then: func(string) { host.AskToJoin() }})
	wantMemberOf(t, host, c.On("s1"))
}

func runningNodeMovesToTheOtherCluster(t *testing.T, c *harness.Cluster) {
	// The running agent still has the first cluster's token in its environment.
	agent, _ := c.GuestAgent()
	agent.Shell("mkdir -p /var/log/pods/shop_till_1234")
	wantOutput(t, agent.Muster("rejoin", "--token", c.On("other").Token(cluster.Agent)), true, "have a controller", "shop/till")
	wantMemberOf(t, agent, c.On("other"))
}

func newClusterCannotCaptureANode(t *testing.T, c *harness.Cluster) {
	other, agent := c.On("other"), c.Guest()
	agent.Join(cluster.Agent, sharedSecret, harness.NoPods, "--server", other.At(6443))
	wantMemberOf(t, agent, other)
	former := stampOf(c, other)
	other.Reimage()
	foundAnother(other)

	agent.Stop()
	agent.Join(cluster.Agent, sharedSecret, harness.NoPods, "--server", other.At(6443))
	found := agent.WantFinding(finding.StateOtherCluster, former, stampOf(c, other))
	agent.WantFixWorks(found, harness.Fix{Server: other})
	wantMemberOf(t, agent, other)
}
