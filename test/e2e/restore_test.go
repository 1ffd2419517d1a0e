//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
)

const (
	backupFile  = workFolder + "cluster.backup"
	recoveryKey = workFolder + "recovery.key"
)

func takeBackup(server *harness.Host) {
	server.Shell(`mkdir -p "$1"; rm -f "$2"; muster backup key > "$3"; muster backup create --file "$2"`, workFolder, backupFile, recoveryKey)
}

func restoreOn(h *harness.Host, flags ...string) string {
	return h.Output(append([]string{"muster", "backup", "restore", backupFile, "--key-file", recoveryKey, "--yes"}, flags...)...)
}

// watchFrom returns the first event that a watcher of ConfigMaps gets, if it resumes at the version.
func watchFrom(c *harness.Cluster, version string) string {
	return c.TryKubectl("get", "--raw", configMaps+"?watch=1&timeoutSeconds=2&resourceVersion="+version).Output()
}

func TestRestoreOneServerOfThree(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	tr := startTrio(c)
	s1, s2, s3, a1 := tr.servers[0], tr.servers[1], tr.servers[2], tr.agent
	mark(c, "before")
	takeBackup(s1)

	c.Run("restore s1, and start s2 and s3 untouched", func(t *testing.T, c *harness.Cluster) {
		mark(c, "after")
		version, doomed := c.Kubectl("get", "configmap", "after", "-o", "jsonpath={.metadata.resourceVersion}"), c.WantPodRuns(a1)
		s2.PowerOff()
		s3.PowerOff()
		s1.Stop()
		restoreOn(s1)
		s1.Restart()
		s1.WantReady()
		s2.Boot()
		s2.WantFixWorks(s2.WantFinding(finding.ClusterRestored, "has newer data"), harness.Fix{Server: s1})
		s3.Boot()
		wantFollows(c, s1, s2, s3, a1)
		c.WantVoters(s1, s2, s3)
		for _, server := range tr.servers {
			server.Shell("ls /var/lib/muster/set-aside/*/etcd/member/snap/db")
			wantOutput(t, server.Muster("kubectl", "get", "configmap", "before", "after"), false, "before", `"after" not found`)
		}
		if event := watchFrom(c, version); !strings.Contains(event, "too old") {
			t.Errorf("a watcher from before the restore gets %q", event)
		}
		wantUndisturbed(t, c, tr.pod)
		c.Eventually("the kubelet ends the pod that the backup lacks", func() error {
			if _, err := harness.Ask(a1, doomed.URL()); err == nil {
				return errors.New("it still answers")
			}
			return nil
		})
		c.WantPodRuns(a1)
	})

	c.Run("lose two servers of three for good", func(t *testing.T, c *harness.Cluster) {
		c.WantFailure(s3.Report("recover", "--yes"), finding.ClusterAlive)
		s3.Stop()
		c.WantFailure(s3.Report("recover", "--yes"), finding.ClusterAlive, "answers")
		s3.Restart()
		c.WantVoters(s1, s2, s3)
		mark(c, "committed")
		s3.Output("muster", "kubectl", "get", "configmap", "committed")
		s1.Destroy()
		s2.Destroy()
		// What it had committed must also outlast its own restart with no quorum.
		s3.Reboot()
		s3.WantFixWorks(s3.WantFinding(finding.QuorumLost, "muster recover"), harness.Fix{})
		wantMark(c, "committed")
		wantFollows(c, s3, a1)
		wantUndisturbed(t, c, tr.pod)
		c.WantPodRuns(a1)
		s2.Boot()
		s3.Output("muster", "node", "remove", "s1", "--yes")
		c.WantVoters(s2, s3)
		c.WantVoters(s2, s3, c.Server("s4", harness.NoPods))
	})
}

