//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
)

func carry(from, to *harness.Host, files ...string) {
	for _, file := range files {
		to.WriteFile(workFolder+file, from.ReadFile(workFolder+file), 0o600)
	}
}

const configMaps = "/api/v1/namespaces/default/configmaps"

// mark leaves a ConfigMap, by which to tell later how far back the cluster has gone.
func mark(c *harness.Cluster, name string) {
	c.Eventually(name+" is written", func() error {
		return c.Call(http.MethodPost, configMaps, map[string]any{"metadata": map[string]any{"name": name}}, nil)
	})
}

func wantMark(c *harness.Cluster, name string) {
	c.Eventually(name+" is there", func() error { return c.Call(http.MethodGet, configMaps+"/"+name, nil, nil) })
}

func generationOf(h *harness.Host) string {
	var status struct{ Cluster struct{ Generation string } }
	_ = json.Unmarshal([]byte(h.Muster("status", "-o", "json").Stdout), &status)
	return status.Cluster.Generation
}

// wantFollows waits until the hosts are attached in the server's generation, with nothing wrong.
func wantFollows(c *harness.Cluster, server *harness.Host, hosts ...*harness.Host) {
	for _, h := range hosts {
		c.Eventually(h.Name+" is in the generation of "+server.Name, func() error {
			if own, theirs := generationOf(h), generationOf(server); own != theirs || own == "" {
				return fmt.Errorf("it is in %q, not %q", own, theirs)
			}
			return nil
		})
		h.WantJoined()
	}
}

// wantProof waits until the node holds the certificate by which a restored cluster would know it.
func wantProof(c *harness.Cluster, h *harness.Host) {
	c.Eventually(h.Name+" has its proof of membership", func() error { return h.Run("test", "-s", "/var/lib/muster/certs/membership.crt").Err() })
}

func TestRecoveryRunbook(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	book, s1, s2, a1 := openManual(t, c, "docs/recovery.md"), c.On("s1"), c.Server("s2", harness.NoPods), c.Agent("a1", harness.NoPods)
	// TestPostgreSQLOutlivesItsNode runs those.
	book.takeFrom("muster volume list")
	mark(c, "before")
	book.do(s1, "backup key")
	book.do(s1, "backup create")
	book.do(s1, "backup verify")
	mark(c, "after")
	later := c.Agent("later", harness.NoPods)
	wantProof(c, later)

	spare, production := c.Host("spare"), generationOf(s1)
	carry(s1, spare, "recovery.key", "cluster.backup")
	book.do(spare, "backup restore")
	book.do(spare, "server")
	if marks := book.do(spare, "kubectl"); !strings.Contains(marks, "before") || strings.Contains(marks, "after") {
		t.Errorf("the drill has:\n%s", marks)
	}
	if drill := spare.Status(); drill.Cluster.ID == s1.Status().Cluster.ID || generationOf(a1) != production || len(c.AttemptsOf(spare)) > 0 {
		t.Errorf("the drill is not apart from the original: %+v", drill)
	}
	book.do(spare, "reset")

	s2.Destroy()
	s1.WantFinding(finding.QuorumLost, "muster recover")
	book.do(s1, "recover")
	book.do(s1, "node remove", "NAME", "s2")
	c.WantVoters(s1)
	wantMark(c, "after")

	s1.Destroy()
	far := c.Host("far", lab.OnSegment(lab.Annex))
	carry(spare, far, "recovery.key", "cluster.backup")
	book.do(far, "backup restore")
	book.do(far, "server")
	if status := book.do(far, "status"); !strings.Contains(status, "ready") {
		t.Errorf("the status is:\n%s", status)
	}
	a1.WantFinding(finding.NoRoute, "muster repoint")
	c.Must(later.Muster("repoint", far.At(6443)).Err())
	book.do(a1, "repoint", "ADDRESS", shellescape.Quote(far.At(6443)))
	far.WantFinding(finding.ClusterRestored, `"later" joined after the backup`)
	book.do(far, "node readmit")
	wantFollows(c, far, a1, later)
	wantMark(c, "before")
	c.WantNotFound(configMaps + "/after")

	mark(c, "mistake")
	book.do(far, "backup list")
	c.WantFailure(far.Report("backup", "restore", workFolder+"cluster.backup", "--yes"), finding.ClusterAlive)
	book.do(far, "backup restore")
	c.WantNotFound(configMaps + "/mistake")
	wantFollows(c, far, a1)

	for _, lost := range []string{"s1", "s2"} {
		far.Output("muster", "node", "remove", lost, "--yes")
	}
	exposed := far.WantFinding(finding.KeysExposed, "s1")
	book.do(far, "certs rotate-ca")
	book.do(far, "secrets rotate")
	far.WantCleared(exposed)
	a1.WantJoined()
	book.wantFinished()
}
