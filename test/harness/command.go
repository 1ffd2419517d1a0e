package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"muster/internal/lab"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Output is all that the command printed.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Err is nil if the command succeeded.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("exit status %d: %s", r.Code, strings.TrimSpace(r.Output()))
}

// capture runs a command for a limited time. Errors name only its first word,
// as the others may hold a token.
func capture(t *testing.T, name string, patience time.Duration, prepare func(context.Context) *exec.Cmd) Result {
	t.Helper()
	// Not the test's context, which has ended by the time that cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := prepare(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || err != nil && !exited {
		t.Fatalf("%s: %s\n%s%s", name, describe(errors.Join(err, ctx.Err())), stdout.String(), stderr.String())
	}
	wantDiagnosed(t, name, stdout.String()+stderr.String())
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: lab.ExitStatus(cmd.ProcessState)}
}

// Outside runs a program on the real machine. It is for `muster lab` and for
// clients of a lab's loopback port, and never for a node.
func Outside(t *testing.T, program string, args ...string) Result {
	t.Helper()
	return capture(t, program, Patience, func(ctx context.Context) *exec.Cmd { return exec.CommandContext(ctx, program, args...) })
}

// Input is what a command gets besides its arguments.
type Input struct {
	Stdin string
	// Env holds NAME=VALUE pairs, and is the place for a token.
	Env []string
	// Patience replaces the usual one, for a command that is many steps.
	Patience time.Duration
}

// RunWith runs a command in the host, whatever its exit status.
func (h *Host) RunWith(input Input, argv ...string) Result {
	h.c.t.Helper()
	return capture(h.c.t, argv[0]+" on "+h.Name, cmp.Or(input.Patience, Patience), func(ctx context.Context) *exec.Cmd {
		cmd := h.Lab.Command(ctx, argv...)
		cmd.Stdin, cmd.Env = strings.NewReader(input.Stdin), append(cmd.Env, input.Env...)
		return cmd
	})
}

// Run is RunWith with no input.
func (h *Host) Run(argv ...string) Result {
	h.c.t.Helper()
	return h.RunWith(Input{}, argv...)
}

// Muster runs muster in the host, whatever its exit status.
func (h *Host) Muster(args ...string) Result {
	h.c.t.Helper()
	return h.Run(append([]string{"muster"}, args...)...)
}

// Output runs a command that must succeed, and returns its standard output, trimmed.
func (h *Host) Output(argv ...string) string {
	h.c.t.Helper()
	result := h.Run(argv...)
	if err := result.Err(); err != nil {
		h.c.t.Fatalf("%s on %s: %v", argv[0], h.Name, err)
	}
	return strings.TrimSpace(result.Stdout)
}

// Shell is Output for a script. Values go in args, and are "$1" and so on.
func (h *Host) Shell(script string, args ...string) string {
	h.c.t.Helper()
	return h.Output(append([]string{"sh", "-ec", script, "sh"}, args...)...)
}