func TestRestoreABackupOlderThanJoinsAndRemovals(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1, s2, removed := c.On("s1"), c.Server("s2", harness.NoPods), c.Agent("removed", harness.NoPods)
	revoked := c.Token(cluster.Agent)
	takeBackup(s1)
	later, laterServer := c.Agent("later"), c.Server("s3", harness.NoPods)
	wantProof(c, later)
	wantProof(c, laterServer)
	removed.PowerOff()
	s1.Output("muster", "node", "remove", "removed", "--yes")
	s1.Output("muster", "token", "revoke", revoked)
	c.Eventually("s2 has noted the revocation", func() error { return s2.Run("grep", "-q", "revoked", "/var/lib/muster/departed.json").Err() })
	spare := c.Host("spare")
	carry(s1, spare, "cluster.backup", "recovery.key")
	for _, server := range []*harness.Host{s1, s2, laterServer} {
		server.PowerOff()
	}

	// The new machine gets the first pod range that the backup has free, which is that of "later".
	restoreOn(spare, "--supersede")
	spare.Start("server", harness.NoPods)
	spare.WantReady()
	spare.WantFinding(finding.NodeOffline, "removed")
	s2.Boot()
	s2.WantReady()
	c.WantRemoved("removed")
	removed.Boot()
	removed.WantFinding(finding.NodeRemoved)
	c.WantFailure(c.Guest().ReportWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + revoked}}, "doctor", "--server", spare.At(6443)), finding.TokenRevoked)

	later.WantFixWorks(later.WantFinding(finding.ClusterRestored, "joined after the backup"), harness.Fix{Server: spare})
	c.Eventually("later has a range of its own", func() error {
		if own, err := later.TryStatus(); err != nil || len(own.Node.PodCIDRs) == 0 || slices.Equal(own.Node.PodCIDRs, spare.Status().Node.PodCIDRs) {
			return fmt.Errorf("it has %v: %w", own.Node.PodCIDRs, err)
		}
		return nil
	})
	c.WantPodRuns(later)
	laterServer.Boot()
	laterServer.WantFixWorks(laterServer.WantFinding(finding.ClusterRestored, "joined after the backup"), harness.Fix{Server: spare})
	spare.Output("muster", "node", "remove", "s1", "--yes")
	c.WantVoters(spare, s2, laterServer)

	carry(spare, s2, "cluster.backup", "recovery.key")
	if report := restoreOn(s2, "--supersede"); !strings.Contains(report, "Joined since") || !strings.Contains(report, "later") || !strings.Contains(report, "removed") {
		t.Errorf("a machine that knows better says only:\n%s", report)
	}
}

func TestRevokeEveryTokenRestartAndRestore(t *testing.T) {
	c := startQuickly(t, lab.IPv4, "--token", "rack/42")
	s1, a1 := c.On("s1"), c.Agent("a1", harness.NoPods)
	mark(c, "before")
	takeBackup(s1)
	for _, token := range s1.Report("token", "list").Tokens {
		s1.Output("muster", "token", "revoke", token.ID)
	}
	s1.Reboot()
	a1.Reboot()
	s1.WantReady()
	a1.WantJoined()
	s1.Stop()
	s1.Output("muster", "backup", "restore", backupFile, "--yes")
	s1.Restart()
	wantFollows(c, s1, a1)
	wantMark(c, "before")
	if tokens := s1.Report("token", "list").Tokens; len(tokens) < 2 || slices.ContainsFunc(tokens, func(token harness.TokenRecord) bool { return token.State != "revoked" }) {
		t.Errorf("the tokens are %+v", tokens)
	}
	c.Agent("a2", harness.NoPods)

	c.Run("a lone server with damaged data points to its newest backup", func(_ *testing.T, c *harness.Cluster) {
		mark(c, "newest")
		s1.Output("muster", "backup", "create")
		s1.Stop()
		s1.Shell("head -c 65536 /dev/urandom > /var/lib/muster/etcd/member/snap/db")
		s1.Restart()
		s1.WantFixWorks(s1.WantFinding(finding.StateDamaged, "/var/lib/muster/backups/"), harness.Fix{})
		wantMark(c, "newest")
	})
}

