//go:build e2e && long

package e2e

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/chart"
	"muster/test/harness"
)

func TestManifestsOnThreeServers(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	servers := []*harness.Host{c.On("s1"), c.Server("s2", harness.NoPods), c.Server("s3", harness.NoPods)}
	others := func(than *harness.Host) []*harness.Host {
		return slices.DeleteFunc(slices.Clone(servers), func(server *harness.Host) bool { return server == than })
	}

	c.Run("a file on one follower applies, and outlasts the leader", func(t *testing.T, c *harness.Cluster) {
		leader := c.WantVoters(servers...)
		follower := others(leader)[0]
		padding := "# " + strings.Repeat("larger than an ordinary message ", 1<<16) + "\n"
		dropManifest(follower, "app.yaml", padding, greetingManifest("app", "one"), greetingManifest("spare", "one"),
			helmManifest("HelmChart", "inline", chartSpec{"chartContent": chart.Greeter("1.0.0").Content()}))
		wantGreeting(c, "spare", "one")
		wantChartDeployed(c, "inline")
		dropManifest(leader, "leader.yaml", greetingManifest("of-leader", "one"))
		wantGreeting(c, "of-leader", "one")

		leader.PowerOff()
		dropManifest(follower, "app.yaml", greetingManifest("app", "two"),
			helmManifest("HelmChart", "inline", chartSpec{"chartContent": chart.Greeter("1.0.0").Content()}),
			helmManifest("HelmChart", "later", chartSpec{"chartContent": chart.Greeter("1.0.0").Content()}))
		wantNoObjectAt(c, greetingPath("spare"))
		wantChartDeployed(c, "later")
		wantGreeting(c, "app", "two")
		wantGreeting(c, "of-leader", "one")
		testkit.Equal(t, wantChartDeployed(c, "inline"), 1)
		leader.Boot()
	})

	c.Run("two copies that differ are a finding, even while one is away", func(_ *testing.T, c *harness.Cluster) {
		leader := c.WantVoters(servers...)
		first, second := others(leader)[0], others(leader)[1]
		dropManifest(first, "shared.yaml", greetingManifest("shared", "first"), greetingManifest("only-first", "first"))
		wantGreeting(c, "only-first", "first")
		dropManifest(second, "shared.yaml", greetingManifest("shared", "second"))
		second.WantFinding(finding.ManifestInvalid, "shared.yaml differs", first.Name+" has", second.Name+" has")
		first.PowerOff()
		dispute := second.WantFinding(finding.ManifestInvalid, "shared.yaml differs", first.Name+" does not answer")
		wantPruningRound(c, second)
		wantGreeting(c, "shared", "first")
		wantGreeting(c, "only-first", "first")

		first.Boot()
		c.WantVoters(servers...)
		dropManifest(first, "shared.yaml", greetingManifest("shared", "second"))
		wantGreeting(c, "shared", "second")
		wantNoObjectAt(c, greetingPath("only-first"))
		second.WantCleared(dispute)
	})

	c.Run("a copy that stalls is not taken for the whole file", func(t *testing.T, c *harness.Cluster) {
		s1 := c.On("s1")
		dropManifest(s1, "slow.yaml", greetingManifest("head", "one"), greetingManifest("tail", "one"))
		before := wantGreeting(c, "tail", "one")
		copier := s1.Lab.Command(t.Context(), "tee", manifestsFolder+"slow.yaml")
		input := testkit.Must(copier.StdinPipe())
		c.Must(copier.Start())
		c.Must(testkit.Err(input.Write([]byte(greetingManifest("head", "two")))))
		stalled := s1.WantFinding(finding.ManifestInvalid, "slow.yaml", "still being written")
		wantGreeting(c, "head", "one")
		c.Must(testkit.Err(input.Write([]byte("---\n" + greetingManifest("tail", "two")))))
		c.Must(input.Close())
		c.Must(copier.Wait())
		testkit.Equal(t, wantGreeting(c, "tail", "two").Metadata.UID, before.Metadata.UID)
		s1.WantCleared(stalled)
	})

	c.Run("a disabled file's objects are removed but for its charts, and come back", func(t *testing.T, c *harness.Cluster) {
		s3 := c.On("s3")
		s3.Stop()
		s3.Start("server", harness.NoPods, "--disable", "app")
		wantNoObjectAt(c, greetingPath("app"))
		kept := s3.WantFinding(finding.ObjectKept, "app.yaml", "HelmChart default/inline")
		wantGreeting(c, "inline", "hello")
		wantGreeting(c, "of-leader", "one")
		c.WantVoters(servers...)
		s3.Stop()
		s3.Start("server", harness.NoPods, "--enable", "app")
		wantGreeting(c, "app", "two")
		testkit.Equal(t, wantChartDeployed(c, "inline"), 1)
		s3.WantCleared(kept)
	})
}
