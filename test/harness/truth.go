package harness

import (
	"os"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"muster/internal/finding"
)

var undiagnosed = regexp.MustCompile(`(?m)[✗!] unknown  .*$|"code": ?"unknown",[^}]*`)

// wantDiagnosed fails any test in which Muster has shown a person a raw error.
func wantDiagnosed(t *testing.T, where, text string) {
	t.Helper()
	if shown := undiagnosed.FindString(text); shown != "" {
		t.Errorf("%s has no diagnosis: %.500s", where, shown)
	}
}

func (h *Host) wantLogDiagnosed(t *testing.T) {
	t.Helper()
	log, _ := os.ReadFile(h.supervisor().LogPath())
	wantDiagnosed(t, "the log of "+h.Name, string(log))
	if log, err := h.Lab.ReadFile("/var/log/muster.log"); err == nil {
		wantDiagnosed(t, "the log of "+h.Name, string(log))
	}
}

func (h *Host) wantNoRepeat(findings []*finding.Finding) {
	h.c.t.Helper()
	for i, f := range findings {
		if slices.ContainsFunc(findings[:i], f.Same) {
			h.c.t.Errorf("%s shows one finding twice:\n%s", h.Name, f.Text())
		}
	}
}

// Freeze stops the process with that ID in the host. thaw lets it go on, unless Muster has ended it meanwhile.
func (h *Host) Freeze(pid int) (thaw func()) {
	h.c.t.Helper()
	process, err := h.Lab.Process(pid)
	h.must(err)
	h.must(process.Signal(syscall.SIGSTOP))
	return func() { _ = process.Signal(syscall.SIGCONT) }
}
