//go:build e2e && long

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/chart"
	"muster/test/harness"
)

// latestRelease returns the path of the binary that scripts/earlier-build.sh names.
func latestRelease(t *testing.T) string {
	return harness.Built(t, "build/earlier/muster", "long-test-inputs")
}

func versionOfBinary(t *testing.T, path string) string {
	var versions struct{ Muster string }
	testkit.OK(t, json.Unmarshal([]byte(harness.Outside(t, path, "version", "-o", "json").Stdout), &versions))
	return versions.Muster
}

// installRelease makes a host into a node of the latest release. On it, `muster` is the build under test, and has not been run.
func installRelease(t *testing.T, c *harness.Cluster, name string, role cluster.Role, token string, flags ...string) *harness.Host {
	h := c.Host(name)
	c.Must(cluster.AddImage(h.Lab, harness.Workload(t)))
	c.Must(h.Lab.CopyIn(latestRelease(t), releasedMuster))
	c.Must(h.RunWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + token}}, slices.Concat([]string{releasedMuster, "install", string(role)}, flags)...).Err())
	h.Installed(role)
	return h
}

const releasedMuster = "/usr/local/bin/muster"

func TestClusterOfTheLatestReleaseIsUpgradedNodeByNode(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := installRelease(t, c, "s1", cluster.Server, sharedSecret, "--agent-token", agentSecret)
	serverToken := func() string { return s1.Output(releasedMuster, "token", "create", "--role", "server") }
	s2 := installRelease(t, c, "s2", cluster.Server, serverToken(), harness.NoPods)
	s3 := installRelease(t, c, "s3", cluster.Server, serverToken(), harness.NoPods)
	a1 := installRelease(t, c, "a1", cluster.Agent, sharedSecret, "--server", s1.At(6443))
	testkit.Equal(t, versionsOf(s1), versionOfBinary(t, latestRelease(t)))

	pods := map[*harness.Host]harness.Pod{s1: c.WantPodRuns(s1), a1: c.WantPodRuns(a1)}
	instances := map[*harness.Host]string{}
	for h, pod := range pods {
		instances[h] = c.WantAnswer(pod.Name(), h, pod.URL()).Instance
	}
	makeClaim(c, "notes", nil)
	volume := fillVolume(c, "notes", a1)
	volumeUser := c.Kubectl("get", "pod", "notes", "-o", "jsonpath={.status.containerStatuses[0].containerID}")
	dropManifest(s1, "app.yaml", greetingManifest("plain", "hello"),
		helmManifest("HelmChart", "greeter", chartSpec{"chartContent": chart.Greeter("1.0.0").Content(), "valuesContent": "greeting: ahoy"}))
	plain, released, revision := wantGreeting(c, "plain", "hello"), wantGreeting(c, "greeter", "ahoy"), wantChartDeployed(c, "greeter")
	c.Kubectl("create", "secret", "generic", "password", "--from-literal", "text=open sesame")
	s1.Shell(`mkdir -p "$1"; umask 077; "$2" backup key >"$3"; "$2" backup create; "$2" backup create --file "$4"`, workFolder, releasedMuster, recoveryKey, backupFile)
	ownBackup, members := s1.Shell("ls /var/lib/muster/backups/*manual*"), c.Members()
	mark(c, "after-the-backup")

	writes := c.KeepWriting(a1)
	for _, h := range []*harness.Host{s1, s2, s3, a1} {
		wantOutput(t, h.Muster("install"), true, "wrote "+releasedMuster, "has joined")
		// Until the last server is done, those of the two builds have to count one another.
		c.WantVoters(s1, s2, s3)
		wantStatus(c, s1, "tolerates a failure", func(status harness.Status) bool { return status.Cluster.FailuresTolerated == 1 })
		writes.WantAccepted()
	}
	writes.WantNoneLost()
	testkit.Equal(t, versionsOf(s1), versionOfBinary(t, harness.Binary(t)))

	c.Run("nothing is lost, and no pod has restarted", func(t *testing.T, c *harness.Cluster) {
		for _, member := range members {
			testkit.Equal(t, c.Holder(member.Name).ID, member.ID)
		}
		for h, pod := range pods {
			wantUndisturbed(t, c, pod)
			testkit.Equal(t, c.WantAnswer(pod.Name(), h, pod.URL()).Instance, instances[h])
		}
		c.WantAnswer(pods[a1].Name(), c.From(pods[s1]), pods[a1].URL())
		volume.wantReadable(t, c)
		testkit.Equal(t, c.Kubectl("get", "pod", "notes", "-o", "jsonpath={.status.containerStatuses[0].containerID}"), volumeUser)
		testkit.Equal(t, c.Kubectl("get", "secret", "password", "-o", "go-template={{.data.text | base64decode}}"), "open sesame")
		wantMark(c, "after-the-backup")
		// A new file shows that this build has been over the folder, and has had its chance to prune.
		dropManifest(s1, "later.yaml", greetingManifest("later", "hello"))
		wantGreeting(c, "later", "hello")
		testkit.Equal(t, wantGreeting(c, "plain", "hello"), plain)
		testkit.Equal(t, wantChartDeployed(c, "greeter"), revision)
		testkit.Equal(t, wantGreeting(c, "greeter", "ahoy"), released)
	})

	c.Run("the secrets are off the disks, and still admit", func(_ *testing.T, c *harness.Cluster) {
		for _, h := range []*harness.Host{s1, a1} {
			wantNoTokenKept(c, h, sharedSecret, agentSecret)
		}
		for _, secret := range []string{sharedSecret, agentSecret} {
			c.WantSuccess(c.Guest().ReportWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + secret}}, "doctor", "--server", s2.At(6443)))
		}
	})

	c.Run("the old backup verifies and restores", func(t *testing.T, c *harness.Cluster) {
		wantOutput(t, s1.Muster("backup", "verify", ownBackup), true, "it is whole")
		wantOutput(t, s1.Muster("backup", "verify", backupFile, "--key-file", recoveryKey), true, "it is whole")
		spare := c.Host("spare")
		carry(s1, spare, "cluster.backup", "recovery.key")
		for _, server := range []*harness.Host{s1, s2, s3} {
			server.Destroy()
			server.Installed("")
		}
		restoreOn(spare)
		spare.Start("server", harness.NoPods)
		spare.WantReady()
		wantFollows(c, spare, a1)
		testkit.Equal(t, wantGreeting(c, "greeter", "ahoy"), released)
		if marks := c.Kubectl("get", "configmaps", "-o", "name"); strings.Contains(marks, "after-the-backup") {
			t.Errorf("the restored cluster has:\n%s", marks)
		}
		volume.wantKept(t, a1)
		wantUndisturbed(t, c, pods[a1])
	})
}
