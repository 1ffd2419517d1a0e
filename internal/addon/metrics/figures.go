package metrics

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/cert"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
	"muster/internal/supervise"
	musterversion "muster/internal/version"
)

// Figures is how a node stands at one moment. Every label made from it is one of
// Muster's own words, so no caller can add a series.
type Figures struct {
	Role       roster.Role
	Ready      bool
	Findings   []*finding.Finding
	Components []supervise.Status
	// Certs is the folder of the node's certificates.
	Certs string
	// Servers counts those that the node knows, and Sessions those that it is connected to.
	Servers, Sessions int
	// Server is nil on an agent.
	Server *ServerFigures
}

// ServerFigures is what only a server knows.
type ServerFigures struct {
	Joins map[join.Ending]int
	// Members counts the active ones, and Tunnels those that are connected to this server.
	Members, Tunnels int
	Quorum           roster.Quorum
	Leads            bool
	// LastBackup is zero if there has been none.
	LastBackup    time.Time
	BackupFailing bool
}

// collector describes nothing in advance, so a registry takes whatever it collects.
type collector func() Figures

func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) {
	f, page := read(), page(out)
	page.gauge("build_info", "Always 1. The labels say what runs.", 1,
		labels{"version": musterversion.Muster, "kubernetes": musterversion.Kubernetes, "role": string(f.Role)})
	page.gauge("ready", "1 once the node has come up.", oneIf(f.Ready), nil)
	page.gauge("goroutines", "The supervisor's goroutines.", float64(runtime.NumGoroutine()), nil)
	page.gauge("servers", "Servers that this node knows.", float64(f.Servers), nil)
	page.gauge("sessions", "Servers that this node has a session with.", float64(f.Sessions), nil)
	for kind, count := range countFindings(f.Findings) {
		page.gauge("findings", "This node's present findings.", float64(count), labels{"code": string(kind.code), "severity": string(kind.severity)})
	}
	for _, component := range f.Components {
		named := labels{"component": component.Name}
		page.gauge("component_ready", "1 while the component runs and is ready.", oneIf(component.Ready), named)
		page.counter("component_restarts_total", "Times that the component was started again.", component.Restarts, named)
	}
	for name, end := range certificateEnds(f.Certs) {
		page.gauge("certificate_expiry_timestamp_seconds", "When the certificate ends.", float64(end.Unix()), labels{"certificate": name})
	}
	if f.Server != nil {
		f.Server.collect(page)
	}
}

func (s *ServerFigures) collect(page page) {
	for ending, count := range s.Joins {
		page.counter("join_attempts_total", "Attempts to join through this server.", count, labels{"outcome": string(ending.Outcome), "code": string(ending.Code)})
	}
	page.gauge("members", "Active members of the cluster.", float64(s.Members), nil)
	page.gauge("tunnels", "Members that have a tunnel to this server.", float64(s.Tunnels), nil)
	page.gauge("quorum_voters", "Servers that have a vote.", float64(s.Quorum.Voters), nil)
	page.gauge("quorum_reachable", "Voters that this server reaches and whose etcd works, itself included.", float64(s.Quorum.Running()), nil)
	page.gauge("quorum_tolerance", "How many more voters may fail. Negative once the quorum is lost.", float64(s.Quorum.Tolerance()), nil)
	page.gauge("leader", "1 on the server that leads etcd.", oneIf(s.Leads), nil)
	page.gauge("backup_failing", "1 if the latest attempt at a backup failed.", oneIf(s.BackupFailing), nil)
	page.gauge("backup_last_success_timestamp_seconds", "When the latest backup was taken, or 0.", float64(max(s.LastBackup.Unix(), 0)), nil)
}

type (
	labels = prometheus.Labels
	page   chan<- prometheus.Metric
)

func (p page) gauge(name, help string, value float64, of labels) {
	p.add(prometheus.GaugeValue, name, help, value, of)
}

func (p page) counter(name, help string, value int, of labels) {
	p.add(prometheus.CounterValue, name, help, float64(value), of)
}

func (p page) add(kind prometheus.ValueType, name, help string, value float64, of labels) {
	desc := prometheus.NewDesc("muster_"+name, help, nil, of)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	p <- metric
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

type findingKind struct {
	code     finding.Code
	severity finding.Severity
}

// countFindings passes on no word that is not in the catalog: a refusal can come from any machine that the node has dialled.
func countFindings(findings []*finding.Finding) map[findingKind]int {
	counts := map[findingKind]int{}
	for _, f := range findings {
		kind := findingKind{finding.Unknown, finding.Error}
		if _, declared := finding.Lookup(f.Code); declared {
			kind.code = f.Code
		}
		if f.Severity == finding.Warning {
			kind.severity = finding.Warning
		}
		counts[kind]++
	}
	return counts
}

// certificateEnds takes the latest end in a file of several, since the older authority is on its way out.
func certificateEnds(dir string) map[string]time.Time {
	ends := map[string]time.Time{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, isCertificate := strings.CutSuffix(entry.Name(), ".crt")
		if !isCertificate {
			continue
		}
		// A damaged file is being replaced, and has no end meanwhile.
		certificates, _ := cert.CertsFromFile(filepath.Join(dir, entry.Name()))
		for _, certificate := range certificates {
			if certificate.NotAfter.After(ends[name]) {
				ends[name] = certificate.NotAfter
			}
		}
	}
	return ends
}
