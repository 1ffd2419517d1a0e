//go:build e2e

package lab

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// standIn is the program that hosts know as muster in these tests, which are
// about the hosts themselves.
const standIn = "/bin/echo"

// testRoot is apart from other packages' labs, so that their sweeps do not race with these.
var testRoot = filepath.Join(os.TempDir(), "muster-lab-tests")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func uniqueName() string { return "test-" + strings.ToLower(rand.Text()[:8]) }

func newLab(t *testing.T, family Family) *Lab {
	t.Helper()
	check(t, Sweep(testRoot))
	l, err := Create(Options{Root: testRoot, Name: uniqueName(), Family: family, Binary: standIn, Transient: true})
	check(t, err)
	t.Cleanup(func() { check(t, l.Down()) })
	return l
}

func addHost(t *testing.T, l *Lab, name string, options ...HostOption) *Host {
	t.Helper()
	host, err := l.AddHost(name, options...)
	check(t, err)
	return host
}

func shell(t *testing.T, host *Host, script string, args ...string) string {
	t.Helper()
	output, err := host.Output(t.Context(), append([]string{"sh", "-ec", script, "sh"}, args...)...)
	check(t, err)
	return strings.TrimSpace(output)
}

func wantOutput(t *testing.T, host *Host, script, want string) {
	t.Helper()
	if got := shell(t, host, script); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

func statusOf(t *testing.T, host *Host) HostStatus {
	t.Helper()
	status, err := host.Status()
	check(t, err)
	return status
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.After(20 * time.Second)
	for !holds() {
		select {
		case <-deadline:
			t.Fatalf("timed out waiting until %s", what)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

const (
	mirrorPort = 7000
	// patience is for an answer that must come, and silence for one that must not.
	patience = 10 * time.Second
	silence  = 300 * time.Millisecond
)

// mirror reads all that a caller sends, and answers with the caller's address.
func mirror(t *testing.T, listener net.Listener) {
	t.Cleanup(func() { closeQuietly(listener) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer closeQuietly(conn)
				_, _ = io.Copy(io.Discard, conn)
				_, _ = io.WriteString(conn, conn.RemoteAddr().(*net.TCPAddr).IP.String())
			}()
		}
	}()
}

func serveMirror(t *testing.T, host *Host) {
	t.Helper()
	listener, err := host.Listen("tcp", "[::]:7000")
	check(t, err)
	mirror(t, listener)
}

// seenAs sends size bytes to a mirror, and returns the address that it saw.
func seenAs(from *Host, to netip.Addr, size int, limit time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	conn, err := from.Dial(ctx, "tcp", netip.AddrPortFrom(to, mirrorPort).String())
	if err != nil {
		return "", err
	}
	defer closeQuietly(conn)
	_ = conn.SetDeadline(time.Now().Add(limit))
	_, _ = conn.Write(make([]byte, size))
	_ = conn.(*net.TCPConn).CloseWrite()
	seen, err := io.ReadAll(conn)
	return string(seen), err
}

func wantSeenAs(t *testing.T, from, to *Host, want []netip.Addr) {
	t.Helper()
	for i, address := range statusOf(t, to).Addresses {
		if seen, err := seenAs(from, address, 1, patience); err != nil || seen != want[i].String() {
			t.Fatalf("%s to %s: seen as %q, %v; want %s", from.name, address, seen, err, want[i])
		}
	}
}

func wantReach(t *testing.T, from, to *Host) {
	t.Helper()
	wantSeenAs(t, from, to, statusOf(t, from).Addresses)
}

func wantSilence(t *testing.T, from, to *Host, size int) {
	t.Helper()
	for _, address := range statusOf(t, to).Addresses {
		if seen, err := seenAs(from, address, size, silence); !os.IsTimeout(err) {
			t.Fatalf("%s to %s: got %q, %v; want silence", from.name, address, seen, err)
		}
	}
}
