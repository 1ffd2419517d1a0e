package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"muster/internal/finding"
)

// mostOutput bounds what is kept of a host's answer.
const mostOutput = 4 << 20

// shell runs commands as root on one host. It is OpenSSH's client that connects,
// so agents, known hosts and ~/.ssh/config mean just what they mean to the user.
type shell struct {
	address string
	options []string
}

// newShell shares one connection among the commands, by a socket at the path.
func newShell(address string, login Login, socket string) shell {
	s := shell{address, []string{"-T"}}
	for _, option := range []string{
		"BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=10", "ServerAliveCountMax=3", "LogLevel=ERROR", "ClearAllForwardings=yes", "RemoteCommand=none",
		"ControlMaster=auto", "ControlPersist=60", "ControlPath=" + socket,
	} {
		s.options = append(s.options, "-o", option)
	}
	for _, given := range [][2]string{{"-F", login.Config}, {"-l", login.User}, {"-p", login.Port}, {"-i", login.Key}, {"-J", login.Jump}} {
		if given[1] != "" {
			s.options = append(s.options, given[:]...)
		}
	}
	return s
}

func socketIn(dir string, number int) string { return filepath.Join(dir, fmt.Sprint(number)) }

func (s shell) command(ctx context.Context, options []string, remote ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "ssh", slices.Concat(s.options, options, []string{"--", s.address}, remote)...)
	cmd.WaitDelay = time.Second
	return cmd
}

func (s shell) close() { _ = s.command(context.Background(), []string{"-O", "exit"}).Run() }

// asRoot marks the moment at which it is root. What sudo prints says nothing, since it also warns where it works.
const (
	rootMark = "muster: root"
	asRoot   = `[ "$(id -u)" = 0 ] || as="sudo -n --"; exec $as sh -c 'echo "` + rootMark + `" >&2; PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin; exec "$@"' sh "$@"`
)

// stream runs a command. Its words arrive as they are, and secrets go in stdin.
func (s shell) stream(ctx context.Context, stdin io.Reader, stdout io.Writer, argv ...string) error {
	cmd := s.command(ctx, nil, shellescape.QuoteCommand(append([]string{"sh", "-c", asRoot, "sh"}, argv...)))
	var stderr bounded
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	err := cmd.Run()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	// The shared connection of a jump host may keep a pipe open.
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return finding.New(finding.HostUnsupported, "this machine has no ssh program").WithFix("install OpenSSH's client")
	case !exited:
		return err
	}
	return explainSSH(s.address, exit.ExitCode(), stderr.String())
}

func (s shell) output(ctx context.Context, argv ...string) (string, error) {
	var stdout bounded
	err := s.stream(ctx, nil, &stdout, argv...)
	return stdout.String(), err
}

// explainSSH goes by ssh's words, since its exit status is 255 for every failure of its own.
func explainSSH(address string, status int, stderr string) *finding.Finding {
	_, afterwards, wasRoot := strings.Cut(stderr, rootMark)
	if wasRoot {
		stderr = afterwards
	}
	says := func(text string) bool { return strings.Contains(stderr, text) }
	failure := func(summary string) *finding.Finding {
		return finding.New(finding.SSHFailed, summary, address).With("ssh", "%.300s", lastLines(stderr, 2))
	}
	switch {
	case !wasRoot && status != 255 && says("sudo"):
		return failure("the user on %s is not root, and sudo does not make it so").WithFix("log in as root, or let the user run sudo with no password")
	case status != 255:
		return finding.New(finding.Unknown, "a command on %s ended with status %d", address, status).With("output", "%.600s", lastLines(stderr, 8)).WithFix("mend what the output says")
	case says("IDENTIFICATION HAS CHANGED"):
		return failure("%s has another host key than the one on record").
			WithFix("if the machine was reinstalled, run %s and log in once; if not, something else answers at its address", finding.Command("ssh-keygen", "-R", address))
	case says("Host key verification failed"):
		return failure("the host key of %s is not on record").WithFix("run %s once, and compare the fingerprint with the machine's", finding.Command("ssh", address))
	case says("Permission denied"):
		return failure("%s does not accept the login").WithFix("set ssh.user and ssh.key, or add the key to your agent")
	}
	return failure("%s cannot be reached over SSH").WithFix("check its address, that it is on, and that sshd runs there")
}

func lastLines(text string, count int) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(0, len(lines)-count):], " ")
}

// bounded drops what comes after mostOutput.
type bounded struct{ kept bytes.Buffer }

func (b *bounded) Write(data []byte) (int, error) {
	b.kept.Write(data[:min(len(data), mostOutput-b.kept.Len())])
	return len(data), nil
}

func (b *bounded) String() string { return b.kept.String() }
