//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// listDisk names everything that the host could have changed, with sizes and times.
func listDisk(host *harness.Host) string {
	return host.Shell(`find /etc /opt /root /run /tmp /var/lib /var/log -mindepth 1 \
		\( -path /run/lab -o -path /var/log/lab \) -prune -o -printf '%p %m %s %T@\n'`)
}

// differences returns the lines that only one of the texts has, marked - or +.
func differences(before, after string) string {
	var changed strings.Builder
	only := func(mark, text, other string) {
		others := map[string]bool{}
		for line := range strings.SplitSeq(other, "\n") {
			others[line] = true
		}
		for line := range strings.SplitSeq(text, "\n") {
			if !others[line] {
				changed.WriteString(mark + line + "\n")
			}
		}
	}
	only("- ", before, after)
	only("+ ", after, before)
	return changed.String()
}

func wantRefusal(t *testing.T, result harness.Result, code finding.Code, status int, cause string) {
	t.Helper()
	output := result.Output()
	if result.Code != status || !strings.Contains(output, "✗ "+string(code)) || !strings.Contains(output, cause) || !strings.Contains(output, "    fix ") {
		t.Errorf("got status %d and\n%s\nwant status %d and %s, naming %q and a fix", result.Code, output, status, code, cause)
	}
	if strings.Contains(output, "goroutine ") || strings.Contains(output, ".go:") {
		t.Errorf("there is a stack trace:\n%s", output)
	}
}

func TestBadInput(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	for _, bad := range []struct {
		name    string
		prepare func(*harness.Host)
		env     []string
		argv    []string
		code    finding.Code
		status  int
		cause   string
	}{
		{name: "unknown-flag", argv: []string{"muster", "server", "--node-nmae", "x"}, code: finding.ConfigInvalid, status: 2, cause: "node-nmae"},
		{
			name:    "unknown-key",
			prepare: func(h *harness.Host) { h.WriteFile("/etc/muster/config.yaml", "node-nmae: x\n", 0o600) },
			argv:    []string{"muster", "server"}, code: finding.ConfigInvalid, status: 2, cause: "node-nmae",
		},
		{name: "agent-token", env: []string{"MUSTER_TOKEN=muster1-cutshort"}, argv: []string{"muster", "agent"}, code: finding.TokenMalformed, status: 2, cause: "token"},
		{name: "server-token", env: []string{"MUSTER_TOKEN=muster1-cutshort"}, argv: []string{"muster", "server"}, code: finding.TokenMalformed, status: 2, cause: "token"},
		{
			name:    "port-in-use",
			prepare: func(h *harness.Host) { h.Serve(6443, http.NotFound) },
			argv:    []string{"muster", "server"}, code: finding.PortInUse, status: 1, cause: "6443",
		},
		{
			name: "not-root", argv: []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "muster", "server"},
			code: finding.HostUnsupported, status: 1, cause: "root",
		},
		{
			name:    "no-nft",
			prepare: func(h *harness.Host) { h.Shell(`mount --bind /dev/null "$(command -v nft)"`) },
			argv:    []string{"muster", "server"}, code: finding.HostUnsupported, status: 1, cause: "nft",
		},
	} {
		c.Run(bad.name, func(t *testing.T, c *harness.Cluster) {
			host := c.Host(bad.name)
			if bad.prepare != nil {
				bad.prepare(host)
			}
			before := listDisk(host)
			wantRefusal(t, host.RunWith(harness.Input{Env: bad.env}, bad.argv...), bad.code, bad.status, bad.cause)
			if changed := differences(before, listDisk(host)); changed != "" {
				t.Errorf("the disk changed:\n%s", changed)
			}
		})
	}
}

func TestSecondMusterIsRefused(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)
	s1.WantWell()
	// The first Muster writes its state whenever it likes, so it is held still. Its children go on writing their logs and etcd's files.
	s1.Signal(syscall.SIGSTOP)
	c.Eventually("the first Muster stands still", func() error {
		return s1.Run("sh", "-c", `[ "$(ps -L -o state= -p "$(pgrep -of '(^|/)muster server')" | sort -u)" = T ]`).Err()
	})
	const listState = `find /etc/muster /run/muster /var/lib/muster \( -name logs -o -name etcd \) -prune -o ! -type d -printf '%p %i %s %T@\n'`
	before := s1.Shell(listState)
	wantRefusal(t, s1.Muster("server", harness.NoPods), finding.AlreadyRunning, 1, "Muster")
	if changed := differences(before, s1.Shell(listState)); changed != "" {
		t.Errorf("the state changed:\n%s", changed)
	}
	s1.Signal(syscall.SIGCONT)
	wantRefusal(t, s1.Muster("server", harness.NoPods), finding.AlreadyRunning, 1, "Muster")
	s1.WantWell()
	if s1.Token(cluster.Agent) == "" {
		t.Error("the first Muster makes no more tokens")
	}
}
