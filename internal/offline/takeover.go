package offline

import (
	"cmp"
	"context"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/identity"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/state"
	"muster/internal/wire"
)

// takeover is a command's right to give this machine a new identity, whether or not a node is running on it.
type takeover struct {
	paths   state.Paths
	running bool
	// status is zero unless the node is running.
	status api.Status
	locks  state.Lock
}

func takeOver(ctx context.Context, cfg *config.Config, action string) (t takeover, err error) {
	t.paths = state.NewPaths(cfg.DataDir)
	if err := cmp.Or(host.RequireRoot(action), t.paths.CheckFormat(), t.paths.CheckState()); err != nil {
		return t, err
	}
	t.locks, err = t.paths.Create()
	if t.running = finding.Is(err, finding.AlreadyRunning); t.running {
		if t.status, err = api.GetStatus.Call(ctx, t.paths, wire.None{}); err == nil {
			err = sameDataDir(t.status, t.paths)
		}
	}
	if err != nil {
		return t, err
	}
	drafting, err := t.paths.LockDraft()
	// A command that was killed may have left its work half adopted.
	if t.locks = append(t.locks, drafting...); err == nil && !t.running && t.paths.Staged() {
		err = identity.Adopt(t.paths)
	}
	if err != nil {
		t.release()
	}
	return t, err
}

func (t takeover) release() { t.locks.Release() }

// adopt has the staged identity taken up. A running node must then attach to a server, in a run that is the new one's.
func (t takeover) adopt(ctx context.Context, isNew func(api.Status) bool) error {
	if !t.running {
		return identity.Adopt(t.paths)
	}
	if _, err := api.Restart.Call(ctx, t.paths, wire.None{}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stopTimeout+api.Timeout)
	defer cancel()
	var last error = finding.New(finding.NodeOffline, "the node has its new state, but has not connected yet").WithFix("its status says what it is waiting for")
	for latest.Sleep(ctx, loop.PollInterval) {
		status, err := api.GetStatus.Call(ctx, t.paths, wire.None{})
		if err == nil && isNew(status) && status.Node.Online {
			return nil
		}
		last = cmp.Or(err, finding.Join(finding.Errors(status.Findings)), last)
	}
	return last
}

func sameDataDir(status api.Status, paths state.Paths) error {
	if status.DataDir == paths.Data {
		return nil
	}
	return finding.New(finding.AlreadyRunning, "the Muster that runs on this machine uses %s, not %s", status.DataDir, paths.Data).
		WithFix("add --data-dir %s", status.DataDir)
}