func TestPracticeNeverRollsProductionBack(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1, a1, spare := c.On("s1"), c.Agent("a1", harness.NoPods), c.Host("spare")
	takeBackup(s1)
	mark(c, "after")
	production := generationOf(s1)
	carry(s1, spare, "cluster.backup", "recovery.key")
	c.WantFailure(spare.Report("backup", "restore", backupFile, "--key-file", recoveryKey), finding.ClusterAlive, "answers")
	if spare.Has("/var/lib/muster") {
		t.Errorf("the refusal left %s", spare.Shell("ls /var/lib/muster"))
	}
	c.WantFailure(s1.Report("backup", "restore", backupFile, "--drill", "--yes"), finding.StateOtherCluster, "spare machine")

	spare.Cut()
	restoreOn(spare)
	spare.Start("server", harness.NoPods)
	spare.WantLog("is ready")
	spare.Heal()
	contested := spare.WantFinding(finding.ClusterRestored, "as it was before", "contested")
	// Not even while production is down, and the agent knows the way.
	s1.PowerOff()
	a1.Reboot()
	a1.WantFinding(finding.ClusterRestored, "restored copy")
	s1.Boot()
	s1.WantReady()
	a1.WantJoined()
	wantMark(c, "after")
	if generationOf(s1) != production || generationOf(a1) != production {
		t.Fatal("production has followed the rehearsal")
	}

	spare.WantFixWorks(contested, harness.Fix{Server: spare})
	wantFollows(c, spare, s1, a1)
	c.WantVoters(spare, s1)
	c.WantNotFound(configMaps + "/after")
}

func TestContestedRestoreReplacesAClusterThatIsThenLost(t *testing.T) {
	t.Parallel()
	for name, fix := range map[string]struct{ on, mention string }{
		"as the copy says":  {"spare", "if this is to replace it"},
		"as the agent says": {"a1", "restored copy"},
	} {
		t.Run(name, func(t *testing.T) {
			c := startQuickly(t, lab.IPv4)
			s1, a1, spare := c.On("s1"), c.Agent("a1", harness.NoPods), c.Host("spare")
			takeBackup(s1)
			carry(s1, spare, "cluster.backup", "recovery.key")
			spare.Cut()
			restoreOn(spare)
			spare.Start("server", harness.NoPods)
			spare.WantLog("is ready")
			spare.Heal()
			spare.WantFinding(finding.ClusterRestored, "contested")
			s1.Destroy()
			a1.Reboot()
			c.On(fix.on).WantFixWorks(c.On(fix.on).WantFinding(finding.ClusterRestored, fix.mention), harness.Fix{Server: spare})
			wantFollows(c, spare, a1)
		})
	}
}

func TestTrialRestoreLeavesAClusterThatWasOffAlone(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1, s2, a1, spare := c.On("s1"), c.Server("s2", harness.NoPods), c.Agent("a1", harness.NoPods), c.Host("spare")
	takeBackup(s1)
	mark(c, "after")
	s1.Shell(`muster kubeconfig > "$1"late`, workFolder)
	carry(s1, spare, "cluster.backup", "recovery.key", "late")
	s1.PowerOff()
	s2.PowerOff()

	testkit.Contains(t, restoreOn(spare), "with newer data keeps it")
	spare.Start("server", harness.NoPods)
	wantFollows(c, spare, a1)
	// The restored cluster has no record of this one, and so could never revoke it.
	wantOutput(t, kubectlWith(spare, workFolder+"late")("--server", "https://"+spare.At(6443), "get", "--raw", configMaps), false, "newer than the backup")
	wantOutput(t, handOut(spare, "fresh")("get", "--raw", configMaps), true)

	s1.Boot()
	s1.WantFinding(finding.ClusterRestored, "has newer data, keeps it")
	spare.WantFinding(finding.ClusterRestored, "contested")
	s2.Boot()
	s1.WantReady()
	s1.Output("muster", "kubectl", "get", "configmap", "after")
	if s1.Has("/var/lib/muster/set-aside") || s2.Has("/var/lib/muster/set-aside") {
		t.Error("a server has given up its data")
	}

	spare.Destroy()
	s1.Output("muster", "recover", "--supersede")
	wantFollows(c, s1, s2, a1)
	wantMark(c, "after")
	wantOutput(t, kubectlWith(s1, workFolder+"late")("get", "--raw", configMaps), true)
}

