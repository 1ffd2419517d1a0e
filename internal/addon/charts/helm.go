package charts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"muster/contract"
	"muster/internal/addon/kept"
	"muster/internal/payload"
)

const (
	// fetchAllowance is added to the time that the hooks before and after an action may take.
	fetchAllowance  = 4 * time.Minute
	stopGrace       = 3 * time.Second
	mostOutputBytes = 1 << 20
)

// Helm carries out one action, and gives it up when ctx ends. An error means that there was no reply.
type Helm func(context.Context, contract.HelmRequest) (contract.HelmReply, error)

// Process runs Helm as a child.
type Process struct {
	// Programs is where to unpack it, and Scratch a folder that is its alone.
	Programs, Scratch string
	// Kubeconfig returns the path of one that has full rights.
	Kubeconfig func() (string, error)
	ProxyEnv   []string
}

// Run is a Helm.
func (h Process) Run(ctx context.Context, r contract.HelmRequest) (answer contract.HelmReply, err error) {
	err = h.exchange(ctx, r, &answer)
	return answer, err
}

func (h Process) exchange(ctx context.Context, r contract.HelmRequest, answer *contract.HelmReply) error {
	programs, err := payload.Unpack(h.Programs, payload.Kubectl)
	if err != nil {
		return err
	}
	if r.Kubeconfig, err = h.Kubeconfig(); err != nil {
		return err
	}
	if err := os.MkdirAll(h.Scratch, 0o700); err != nil {
		return err
	}
	if r.Scratch, err = os.MkdirTemp(h.Scratch, ""); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.Scratch) }()
	r.Keep = kept.Kinds
	input, err := json.Marshal(r)
	if err != nil {
		return err
	}

	limit := 2*r.Timeout + fetchAllowance
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr head
	cmd := exec.CommandContext(ctx, programs.Path(payload.Kubectl))
	cmd.Args, cmd.Dir, cmd.Env = []string{contract.HelmProgram}, r.Scratch, append([]string{"HOME=" + r.Scratch, "TMPDIR=" + r.Scratch}, h.ProxyEnv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopGrace
	// The kernel sends the parent-death signal when the forking thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch err := cmd.Run(); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("it was not done after %v", limit)
	case err != nil:
		firstLine, _, _ := strings.Cut(string(stderr), "\n")
		return fmt.Errorf("the process that runs Helm ended (%w) %s", err, firstLine)
	case json.Unmarshal(stdout, answer) != nil:
		return errors.New("the reply of the process that runs Helm is cut short")
	}
	return nil
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	*h = append(*h, data[:min(len(data), mostOutputBytes-len(*h))]...)
	return len(data), nil
}
