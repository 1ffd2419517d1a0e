//go:build e2e && long

package e2e

import (
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/browser"
	"muster/test/harness"
)

func TestDashboardWithThreeServersAndS3(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	store, laptop, s1 := c.Host("store"), c.Host("laptop"), c.Host("s1")
	objects := s3mem.New()
	c.Must(objects.CreateBucket("backups"))
	store.Serve(s3Port, gofakes3.New(objects).Server().ServeHTTP)
	useS3(store, "", s1)
	s1.Found(harness.NoPods)
	s1.WantReady()
	s2, s3 := c.Server("s2", harness.NoPods), c.Server("s3", harness.NoPods)
	longName := strings.Repeat("n", 63)
	a1 := c.Agent("a1", harness.NoPods, "--node-name", longName)
	s2.Output("muster", "backup", "create")
	laptop.WriteFile("/root/.kube/config", s1.Output("muster", "kubeconfig"), 0o600)
	window, err := browser.Start(t.Context(), laptop.Lab)
	c.Must(err)
	page{window, t, c}.open(laptop, "ui")
	story := func(name string, tell func(page)) {
		c.Run(name, func(t *testing.T, c *harness.Cluster) {
			tell(page{window, t, c})
			testkit.Equal(t, testkit.Must(window.Errors()), nil)
		})
	}

	story("backups on another server and in S3", func(p page) {
		p.press("Backups")
		p.reads("tbody", "s2", "s3://backups/site/a/")
		local, inS3 := backupsOf(s1)
		for _, location := range []string{local[0].Location, inS3[0].Location} {
			p.press("Verify " + location)
			p.reads(".outcome", "The backup is whole, and opens: "+location)
		}
		p.look("backups-s3")
	})
	story("a replacement shows while it is pending, and in the right order afterwards", func(p page) {
		a1.Destroy()
		p.press("Members")
		p.press("Replace " + longName)
		p.reads("dialog", "takes its place")
		p.look("long-name-dialog")
		p.press("Replace")
		p.reads(".outcome", "The next machine that joins as "+longName)
		p.reads("tbody", "To be replaced")
		p.look("long-name")
		c.Agent("a2", harness.NoPods, "--node-name", longName)
		p.press("History")
		p.reads("tbody tr:nth-child(2)", "Removed")
		p.reads("tbody tr", longName, "Joined")
	})
	story("removing a server says what follows, or why not", func(p page) {
		p.press("Members")
		p.press("Remove s3")
		p.reads("dialog", "the cluster stops if one more fails", "the cluster's keys")
		p.press("Cancel")
		s2.PowerOff()
		p.press("Remove s3")
		p.reads(".outcome", string(finding.QuorumAtRisk), "1 running of 2")
		p.press("Dismiss")
		s2.Boot()
		c.WantVoters(s1, s2, s3)
	})
	story("the cable is cut under two actions", func(p page) {
		c.Token(cluster.Agent)
		p.press("Tokens")
		p.reads("tbody tr", "Valid")
		id := p.reads("tbody td")
		laptop.Cut()
		p.press("Create a token")
		p.press("Revoke " + id)
		p.press("Revoke")
		p.reads(".outcome", "Create a token…", "Revoke token "+id+"…")
		p.reads(".alert", "out of reach", "What you see is from")
		p.reads(".outcome", "Revoke token "+id+": whether it was done is unknown")
		p.look("cut")
		laptop.Heal()
		p.reads("header", "Live from s1")
	})
	story("a second dashboard finds a port", func(p page) {
		for _, name := range []string{"first", "second"} {
			ui := laptop.Lab.Service(name)
			p.c.Must(ui.Start([]string{"muster", "ui"}))
			p.c.Eventually(name+" prints a link", func() error { return laptop.Run("grep", "-q", "/open/", "/var/log/lab/"+name+".log").Err() })
		}
	})

	window, err = browser.Start(t.Context(), s1.Lab)
	c.Must(err)
	story("the quorum is lost", func(p page) {
		p.open(s1, "ui")
		s2.PowerOff()
		s3.PowerOff()
		p.reads(".alert", "s1 has lost the quorum")
		p.reads(".finding", string(finding.QuorumLost), "muster recover")
		testkit.Omits(p.t, p.reads(".verdict"), "works")
		p.look("quorum-lost")
		s2.Boot()
		p.reads("header", "Live from s1")
	})
}
