package metrics

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
	"muster/internal/supervise"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func scrape(t *testing.T, figures Figures) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- Serve(ctx, listener, func() Figures { return figures }) }()
	defer func() {
		stop()
		if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
			t.Error(err)
		}
	}()
	response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	return string(page)
}

func wantLines(t *testing.T, page string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no line %s in:\n%s", line, page)
		}
	}
}

func TestAServersPage(t *testing.T) {
	wantLines(t, scrape(t, Figures{
		Role: roster.Server, Components: []supervise.Status{{Name: "etcd", Restarts: 2}},
		Server: &ServerFigures{
			Joins:  map[join.Ending]int{{Outcome: join.Joined}: 3, {Outcome: join.Refused, Code: finding.TokenExpired}: 500},
			Quorum: roster.Quorum{Voters: 3, Missing: []string{"s2", "s3"}}, BackupFailing: true,
		},
	}),
		`muster_join_attempts_total{code="",outcome="joined"} 3`, `muster_join_attempts_total{code="token-expired",outcome="refused"} 500`,
		"# TYPE muster_join_attempts_total counter", `muster_component_restarts_total{component="etcd"} 2`, `muster_component_ready{component="etcd"} 0`,
		"muster_quorum_reachable 1", "muster_quorum_tolerance -1", "muster_backup_failing 1", "muster_backup_last_success_timestamp_seconds 0")
}

func TestAlertsUseOnlyFiguresThatAreServed(t *testing.T) {
	certs := t.TempDir()
	issued, _, err := cert.GenerateSelfSignedCertKey("ca", nil, nil)
	must(t, errors.Join(err, os.WriteFile(filepath.Join(certs, "kubelet.crt"), issued, 0o600)))
	page := scrape(t, Figures{
		Certs: certs, Findings: []*finding.Finding{finding.New(finding.DiskSlow, "")}, Components: []supervise.Status{{Name: "etcd"}}, Server: &ServerFigures{},
	})
	rules, err := os.ReadFile("../../../packaging/alerts.yaml")
	must(t, err)
	names := regexp.MustCompile(`muster_[a-z_]+`).FindAllString(string(rules), -1)
	for _, name := range names {
		if !strings.Contains(page, "# TYPE "+name+" ") {
			t.Errorf("no node serves %s", name)
		}
	}
	if len(names) == 0 {
		t.Error("the rules use no figure")
	}
}

func TestStrangersWordsAreNoLabels(t *testing.T) {
	page := scrape(t, Figures{Findings: []*finding.Finding{
		{Code: "planted", Severity: "planted"}, {Code: "planted\xff"}, finding.New(finding.VolumeMissing, "planted"),
	}})
	wantLines(t, page, `muster_findings{code="unknown",severity="error"} 2`, `muster_findings{code="volume-missing",severity="warning"} 1`)
	if strings.Contains(page, "planted") || strings.Contains(page, "muster_quorum") {
		t.Errorf("an agent's page is:\n%s", page)
	}
}

func TestCertificateEnds(t *testing.T) {
	dir := t.TempDir()
	var bundle []byte
	var latest time.Time
	for _, days := range []int{2, 9, 1} {
		issued, _, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: "ca", MaxAge: time.Duration(days) * 24 * time.Hour})
		must(t, err)
		chain, err := cert.ParseCertsPEM(issued)
		must(t, err)
		if bundle = append(bundle, issued...); days == 9 {
			latest = chain[0].NotAfter
		}
	}
	for name, content := range map[string][]byte{"server-ca.crt": bundle, "damaged.crt": []byte("x"), "kubelet.key": bundle} {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	page := scrape(t, Figures{Certs: dir})
	wantLines(t, page, `muster_certificate_expiry_timestamp_seconds{certificate="server-ca"} `+strconv.FormatFloat(float64(latest.Unix()), 'g', -1, 64))
	if count := strings.Count(page, "{certificate="); count != 1 {
		t.Errorf("%d certificates are shown", count)
	}
}
