package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
	"muster/internal/wire"
)

// What a server asks of a node.
const (
	typeMake   = "volume-make"
	typeExpect = "volume-expect"
	// typeRetire has replaced typeDelete, on which an older node erases at once. Older servers still send that.
	typeRetire      = "volume-retire"
	typeDelete      = "volume-delete"
	typeListDeleted = "volume-list-deleted"
	typeUndelete    = "volume-undelete"
	typeErase       = "volume-erase"
)

type retireRequest struct {
	Directory
	origin
}

type listRequest struct {
	// After is the last path of the page before.
	After string `json:"after"`
}

type listReply struct {
	Volumes []Deleted `json:"volumes"`
	More    bool      `json:"more"`
}

type makeRequest struct {
	Name string `json:"name"`
}

// expectRequest is one page of the directories that a node's volumes in use have.
type expectRequest struct {
	Directories []Directory `json:"directories"`
	First       bool        `json:"first"`
	Last        bool        `json:"last"`
}

const (
	pageSize     = 64
	mostExpected = 1 << 16
	mostShown    = 5
)

// Disk is a node's volumes.
type Disk struct {
	Paths state.Paths
	// Chosen returns the folder that the cluster's settings name instead of the default, if any.
	Chosen func() string
	Log    *slog.Logger
	// Expected is what a server last said this node should have.
	Expected latest.Value[[]Directory]
	// Condemned is set when Sweep has something to erase.
	Condemned latest.Value[struct{}]

	// What it learns from the machine.
	fstab string
	now   func() moment
	short func(folder string) bool

	// mu orders all that makes or renames a directory, and guards pages.
	mu    sync.Mutex
	pages []Directory
	// arriving has the path of each directory that is being filled.
	arriving sync.Map
}

// NewDisk returns this machine's Disk.
func NewDisk(paths state.Paths, chosen func() string, log *slog.Logger) *Disk {
	return &Disk{Paths: paths, Chosen: chosen, Log: log, fstab: "/etc/fstab", now: now, short: diskIsShort}
}

// Requests is what servers may ask.
func (d *Disk) Requests() wire.Router {
	return wire.Router{
		typeMake:        wire.Unary(func(_ context.Context, request makeRequest) (Directory, error) { return d.make(request.Name) }),
		typeListDeleted: wire.Unary(func(_ context.Context, request listRequest) (listReply, error) { return d.listDeleted(request) }),
		typeExpect:      order(d.expect),
		typeRetire:      order(d.retire),
		typeDelete:      order(d.retire),
		typeUndelete:    order(d.undelete),
		typeErase:       order(d.erase),
	}
}

// order serves a request that has no reply.
func order[Request any](obey func(Request) error) wire.Handler {
	return wire.Unary(func(_ context.Context, request Request) (wire.None, error) { return wire.None{}, obey(request) })
}

// make returns once the directory would survive a power cut. One that is there already is left as it is.
func (d *Disk) make(name string) (Directory, error) {
	if err := checkName(name); err != nil {
		return Directory{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, err := d.placeFor(name)
	if err != nil {
		return Directory{}, err
	}
	if exists(dir.waitingPath()) && isGone(dir) {
		// A restored cluster has the claim again, from before it had a volume.
		return dir, d.bringBack(dir)
	}
	return dir, state.ExplainWrite(dir.Path(), makeDirectory(dir))
}

func makeDirectory(dir Directory) error {
	if err := os.Mkdir(dir.Path(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	made, err := os.OpenFile(dir.Path(), os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer made.Close()
	// An empty one may be from an attempt that crashed just here.
	if entries, _ := made.Readdirnames(1); len(entries) == 0 {
		err = made.Chmod(0o777)
	}
	return errors.Join(err, made.Sync(), state.SyncDir(dir.Root), state.SyncDir(filepath.Dir(dir.Root)))
}

func (d *Disk) expect(page expectRequest) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if page.First {
		d.pages = nil
	}
	if len(d.pages)+len(page.Directories) > mostExpected {
		return fmt.Errorf("a node watches at most %d volumes", mostExpected)
	}
	for _, dir := range page.Directories {
		if err := checkName(dir.Name); err != nil {
			return err
		}
	}
	if d.pages = append(d.pages, page.Directories...); page.Last {
		d.Expected.Set(d.pages)
		d.pages = nil
	}
	return nil
}

// Check returns a finding if the directory of an expected volume is gone. It leaves a missing disk
// to CheckFolders, and a directory that has been set aside to Sweep.
func (d *Disk) Check() error {
	diskAway := map[string]bool{}
	missing := slices.DeleteFunc(slices.Clone(d.Expected.Get()), func(dir Directory) bool {
		if err := d.followMove(dir); err != nil {
			d.Log.Debug("cannot link " + dir.Root + " to the moved volumes: " + err.Error())
		}
		if _, err := os.Stat(dir.Path()); !errors.Is(err, fs.ErrNotExist) || exists(dir.waitingPath()) {
			return true
		}
		if _, asked := diskAway[dir.Root]; !asked {
			diskAway[dir.Root] = d.checkRoot(dir.Root) == nil && d.checkMounted(dir.Root) != nil
		}
		return diskAway[dir.Root]
	})
	if len(missing) == 0 {
		return nil
	}
	f := finding.New(finding.VolumeMissing, "the directory of a volume is gone from this node")
	if len(missing) > 1 {
		f = finding.New(finding.VolumeMissing, "the directories of %d volumes are gone from this node", len(missing))
	}
	for _, dir := range missing[:min(len(missing), mostShown)] {
		f = f.With("claim", "%s", dir.claim()).With("directory", "%s", dir.Path())
	}
	// A pod starts as soon as there is a directory of the name, however little it holds yet.
	first := missing[0]
	staged := filepath.Join(first.Root, ".copy-of-"+first.volume())
	return f.WithFix("restore it with muster volume restore, if it has a backup; or copy it back under the name %s, and only once that is whole run %s; or delete the claim to start afresh", staged, finding.Command("mv", "-T", staged, first.Path()))
}
