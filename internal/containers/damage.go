package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"muster/contract"
	"muster/internal/payload"
	"muster/internal/state"
)

func (r Runtime) root() string { return r.Paths.InData("containerd") }

// Damage returns what is wrong with containerd's databases, if anything. containerd must not be running.
func (r Runtime) Damage(ctx context.Context) error {
	databases := slices.DeleteFunc([]string{
		filepath.Join(r.root(), "io.containerd.metadata.v1.bolt", "meta.db"),
		filepath.Join(r.root(), "io.containerd.snapshotter.v1."+r.snapshotter(), "metadata.db"),
	}, func(path string) bool { return !state.Exists(path) })
	if len(databases) == 0 {
		return nil
	}
	cmd := exec.CommandContext(ctx, r.Programs.Path(payload.Node), databases...)
	cmd.Args[0], cmd.Env = "containerd-check", []string{}
	output, err := cmd.Output()
	exit, ended := errors.AsType[*exec.ExitError](err)
	last := strings.LastIndex(string(output), contract.CheckingMark)
	if !ended || !exit.Exited() || last < 0 {
		// A check that could not run, or was killed, has shown nothing.
		return nil
	}
	complaint, _, _ := strings.Cut(strings.TrimPrefix(string(exit.Stderr), cmd.Args[0]+": "), "\n")
	return fmt.Errorf("%s is damaged (%.200s)", strings.TrimSpace(string(output[last+len(contract.CheckingMark):])), complaint)
}

// SetAside moves all of containerd's state out of its way, and returns where to. No container may be running.
func (r Runtime) SetAside(now time.Time) (string, error) {
	if _, err := os.Readlink(r.root()); err != nil && r.Paths.Encloses(r.root()) {
		return r.Paths.SetAside(now, r.root())
	}
	// It has a disk of its own, which it cannot be renamed out of.
	own, _ := filepath.Glob(filepath.Join(state.RealPath(r.root()), "io.containerd.*"))
	return state.Paths{Data: state.RealPath(r.root())}.SetAside(now, own...)
}

// FormerDataDir is the one under which the running pods were started, if that is not the present one.
func (r Runtime) FormerDataDir() (dir string, moved bool) {
	var last struct{ Root string }
	data, _ := os.ReadFile(r.Paths.InRun("containerd.toml"))
	if toml.Unmarshal(data, &last) != nil || last.Root == "" {
		return "", false
	}
	return filepath.Dir(last.Root), last.Root != r.root()
}
