package supervise_test

import (
	"bufio"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/supervise"
	"muster/internal/testkit"
)

// bench is a group whose children say on a pipe when they start and stop.
type bench struct {
	*supervise.Group
	pipe     *os.File
	journal  *bufio.Scanner
	appeared chan *finding.Finding
}

func newBench(t *testing.T) *bench {
	reader, writer, err := os.Pipe()
	testkit.OK(t, err)
	b := &bench{pipe: writer, journal: bufio.NewScanner(reader), appeared: make(chan *finding.Finding, 10)}
	b.Group = &supervise.Group{Log: slog.New(slog.DiscardHandler), LogDir: t.TempDir(), Board: &finding.Board{OnChange: func(f *finding.Finding, appeared bool) {
		if appeared {
			b.appeared <- f
		}
	}}}
	t.Cleanup(func() {
		b.Stop()
		_, _ = reader.Close(), writer.Close()
	})
	return b
}

func (b *bench) process(name, behaviour string, args ...string) supervise.Process {
	return supervise.Process{
		Name: name, Path: testkit.Must(os.Executable()), Args: args, Env: []string{behaviourVariable + "=" + behaviour}, Files: []*os.File{b.pipe},
	}
}

func (b *bench) expect(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		b.journal.Scan()
		testkit.Equal(t, b.journal.Text(), line)
	}
}

func TestChildrenStopInReverse(t *testing.T) {
	b := newBench(t)
	for _, name := range []string{"etcd", "api", "kubelet"} {
		b.Start(b.process(name, "serve", "--flag"))
		b.expect(t, "started "+name+" --flag")
	}
	testkit.HasJSON(t, testkit.JSON(b.Statuses()), `[{"name": "etcd", "restarts": 0}, {"name": "api"}, {"name": "kubelet"}]`)
	b.Stop()
	b.expect(t, "stopped kubelet", "stopped api", "stopped etcd")
	testkit.Equal(t, len(b.Statuses()), 0)
}

func TestChildThatMustNotBeInterruptedIsKilledUntilItIsReady(t *testing.T) {
	b := newBench(t)
	process := b.process("containerd", "serve", "--first")
	process.KillUntilReady, process.Ready = true, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	starting := b.Start(process)
	b.expect(t, "started containerd --first")
	starting.Stop()

	process.Args, process.Ready = []string{"--second"}, nil
	ready := b.Start(process)
	b.expect(t, "started containerd --second")
	testkit.OK(t, ready.Ready(t.Context()))
	ready.Stop()
	b.expect(t, "stopped containerd")
}

func TestChildIsReadyOnceItsProbeSaysSo(t *testing.T) {
	b, verdicts := newBench(t), make(chan error)
	process := b.process("api", "serve")
	process.Ready = func(context.Context) error { return <-verdicts }
	child := b.Start(process)
	verdicts <- errors.New("not yet")
	verdicts <- errors.New("not yet")
	testkit.Equal(t, child.State.Get().Ready, false)
	close(verdicts)
	testkit.OK(t, child.Ready(testkit.Context(t)))
}

func TestKilledChildComesBackWithNoFinding(t *testing.T) {
	b := newBench(t)
	child := b.Start(b.process("etcd", "serve"))
	b.expect(t, "started etcd")
	first := testkit.Await(t, &child.State, func(s supervise.Status) bool { return s.Ready })
	testkit.OK(t, syscall.Kill(first.PID, syscall.SIGKILL))
	b.expect(t, "started etcd")
	testkit.Equal(t, testkit.Await(t, &child.State, func(s supervise.Status) bool { return s.Ready && s.PID != first.PID }).Restarts, 1)
	testkit.Equal(t, len(b.appeared), 0)
}

func TestChildInheritsOnlyPATH(t *testing.T) {
	t.Setenv("MUSTER_TOKEN", "rack/42")
	t.Setenv("PATH", "/somewhere")
	b := newBench(t)
	b.Start(b.process("kubelet", "serve"))
	b.expect(t, "started kubelet")
	b.Stop()
	environment := testkit.Must(os.ReadFile(filepath.Join(b.LogDir, "kubelet.log")))
	testkit.Equal(t, strings.Fields(string(environment))[:2], []string{"PATH=/somewhere:/usr/sbin:/sbin", behaviourVariable + "=serve"})
	testkit.Omits(t, string(environment), "rack/42")
}

