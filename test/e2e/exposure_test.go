//go:build e2e

package e2e

import (
	"io/fs"
	"os"
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/lab/cluster"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/test/harness"
)

// exposureStories need a cluster of one server, s1, and leave it so.
var exposureStories = []story{{name: "a removed server's keys are exposed until they are rotated", tell: exposedKeysAreRotated, fixes: finding.KeysExposed}}

func exposedKeysAreRotated(t *testing.T, c *harness.Cluster) {
	s1, tidy := c.On("s1"), c.Server("tidy", harness.NoPods)
	tidy.Output("muster", "backup", "create")
	tidy.Output("muster", "leave", "--yes")
	c.WantVoters(s1)
	if tidy.Has("/var/lib/muster") {
		t.Errorf("the server that left still has:\n%s", tidy.Shell("find /var/lib/muster"))
	}
	s1.Shell("muster backup verify /var/lib/muster/backups/*-tidy-manual.backup")

	stolen := c.Server("stolen", harness.NoPods)
	stolen.Shell(`mkdir -p "$1"; muster backup key > "$1"old.key`, workFolder)
	serverToken, agentToken := c.Token(cluster.Server), c.Token(cluster.Agent)
	s1.Output("muster", "node", "remove", "stolen", "--yes")
	exposed := s1.WantFinding(finding.KeysExposed, "stolen")
	if harness.Mentions(exposed, "tidy") {
		t.Errorf("a server that wiped itself counts:\n%s", exposed.Text())
	}
	// With the authority on its disk, that machine can make itself an administrator.
	signers := testkit.Must(pki.ParseKeyring(pki.ReadFolder(stolenKeys(t, stolen)), pki.Wanted{})).Signers[pki.FirstID]
	record := roster.Kubeconfig{ID: "forged", User: "thief", Groups: []string{roster.AdminsGroup}, Created: time.Now(), Expires: time.Now().Add(time.Hour)}
	forged := testkit.Must(kube.UserKubeconfig(signers, pki.BundlesOf(signers), record, testkit.Must(address.Parse(s1.At(6443)))))
	stolen.WriteFile(workFolder+"forged", string(forged), 0o600)
	thief := kubectlWith(stolen, workFolder+"forged")
	wantOutput(t, thief("get", "--raw", "/api/v1/secrets"), true)

	s1.WantFixWorks(exposed, harness.Fix{Server: s1})
	wantOutput(t, thief("get", "--raw", "/api/v1/secrets"), false, "Unauthorized")

	// Nor can it get the new keys from a later backup, or by joining again.
	s1.Shell(`mkdir -p "$1"; muster backup create --file "$1"later.backup`, workFolder)
	carry(s1, stolen, "later.backup")
	c.WantFailure(stolen.Report("backup", "verify", workFolder+"later.backup", "--key-file", workFolder+"old.key"), finding.RecoveryKeyWrong)
	s1.WantFinding(finding.RecoveryKeyUnsaved)
	guest := c.Guest()
	c.WantFailure(guest.ReportWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + serverToken}}, "doctor"), finding.TokenRevoked)
	c.WantSuccess(guest.ReportWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + agentToken}}, "doctor"))
}

// stolenKeys copies a server's PKI folder out of its host.
func stolenKeys(t *testing.T, server *harness.Host) string {
	root := testkit.Must(server.Lab.Files())
	defer root.Close()
	dir := t.TempDir()
	testkit.OK(t, os.CopyFS(dir, testkit.Must(fs.Sub(root.FS(), "var/lib/muster/pki"))))
	return dir
}