func TestBadBackupsChangeNothing(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1, other := c.On("s1"), c.Host("other")
	other.Found(harness.NoPods)
	other.WantLog("is ready")
	takeBackup(other)
	takeBackup(s1)
	whole, foreignKey := s1.ReadFile(backupFile), other.ReadFile(recoveryKey)
	altered := []byte(whole)
	altered[len(altered)/2] ^= 1
	listing := func() string { return s1.Shell("cd /var/lib/muster; ls; cat node.key") + generationOf(s1) }
	before := listing()
	for name, bad := range map[string]struct {
		backup, key string
		code        finding.Code
	}{
		"truncated":   {whole[:len(whole)-100], s1.ReadFile(recoveryKey), finding.BackupDamaged},
		"altered":     {string(altered), s1.ReadFile(recoveryKey), finding.BackupDamaged},
		"a wrong key": {whole, foreignKey, finding.RecoveryKeyWrong},
		"foreign":     {other.ReadFile(backupFile), foreignKey, finding.StateOtherCluster},
	} {
		c.Run(name, func(t *testing.T, c *harness.Cluster) {
			s1.WriteFile(backupFile, bad.backup, 0o600)
			s1.WriteFile(recoveryKey, bad.key, 0o600)
			c.WantFailure(s1.Report("backup", "restore", backupFile, "--key-file", recoveryKey, "--supersede", "--yes"), bad.code)
			if now := listing(); now != before {
				t.Errorf("the server had\n%s\nand has\n%s", before, now)
			}
			s1.WantWell()
		})
	}
	c.Run("the foreign one is wanted after all", func(t *testing.T, c *harness.Cluster) {
		theirs := other.Status().Cluster.ID
		carry(other, s1, "cluster.backup", "recovery.key")
		other.Destroy()
		s1.TypeFix(c.WantFailure(s1.Report("backup", "restore", backupFile, "--key-file", recoveryKey, "--yes"), finding.StateOtherCluster), harness.Fix{})
		s1.WantExit(0)
		restoreOn(s1)
		s1.Restart()
		s1.WantReady()
		testkit.Equal(t, s1.Status().Cluster.ID, theirs)
	})
}

func TestRestoreSurvivesAKillAtEachStep(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1 := c.On("s1")
	mark(c, "before")
	takeBackup(s1)
	s1.Stop()
	// Each step ends in a rename, and strace kills the command as it is about to make the one that names this path.
	for _, step := range []string{
		"identity.writing/peers.json", "identity.writing/node.key", "identity.ready", "membership.json", "etcd", "identity.moving", "identity.moving/node.key", "identity.moving/pki",
	} {
		c.Run("before "+step, func(t *testing.T, _ *harness.Cluster) {
			killed := s1.Run("strace", "-f", "-b", "execve", "-o", "/dev/null", "-P", "/var/lib/muster/"+step, "-e", "inject=/^rename:signal=KILL",
				"muster", "backup", "restore", backupFile, "--yes")
			if killed.Code != 128+int(syscall.SIGKILL) {
				t.Fatalf("the restore was not killed: %d %s", killed.Code, killed.Output())
			}
			restoreOn(s1)
		})
	}
	for _, step := range []string{"starting s1", "etcd is up", "the Kubernetes API is up"} {
		s1.Restart()
		s1.WantLog(step)
		s1.Kill()
	}
	s1.Restart()
	c.WantVoters(s1)
	wantMark(c, "before")
}

func TestALoneServerIsRestoredUnderItsOwnName(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1")
	makeClaim(c, "data", nil)
	volume := fillVolume(c, "data", s1)
	takeBackup(s1)
	s1.Output("muster", "reset", "--yes")
	c.Must(cluster.AddImage(s1.Lab, harness.Workload(t)))
	testkit.Contains(t, restoreOn(s1), "the place of the backup's s1", "muster install server")
	s1.Output("muster", "install", "server")
	s1.Installed(cluster.Server)
	c.WantNotFound(claimUsersPath + "/data")
	startClaimUser(c, "data", s1)
	volume.wantReadable(t, c)
	c.WantVoters(s1)
}