func TestCrashLoopIsAFindingWithTheLastWords(t *testing.T) {
	for name, c := range map[string]struct{ output, lastWords string }{
		"the last line":  {"first\nbad flag\n\n", "bad flag"},
		"with no ending": {"first\nbad flag", "bad flag"},
		"a long one":     {strings.Repeat("x", 5000) + "\n", strings.Repeat("x", 1024)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			b.Start(b.process("etcd", "crash", c.output))
			f := testkit.Receive(t, b.appeared)
			testkit.Code(t, f, finding.ComponentFailing)
			testkit.Contains(t, f.Text(), "exit status 3", " "+c.lastWords+"\n", "`muster logs etcd`")
			b.Stop()
			testkit.Equal(t, len(b.Board.Current()), 0)
		})
	}
}

func TestRefusedArgumentIsNamedAndNotTheHelpAfterIt(t *testing.T) {
	b := newBench(t)
	b.Start(b.process("etcd", "crash", "flag provided but not defined: -quota\nUsage:\n  etcd --version\n"))
	testkit.Contains(t, testkit.Receive(t, b.appeared).Text(), "not defined: -quota", "muster config show")
}

func TestPanicIsNamedAndNotItsStackTrace(t *testing.T) {
	b := newBench(t)
	b.Start(b.process("etcd", "crash", "panic: failed to open database\n\ngoroutine 1:\n\tbackend.go:75\n"))
	testkit.Contains(t, testkit.Receive(t, b.appeared).Text(), "panic: failed to open database")
}

func TestBackoffDoublesUpToTenSeconds(t *testing.T) {
	b := newBench(t)
	synctest.Test(t, func(t *testing.T) {
		starts := make(chan time.Time)
		child := b.Start(supervise.Process{Name: "etcd", Prepare: func(ctx context.Context) error {
			select {
			case starts <- time.Now():
			case <-ctx.Done():
			}
			return finding.New(finding.DiskFull, "no room")
		}})
		defer child.Stop()
		last := <-starts
		synctest.Wait()
		// A failure that has a diagnosis is reported at once, and as itself.
		testkit.Code(t, finding.Join(b.Board.Current()), finding.DiskFull)
		for failures := range 100 {
			next := <-starts
			testkit.Equal(t, next.Sub(last), min(100*time.Millisecond<<min(failures, 7), 10*time.Second))
			last = next
		}
	})
}

func TestOwnFlagsReplaceDefaults(t *testing.T) {
	defaults := map[string]string{"v": "0", "port": "1", "address": "a"}
	testkit.Equal(t, supervise.Flags(defaults, []string{"v=2", "label=a=b", "label=c", "port"}), []string{"--v=2", "--label=a=b", "--label=c", "--port", "--address=a"})
	testkit.Equal(t, len(defaults), 3)
}

func TestALastingChildOutlivesItsGroupAndIsAdopted(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	t.Cleanup(func() { supervise.EndLasting(socket) })
	answers := func(context.Context) error { return testkit.Err(net.Dial("unix", socket)) }
	start := func(path string) (*supervise.Child, int) {
		b := newBench(t)
		process := b.process("lasting", "last", socket)
		process.Path, process.Lasting, process.Ready = path, socket, answers
		child := b.Start(process)
		return child, testkit.Await(t, &child.State, func(s supervise.Status) bool { return s.Ready }).PID
	}
	own := testkit.Must(os.Executable())
	child, first := start(own)
	child.Stop()
	child, adopted := start(own)
	testkit.Equal(t, adopted, first)

	testkit.OK(t, syscall.Kill(adopted, syscall.SIGKILL))
	second := testkit.Await(t, &child.State, func(s supervise.Status) bool { return s.Ready && s.Restarts == 1 }).PID
	testkit.OK(t, child.Cycle(testkit.Context(t)))
	third := child.State.Get().PID
	child.Stop()

	upgraded := filepath.Join(t.TempDir(), "upgraded")
	testkit.OK(t, exec.Command("cp", own, upgraded).Run())
	child, fourth := start(upgraded)
	testkit.Equal(t, len(slices.Compact([]int{first, second, third, fourth})), 4)
	child.Stop()
	supervise.EndLasting(socket)
	testkit.Equal(t, answers(t.Context()) != nil, true)
}

func TestAChildThatRelievesOutlivesItsGroupAndIsNotAdopted(t *testing.T) {
	var pids []int
	for range 2 {
		b, socket := newBench(t), filepath.Join(t.TempDir(), "s")
		t.Cleanup(func() { supervise.EndLasting(socket) })
		process := b.process("relieving", "last", socket)
		process.Relieves, process.Ready = true, func(context.Context) error { return testkit.Err(net.Dial("unix", socket)) }
		child := b.Start(process)
		pids = append(pids, testkit.Await(t, &child.State, func(s supervise.Status) bool { return s.Ready }).PID)
		child.Stop()
		testkit.OK(t, process.Ready(t.Context()))
	}
	testkit.Equal(t, len(slices.Compact(pids)), 2)
}
