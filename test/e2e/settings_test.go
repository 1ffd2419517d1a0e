//go:build e2e && long

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/test/harness"
)

func settingOf(h *harness.Host, key string) string {
	var shown struct{ Settings []config.Shown }
	_ = json.Unmarshal([]byte(h.Muster("config", "show", "-o", "json").Stdout), &shown)
	for _, setting := range shown.Settings {
		if setting.Key == key {
			return strings.Join(setting.Values, ",")
		}
	}
	return ""
}

func wantSetting(c *harness.Cluster, h *harness.Host, key, want string) {
	c.Eventually(h.Name+" has "+key+" as "+want, func() error {
		if got := settingOf(h, key); got != want {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

func TestBackupSettingsAreTheClusters(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	store, objects := c.Host("store"), s3mem.New()
	c.Must(objects.CreateBucket("backups"))
	fake := gofakes3.New(objects).Server()
	store.Serve(s3Port, func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "Credential=access-id/") {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
			return
		}
		fake.ServeHTTP(w, r)
	})
	s1 := c.Server("s1", harness.NoPods, "--etcd-snapshot-schedule-cron", "@every 2s", "--etcd-snapshot-retention", "50", "--etcd-s3", "--etcd-s3-insecure",
		"--etcd-s3-endpoint", store.At(s3Port), "--etcd-s3-bucket", "backups", "--etcd-s3-access-key", "access-id", "--etcd-s3-secret-key", s3Secret)
	wantInS3 := func(c *harness.Cluster, server *harness.Host, least int) {
		c.Eventually("S3 has backups by "+server.Name, func() error {
			_, inS3 := backupsOf(server)
			if own := slices.DeleteFunc(inS3, func(e backup.Entry) bool { return e.Server != server.Name }); len(own) < least {
				return fmt.Errorf("it has %d", len(own))
			}
			return nil
		})
	}

	c.Run("a start with no flags keeps them", func(_ *testing.T, c *harness.Cluster) {
		wantInS3(c, s1, 1)
		c.WantFailure(s1.Report("config", "set", "etcd-snapshot-retention", "3"), finding.SettingConflict, "s1")
		s1.Stop()
		s1.Restart()
		wantInS3(c, s1, 7)
	})

	s2, a1 := c.Server("s2", harness.NoPods), c.Agent("a1", harness.NoPods)
	c.Run("another server inherits them, and nobody has the keys in the clear", func(t *testing.T, c *harness.Cluster) {
		for _, h := range []*harness.Host{s1, s2, a1} {
			testkit.Equal(t, h.Shell(`grep -rlF -e "$1" -e access-id /var/lib/muster/etcd /var/lib/muster/*.json /var/lib/muster/logs /run/muster 2>/dev/null || true`, s3Secret), "")
		}
		s1.Output("muster", "leave", "--yes")
		wantInS3(c, s2, 1)
	})

	c.Run("config set changes them", func(t *testing.T, c *harness.Cluster) {
		c.Must(s2.RunWith(harness.Input{Stdin: "wrong-id\r\n"}, "muster", "config", "set", "etcd-s3-access-key", "-").Err())
		denied := s2.WantFinding(finding.S3Unavailable, "AccessDenied")
		s2.Output("muster", "config", "set", "etcd-s3-access-key", "access-id")
		s2.WantCleared(denied)
		c.WantFailure(s2.Report("config", "set", "etcd-snapshot-retention", "0"), finding.ConfigInvalid)
		s2.Output("muster", "config", "set", "etcd-snapshot-retention", "2")
		wantRetention(c, s2)
		testkit.Equal(t, settingOf(s2, "etcd-s3-secret-key"), "(hidden)")
	})

	c.Run("retention spares the backup that was restored", func(_ *testing.T, c *harness.Cluster) {
		s2.Stop()
		local, _ := backupsOf(s2)
		s2.Output("muster", "backup", "restore", local[len(local)-1].Name, "--yes")
		s2.Restart()
		c.Eventually("later ones have been pruned", func() error {
			if strings.Count(s2.Log(), "took the backup") < 4 {
				return errors.New("too few have been taken")
			}
			return nil
		})
		s2.Output("test", "-s", local[len(local)-1].Location)
	})
}

func TestProtectionsDoNotLapse(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	const policyFile, auditLog, policy = "/etc/muster/audit.yaml", "/var/log/audit.log", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n"
	s1, s2 := c.Host("s1"), c.Host("s2")
	s1.WriteFile(policyFile, policy, 0o600)
	s1.WriteFile("/etc/muster/config.yaml", "disable-network-policy: true\n", 0o600)
	s1.Found(harness.NoPods, "--kube-apiserver-arg", "audit-policy-file="+policyFile, "--kube-apiserver-arg", "audit-log-path="+auditLog)
	s1.WantReady()
	wantSetting(c, s1, "disable", "network-policy")
	wantAudited := func(c *harness.Cluster, server *harness.Host, word string) {
		server.WantReady()
		server.Muster("kubectl", "get", "configmap", word)
		c.Eventually(server.Name+" has audited the request", func() error { return server.Run("grep", "-q", word, auditLog).Err() })
	}

	c.Run("at a start with no flags, and a line less", func(_ *testing.T, c *harness.Cluster) {
		s1.Stop()
		s1.WriteFile("/etc/muster/config.yaml", "", 0o600)
		s1.Restart()
		wantAudited(c, s1, "after-the-restart")
		wantSetting(c, s1, "disable", "")
	})

	c.Run("on a new server", func(_ *testing.T, c *harness.Cluster) {
		s2.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods)
		s2.WantFinding(finding.ConfigInvalid, policyFile, "copy that file")
		s2.WriteFile(policyFile, policy, 0o600)
		wantAudited(c, s2, "on-the-newcomer")
	})

	c.Run("on a machine that a backup is restored on", func(t *testing.T, c *harness.Cluster) {
		takeBackup(s1)
		testkit.Omits(t, s1.Output("muster", "backup", "verify", backupFile, "-o", "json"), auditLog)
		spare := c.Host("spare")
		carry(s1, spare, "cluster.backup", "recovery.key")
		spare.Cut()
		restoreOn(spare)
		testkit.Contains(t, settingOf(spare, "kube-apiserver-arg"), "audit-log-path")
	})

	c.Run("or unsaid, when one server gains an argument", func(*testing.T, *harness.Cluster) {
		s1.Stop()
		s1.Start("server", harness.NoPods, "--kube-apiserver-arg", "enable-admission-plugins=AlwaysPullImages")
		lacking := s2.WantFinding(finding.SettingConflict, "s1", "enable-admission-plugins")
		s1.Stop()
		s1.Start("server", harness.NoPods, "--kube-apiserver-arg", "none")
		s1.WantReady()
		s2.WantCleared(lacking)
	})
}

func TestEveryUpgradeIsCheckedAndBackedUp(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1 := c.On("s1")
	mark(c, "before")
	own := utilversion.MustParse(s1.Status().Node.Kubernetes)
	// There is one build at hand, so it is the data that is made out to be another's.
	lastRanWith := func(minors int) {
		var membership map[string]any
		c.Must(json.Unmarshal([]byte(s1.ReadFile("/var/lib/muster/membership.json")), &membership))
		membership["proven"] = state.Build{Muster: "v0.0.1", Kubernetes: fmt.Sprintf("v1.%d.0", int(own.Minor())+minors)}
		s1.WriteFile("/var/lib/muster/membership.json", testkit.JSON(membership), 0o600)
	}
	s1.Stop()
	data := func() string { return s1.Shell("find /var/lib/muster/etcd -type f | sort | xargs md5sum") }
	before := data()
	for minors, cause := range map[int]string{1: "cannot go back", -2: "one minor version"} {
		lastRanWith(minors)
		for _, command := range [][]string{{"server"}, {"install"}, {"before-upgrade"}, {"recover", "--yes"}} {
			wantRefusal(t, s1.Muster(command...), finding.VersionSkew, 1, cause)
		}
	}

	lastRanWith(-1)
	s1.Shell("rm -rf /var/lib/muster/backups; touch /var/lib/muster/backups")
	s1.Restart()
	s1.WantFinding(finding.BackupFailed, "once the data has been backed up")
	testkit.Equal(t, data(), before)
	s1.Shell("rm /var/lib/muster/backups")
	s1.WantReady()
	s1.Stop()
	s1.Restart()
	s1.WantReady()
	local, _ := backupsOf(s1)
	if len(local) != 1 {
		t.Fatalf("the backups are %+v", local)
	}
	testkit.Contains(t, s1.Output("muster", "backup", "verify", local[0].Name), "Muster v0.0.1")
	s1.Output("muster", "backup", "restore", local[0].Name, "--supersede", "--yes")
	wantMark(c, "before")
}
