package harness

import (
	"encoding/json"
	"slices"

	"muster/internal/finding"
)

// Report is the JSON of any command that reports. Each command fills its own part.
type Report struct {
	Findings []*finding.Finding
	Stages   []struct{ Name, Result, Detail string }
	Matrix   []struct {
		Node    string
		Offline bool
		Paths   []struct {
			To                 struct{ Name string }
			Reachable, Overlay bool
		}
	}
	Tokens     []TokenRecord
	Joins      []Attempt
	Kubernetes string
	// Exit is the command's exit status.
	Exit int `json:"-"`
}

// TokenRecord is a line of `muster token list`.
type TokenRecord struct {
	ID, Role, State string
	Uses, MaxUses   int
}

// Attempt is a line of `muster joins`.
type Attempt struct {
	Source, Name, Outcome string
	Count                 int
	DryRun                bool
	Finding               *finding.Finding
}

// Report runs muster with -o json, whatever its exit status.
func (h *Host) Report(args ...string) Report {
	h.c.t.Helper()
	return h.ReportWith(Input{}, args...)
}

// ReportWith is Report with input.
func (h *Host) ReportWith(input Input, args ...string) Report {
	h.c.t.Helper()
	result := h.RunWith(input, slices.Concat([]string{"muster"}, args, []string{"--output", "json"})...)
	report := Report{Exit: result.Code}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		h.c.t.Fatalf("muster %s on %s: %v: %s", args[0], h.Name, err, result.Output())
	}
	return report
}

// WantFailure wants a report to have failed, with a finding of the code that mentions each of the texts.
func (c *Cluster) WantFailure(report Report, code finding.Code, mentions ...string) *finding.Finding {
	c.t.Helper()
	i := slices.IndexFunc(report.Findings, func(f *finding.Finding) bool { return f.Code == code && Mentions(f, mentions...) })
	if i < 0 || report.Exit == 0 {
		c.t.Fatalf("got exit status %d and\n%swant a failure with %s that mentions %q", report.Exit, Texts(report.Findings), code, mentions)
	}
	return report.Findings[i]
}

// WantSuccess wants a report to have exited 0, with no error among its findings.
func (c *Cluster) WantSuccess(report Report) Report {
	c.t.Helper()
	if report.Exit != 0 || len(finding.Errors(report.Findings)) > 0 {
		c.t.Fatalf("got exit status %d and\n%s", report.Exit, Texts(report.Findings))
	}
	return report
}

// AttemptsOf returns what a live server's `muster joins` shows of the host.
func (c *Cluster) AttemptsOf(h *Host) []Attempt {
	c.t.Helper()
	var own []string
	for _, addr := range h.Addresses() {
		own = append(own, addr.String())
	}
	return slices.DeleteFunc(c.WantSuccess(c.AnyServer().Report("joins")).Joins, func(a Attempt) bool { return !slices.Contains(own, a.Source) })
}
