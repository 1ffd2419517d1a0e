package upgrade

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/version"
)

// Installer is how Muster is installed on this machine.
type Installer interface {
	// Installed returns the kind of package that owns the binary, if one does, and the folder that would take a new one.
	// It fails if nothing here could start this node again.
	Installed(context.Context) (owner roster.FileKind, folder string, _ error)
	// Trouble is why the node is not healthy, or nil.
	Trouble(context.Context) error
	// Appoint makes the running binary the guard, and Rouse starts that unless it runs.
	Appoint() error
	Rouse(context.Context) error
}

// A node unpacks a binary to some four times its size. Beside the installed one lie the new one and the guard.
const roomForData, roomForBinaries = 5, 2

// Follower does this node's part.
type Follower struct {
	Env  *loop.Env
	Self roster.Peer
	// Build is the digest in this binary's stamp.
	Build     string
	OptedOut  bool
	Store     Store
	Installer Installer
	View      latest.View[join.View]
	Servers   func() []Source

	// called is the ID of the upgrade for which this node has been told to fetch.
	called  latest.Value[string]
	stalled latest.Value[*finding.Finding]
	begun   latest.Value[struct{}]
	// beginning keeps two orders from beginning two trials.
	beginning sync.Mutex
}

// Run returns when ctx ends. Its failures go to the leader and not on the board, where they would keep this node from passing its trial.
func (f *Follower) Run(ctx context.Context) {
	const sweepInterval = 10 * time.Minute
	fetching, fetchDue := loop.WhenDue(f.fetch)
	watching, watchDue := loop.WhenDue(f.watchTrial)
	f.Env.Keep(ctx,
		loop.New("upgrade's files", time.Hour, fetching, fetchDue, f.View, &f.called),
		loop.New("upgrade's trial", sweepInterval, watching, watchDue, f.View, &f.begun))
}

func soon() time.Time { return time.Now().Add(loop.LongestRetry) }

// wanted returns all files on a server, from which the others fetch them.
func (f *Follower) wanted(ctx context.Context, files []roster.UpgradeFile) []roster.UpgradeFile {
	if f.Self.Role == roster.Server {
		return files
	}
	owner, _, _ := f.Installer.Installed(ctx)
	if file, unfit := pickFile(files, f.Self.Name, f.Self.Arch, owner); unfit == nil {
		return []roster.UpgradeFile{file}
	}
	return nil
}

func (f *Follower) fetch(ctx context.Context) (time.Time, error) {
	up := f.View.Get().Cluster.Upgrade
	if !up.IsOpen() || f.Self.Role != roster.Server && (f.called.Get() != up.ID || f.Store.Trial().Upgrade == up.ID) {
		return time.Time{}, nil
	}
	ctx, cancel := latest.Until(ctx, f.View, func(view join.View) bool { return !view.Cluster.Upgrade.IsOpen() || view.Cluster.Upgrade.ID != up.ID })
	defer cancel()
	for _, file := range f.wanted(ctx, up.Files) {
		var failure error
		for _, server := range f.Servers() {
			if f.Store.holds(up.ID, file) {
				break
			}
			if err := f.Store.fetch(ctx, server, up.ID, file); !finding.Is(err, finding.NotFound) {
				failure = loop.SymptomOf(err, protocol.Unanswered)
			}
		}
		if !f.Store.holds(up.ID, file) {
			f.stalled.Set(finding.From(cmp.Or(failure, error(errNotHeld))))
			return soon(), nil
		}
	}
	f.stalled.Set(nil)
	return time.Time{}, nil
}

// watchTrial sees that one which is open has a guard, and deletes the files that are of no more use.
func (f *Follower) watchTrial(ctx context.Context) (time.Time, error) {
	trial := f.Store.Trial()
	if trial.Stage == roster.Installing {
		if err := f.Installer.Rouse(ctx); err != nil && ctx.Err() == nil {
			f.Env.Log.Warn("the upgrade's guard does not start: " + err.Error())
		}
		return soon(), nil
	}
	var spent, keep string
	if up := f.View.Get().Cluster.Upgrade; up.IsOpen() && (f.Self.Role == roster.Server || trial.Upgrade != up.ID) {
		keep = up.ID
	} else if up != nil {
		spent = up.ID
	}
	if err := f.Store.sweep(spent, keep); err != nil {
		f.Env.Log.Warn("the files of an upgrade cannot be deleted: " + err.Error())
	}
	return time.Time{}, nil
}

// Obey serves protocol.Upgrade.
func (f *Follower) Obey(ctx context.Context, order protocol.UpgradeOrder) (protocol.UpgradeStanding, error) {
	f.beginning.Lock()
	defer f.beginning.Unlock()
	recorded := f.View.Get().Cluster.Upgrade
	known := recorded != nil && recorded.ID == order.Upgrade
	if known {
		order.Files = recorded.Files
	}
	standing, trial := f.stand(ctx, order)
	if !known || standing.Trial != "" || standing.Refusal != nil || standing.Unfit != nil {
		return standing, nil
	}
	if order.Begin != "" {
		latest.Change(&f.called, order.Upgrade)
	}
	if order.Begin != roster.Installing || !standing.Holds {
		return standing, nil
	}
	trial.Timeout = recorded.Timeout
	err := f.Installer.Appoint()
	if err == nil {
		err = f.Store.SaveTrial(trial)
	}
	if standing.Trial = roster.Installing; err != nil {
		standing.Trial, standing.Failure = roster.Failed, finding.From(err)
		return standing, nil
	}
	f.Env.Log.Info("upgrading to Muster " + recorded.Muster)
	f.begun.Set(struct{}{})
	return standing, nil
}

// stand also returns the trial that this node would begin.
func (f *Follower) stand(ctx context.Context, order protocol.UpgradeOrder) (standing protocol.UpgradeStanding, _ Trial) {
	standing.Release = version.Own()
	if trial := f.Store.Trial(); trial.Upgrade == order.Upgrade {
		standing.Trial, standing.Failure = trial.Stage, trial.Failure
	}
	if err := f.Installer.Trouble(ctx); err != nil {
		standing.Trouble = finding.From(err)
	}
	standing.Current = slices.ContainsFunc(order.Files, func(file roster.UpgradeFile) bool { return file.Build == f.Build })
	standing.Holds, standing.Stalled = true, f.stalled.Get()
	for _, file := range f.wanted(ctx, order.Files) {
		standing.Holds = standing.Holds && f.Store.holds(order.Upgrade, file)
		standing.Fetched += f.Store.fetched(order.Upgrade, file)
	}
	owner, folder, err := f.Installer.Installed(ctx)
	if f.OptedOut {
		err = finding.New(finding.UpgradeSkipped, "%s has disable-upgrade set", f.Self.Name)
	}
	if err != nil {
		standing.Refusal = finding.From(err)
		return standing, Trial{}
	}
	file, unfit := pickFile(order.Files, f.Self.Name, f.Self.Arch, owner)
	if standing.Unfit = unfit; unfit == nil && !standing.Holds {
		room := roomForData * file.Size
		for _, lacking := range f.wanted(ctx, order.Files) {
			room += lacking.Size
		}
		standing.Unfit = host.CheckRoom("the upgrade", map[string]int64{string(f.Store): room - standing.Fetched, folder: roomForBinaries * file.Size})
	}
	return standing, Trial{Upgrade: order.Upgrade, File: file, Packaged: owner != "", Stage: roster.Installing}
}
