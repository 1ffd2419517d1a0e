package containers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/dirwatch"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/state"
)

const (
	// settleTime is how long a file must stay unchanged to count as written.
	settleTime = 500 * time.Millisecond
	retryTime  = 2 * time.Second
	// rescanTime catches what no event tells: a changed link target, a deleted image.
	rescanTime = 30 * time.Second
	// noticeTime is how long the CRI may take to offer an image that containerd has.
	noticeTime = 10 * time.Second

	// sandboxKey cannot be the name of a file.
	sandboxKey = "/sandbox"
)

// ServeImages imports the sandbox image and the archives in the images folder,
// calls imported, and then follows the folder until ctx ends, when it returns nil.
// It may be called before containerd is up.
func (r Runtime) ServeImages(ctx context.Context, board *finding.Board, log *slog.Logger, imported func()) error {
	pause, err := os.ReadFile(r.Programs.Path(payload.Pause))
	if err != nil {
		return err
	}
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	k := &keeper{
		dir:          r.Paths.Images(),
		ledgerFile:   r.Paths.InData("containerd", "imported.json"),
		sandboxStamp: stamp(fmt.Sprintf("%x", sha256.Sum256(pause))),
		board:        board,
		log:          log,
		awaitRuntime: r.awaitCRI,
		checkPinned:  func(ctx context.Context, names []string) error { return checkPinned(ctx, conn, names) },
		load:         r.load,
	}
	k.serve(ctx, imported)
	return nil
}

func (r Runtime) load(ctx context.Context, key string) ([]string, error) {
	if key != sandboxKey {
		return r.Import(ctx, filepath.Join(r.Paths.Images(), key))
	}
	pause, err := os.ReadFile(r.Programs.Path(payload.Pause))
	if err != nil {
		return nil, err
	}
	archive, err := sandboxArchive(pause)
	if err != nil {
		return nil, err
	}
	return r.importFrom(ctx, "the built-in sandbox image", bytes.NewReader(archive))
}

// keeper makes containerd hold the images of the sandbox and of one folder.
type keeper struct {
	dir          string
	ledgerFile   string
	sandboxStamp stamp
	board        *finding.Board
	log          *slog.Logger

	awaitRuntime func(context.Context) error
	checkPinned  func(ctx context.Context, names []string) error
	load         func(ctx context.Context, key string) ([]string, error)

	ledger   map[string]receipt
	sighted  map[string]sighting
	rejected map[string]stamp
}

// receipt records an import, so that the next start need not read the archive.
type receipt struct {
	Stamp  stamp    `json:"stamp"`
	Images []string `json:"images"`
}

type sighting struct {
	stamp stamp
	since time.Time
}

func (k *keeper) serve(ctx context.Context, imported func()) {
	k.sighted, k.rejected = map[string]sighting{}, map[string]stamp{}
	// The ledger is a cache: without it every archive is imported once more.
	if data, err := os.ReadFile(k.ledgerFile); err != nil || json.Unmarshal(data, &k.ledger) != nil || k.ledger == nil {
		k.ledger = map[string]receipt{}
	}
	watcher, err := dirwatch.New()
	var changes <-chan struct{}
	if err != nil {
		k.log.Warn("new image archives will be noticed late", "every", rescanTime, "error", err)
	} else {
		defer watcher.Close()
		changes = watcher.Changes()
	}

	for starting := true; k.awaitRuntime(ctx) == nil; {
		// Watched anew each time, as the folder may have been replaced. The pass
		// reports a folder that is unusable.
		if watcher != nil && os.MkdirAll(k.dir, 0o700) == nil {
			_ = watcher.Add(k.dir)
		}
		wait, complete := k.pass(ctx, starting)
		if starting && complete && ctx.Err() == nil {
			starting = false
			imported()
		}
		// A copy raises an event for each write, so events only bring the next pass forward.
		deadline := time.Now().Add(wait)
		for ctx.Err() == nil && time.Now().Before(deadline) {
			select {
			case <-ctx.Done():
			case <-time.After(time.Until(deadline)):
			case <-changes:
			}
			if soon := time.Now().Add(settleTime / 5); soon.Before(deadline) {
				deadline = soon
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// pass compares once, and says when to do so again. It is complete if the sandbox
// image is there and containerd answered for every archive.
func (k *keeper) pass(ctx context.Context, starting bool) (wait time.Duration, complete bool) {
	wait = rescanTime
	if err := k.ensure(ctx, sandboxKey, k.sandboxStamp); err != nil {
		if !finding.Is(err, finding.NotRunning) && ctx.Err() == nil {
			k.board.Set("sandbox-image", sandboxFailure(err))
		}
		return retryTime, false
	}
	k.board.Set("sandbox-image", nil)

	archives, err := listArchives(k.dir)
	k.board.Set("images-folder", err)
	k.forgetAllBut(archives)
	for _, name := range slices.Sorted(maps.Keys(archives)) {
		current := archives[name]
		if k.sighted[name].stamp != current {
			k.sighted[name] = sighting{current, time.Now()}
		}
		if unsettled := settleTime - time.Since(k.sighted[name].since); unsettled > 0 && !starting {
			wait = min(wait, unsettled)
			continue
		}
		if k.rejected[name] == current {
			continue
		}
		err := k.ensure(ctx, name, current)
		switch {
		case ctx.Err() != nil, finding.Is(err, finding.NotRunning):
			return retryTime, false // the supervisor reports a containerd that is down
		case k.hasChanged(name, current):
			wait = min(wait, settleTime)
			continue
		case finding.Is(err, finding.ImageUnreadable):
			k.rejected[name] = current
		}
		k.board.Set("image:"+name, err)
	}
	return wait, true
}

// sandboxFailure blames the host, since the built-in archive is known to be good.
func sandboxFailure(err error) error {
	if !finding.Is(err, finding.ImageUnreadable) {
		return err
	}
	failure := finding.New(finding.ComponentFailing, "containerd cannot unpack the sandbox image, so no pod can start").
		WithFix("%s; the data directory's file system may not support the snapshotter", finding.ReadLog("containerd"))
	failure.Evidence = finding.From(err).Evidence
	return failure
}

func (k *keeper) hasChanged(name string, from stamp) bool {
	info, err := os.Stat(filepath.Join(k.dir, name))
	return err != nil || stampOf(info) != from
}

func (k *keeper) ensure(ctx context.Context, key string, current stamp) error {
	if old := k.ledger[key]; old.Stamp == current && k.checkPinned(ctx, old.Images) == nil {
		return nil
	}
	names, err := k.load(ctx, key)
	if err != nil {
		return err
	}
	noticing, cancel := context.WithTimeout(ctx, noticeTime)
	defer cancel()
	if err := poll(noticing, func() error { return k.checkPinned(noticing, names) }); err != nil {
		return err
	}
	if key != sandboxKey {
		k.log.Info("imported images", "archive", key, "images", names)
	}
	k.ledger[key] = receipt{Stamp: current, Images: names}
	return state.WriteJSON(k.ledgerFile, k.ledger)
}

func (k *keeper) forgetAllBut(archives map[string]stamp) {
	for name := range k.sighted {
		if _, ok := archives[name]; !ok {
			delete(k.sighted, name)
			delete(k.rejected, name)
			k.board.Set("image:"+name, nil)
		}
	}
	maps.DeleteFunc(k.ledger, func(key string, _ receipt) bool { return key != sandboxKey && archives[key] == "" })
}
