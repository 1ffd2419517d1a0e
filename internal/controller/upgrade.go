package controller

import (
	"bytes"
	"context"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/plan"
	"muster/internal/upgrade"
)

func (c *Controllers) upgrade() loop.Loop {
	step, due := loop.WhenDue(c.Conductor.Step)
	return loop.New("upgrade", time.Hour, step, due, &c.Roster.Latest, &c.Presence.Changed)
}

// PackedKubectl runs the one that is packed into the binary, with the supervisor's rights.
func PackedKubectl(node *plan.Node, cache kube.Cache) upgrade.Kubectl {
	return func(ctx context.Context, args ...string) (string, error) {
		programs, err := payload.Unpack(node.Paths.Programs(), payload.Kubectl)
		if err == nil {
			err = cache.WriteKubeconfigs(kube.SupervisorCredential)
		}
		if err != nil {
			return "", err
		}
		var complaints bytes.Buffer
		cmd := exec.CommandContext(ctx, programs.Path(payload.Kubectl), args...)
		cmd.Env = []string{"KUBECONFIG=" + cache.Kubeconfig(kube.SupervisorCredential), "KUBECACHEDIR=" + node.Paths.InRun("kubectl")}
		cmd.Stderr, cmd.SysProcAttr = &complaints, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		// The kernel sends the parent-death signal when the forking thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		output, err := cmd.Output()
		if err != nil {
			lines := strings.Split(strings.TrimSpace(complaints.String()), "\n")
			failure := finding.New(finding.Unknown, "kubectl %s has failed: %v", args[0], err)
			const mostLines = 4
			for _, line := range lines[max(0, len(lines)-mostLines):] {
				failure = failure.With("kubectl", "%.300s", line)
			}
			return "", failure
		}
		return string(output), nil
	}
}
