package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
)

// awaitState stands in for a node whose data directory is not there. It touches nothing in that
// directory, says why to whoever asks, and returns errRestart once a start is worth another try.
func awaitState(parent context.Context, options *Options, missing error) error {
	cfg, err := options.Config()
	if err != nil {
		return err
	}
	paths := state.NewPaths(cfg.DataDir)
	lock, err := paths.LockRun()
	if err != nil {
		return err
	}
	defer lock.Release()
	ctx, end := context.WithCancelCause(parent)
	n := &node{options: options, config: cfg, paths: paths, end: end, board: &finding.Board{}}
	defer n.tasks.Wait()
	defer end(nil)
	n.board.Set("state", missing)
	if err := n.serveControl(ctx); err != nil {
		return err
	}
	for said := ""; missing != nil; {
		if text := finding.From(missing).Text(); text != said {
			n.board.Set("state", missing)
			if fmt.Fprint(options.Output, text); options.Report != nil {
				options.Report(false, n.board.Current())
			}
			said = text
		}
		if !latest.Sleep(ctx, time.Second) {
			if parent.Err() != nil || errors.Is(context.Cause(ctx), errStop) {
				return nil
			}
			break
		}
		// The fix may be to correct data-dir.
		if fresh, err := options.Config(); err == nil {
			missing = state.NewPaths(fresh.DataDir).CheckState()
		}
	}
	return errRestart
}

// recordHome notes, outside the data directory, that this machine has state there.
func (m *member) recordHome(context.Context) error {
	// A disk that goes away under a running node must not be recorded as having moved.
	if err := m.paths.CheckState(); err != nil || !state.Exists(m.paths.Membership()) {
		return err
	}
	var failure *finding.Finding
	if err := m.paths.RecordState(); err != nil && !finding.Is(err, finding.DiskFull) {
		failure = finding.New(finding.HostUnsupported, "this machine cannot note where its state is, so it would start afresh if that disk were missing").
			With("error", "%v", err).WithFix("make %s writable", filepath.Dir(m.paths.Homes)).AsWarning()
	}
	m.board.Set("record of home", failure.OrNil())
	return nil
}

// Folders returns those in which a node with these settings keeps data, as they are named and where their links lead.
func Folders(cfg *config.Config) (folders []string) {
	volumes := cmp.Or(cfg.LocalStoragePath, clusterOnDisk(cfg).Settings.LocalStoragePath, state.NewPaths(cfg.DataDir).Volumes())
	for _, dir := range []string{cfg.DataDir, string(backupDir(cfg)), volumes} {
		folders = append(folders, dir, state.RealPath(dir))
	}
	return folders
}
