package volumes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
	"muster/internal/tree"
	"muster/internal/vault"
	"muster/internal/wire"
)

// What a server asks of a node's Copier. After the reply to each of the first four, the stream goes on.
const (
	// typeBackUp has the node use the server as a vault.Remote, and end with a backupOutcome.
	typeBackUp = "volume-back-up"
	// typeKeep has the server use the node as one.
	typeKeep = "volume-keep"
	// typeSend and typeReceive are followed by a typePass and a feed, any number of times. typeCommit ends the latter.
	typeSend    = "volume-send"
	typeReceive = "volume-receive"
	typePass    = "pass"
	typeCommit  = "commit"

	typeMeasure  = "volume-measure"
	typeSetAside = "volume-set-aside"
)

type backupRequest struct {
	Directory Directory `json:"directory"`
	Vault     string    `json:"vault"`
	Key       vault.Key `json:"key"`
	// Former is when the backup to build on was taken. Snapshot has all but what the node finds.
	Former       time.Time      `json:"former,omitzero"`
	Full         bool           `json:"full,omitempty"`
	Snapshot     vault.Snapshot `json:"snapshot"`
	Hooks        []hook         `json:"hooks,omitempty"`
	LongestPause time.Duration  `json:"longestPause"`
}

type backupOutcome struct {
	Pause time.Duration `json:"pause"`
}

type receiveRequest struct {
	// Directory has no Root unless it is to replace the one that is there.
	Directory Directory `json:"directory"`
	Bytes     int64     `json:"bytes"`
}

type passRequest struct {
	// Last waits until no pod has the volume.
	Last bool `json:"last"`
}

// Copier is a node's part in backups, restores and moves. A server leads each, so a node asks for no backup and deletes none.
type Copier struct {
	Disk *Disk
	// Backups is this machine's folder of them.
	Backups    string
	KubeletDir string
	// These are those of packages containers and host.
	Exec        func(ctx context.Context, podUID, container string, command []string, limit time.Duration) error
	PodCgroup   func(uid string) string
	WhileFrozen func(ctx context.Context, cgroups []string, limit time.Duration, work func(context.Context) error) (time.Duration, error)

	pausing sync.Mutex
	mu      sync.Mutex
	// unfinished is of the last backup, if that failed.
	unfinished *vault.Writer
}

// Requests is what servers may ask.
func (c *Copier) Requests() wire.Router {
	return wire.Router{
		typeBackUp: converse(c.backUp), typeKeep: converse(c.keep), typeSend: converse(c.send), typeReceive: converse(c.receive),
		typeMeasure:  wire.Unary(c.measure),
		typeSetAside: order(c.setAside),
	}
}

func converse[Request any](talk func(context.Context, wire.Conn, Request) error) wire.Handler {
	return func(ctx context.Context, conn wire.Conn, message wire.Message) error {
		var request Request
		if err := message.Decode(&request); err != nil {
			return err
		}
		// Closing a stream wakes no reader.
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
		return talk(ctx, conn, request)
	}
}

// Store is where this machine keeps volumes' backups.
func (c *Copier) Store() vault.Dir { return vault.Dir(filepath.Join(c.Backups, vault.Subfolder)) }

func (c *Copier) keep(ctx context.Context, conn wire.Conn, writes bool) error {
	err := c.Disk.Paths.CheckFolder(c.Backups)
	if writes {
		c.Store().Sweep()
		err = c.Disk.Paths.Occupy(c.Backups, state.HoldsBackups)
	}
	if err != nil {
		return err
	}
	if conn.Send(wire.TypeOK, nil) == nil {
		_ = vault.Serve(ctx, conn, c.Store(), nil)
	}
	return nil
}

// present returns a directory that is to be read, as it is known here.
func (d *Disk) present(dir Directory) (Directory, error) {
	dir = d.here(dir)
	if err := cmp.Or(checkName(dir.Name), d.checkRoot(dir.Root), d.checkMounted(dir.Root)); err != nil || !isGone(dir) {
		return dir, err
	}
	return dir, finding.New(finding.VolumeMissing, "the directory of %s is gone from its node", dir.claim()).WithFix("%s", restoreFix(dir.claim()))
}

func restoreFix(claim string) string {
	return "bring it back from a backup, with " + finding.Command("muster", "volume", "restore", claim) + "; if it has none, delete the claim to start afresh"
}

func (c *Copier) backUp(ctx context.Context, conn wire.Conn, request backupRequest) (err error) {
	if request.Directory, err = c.Disk.present(request.Directory); err != nil {
		return err
	}
	if len(request.Key) != vault.KeySize {
		return finding.New(finding.ProtocolError, "the volume's key is not well formed")
	}
	if err := conn.Send(wire.TypeOK, nil); err != nil {
		return err
	}
	unfinished := c.swapUnfinished(nil)
	if request.Full {
		unfinished = nil
	}
	writer, err := vault.Vault{Store: &vault.Remote{Conn: conn}, Folder: request.Vault, Key: request.Key}.NewWriter(ctx, request.Former, unfinished)
	if err != nil {
		return err
	}
	pass := tree.Pass{Folder: request.Directory.Path(), Former: writer.Former, Keeper: writer}
	writer.Former = nil
	moment, stood, err := c.capture(ctx, request, pass)
	if err == nil {
		err = writer.Finish(request.Snapshot, moment)
	}
	if left := writer.Close(); err != nil {
		c.swapUnfinished(left)
		return err
	}
	return conn.Send(wire.TypeOK, backupOutcome{stood})
}

func (c *Copier) swapUnfinished(next *vault.Writer) (last *vault.Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, c.unfinished = c.unfinished, next
	return last
}

func (c *Copier) send(ctx context.Context, conn wire.Conn, dir Directory) error {
	dir, err := c.Disk.present(dir)
	if err != nil {
		return err
	}
	pass := tree.Pass{Folder: dir.Path(), Keeper: tree.Unkept{}}
	for err = conn.Send(wire.TypeOK, nil); err == nil; {
		var request passRequest
		if err = conn.Expect(typePass, &request); err != nil {
			break
		}
		err = conn.SendBulk(func(out io.Writer) error {
			if request.Last {
				if err := c.awaitUnused(ctx, dir.volume()); err != nil {
					return err
				}
			}
			return tree.Feed(out, func(to tree.Receiver) error {
				pass.Receiver = to
				scanned, err := pass.Run(ctx)
				pass.Former = scanned.Tree
				return err
			})
		})
	}
	return nil
}

func (c *Copier) awaitUnused(ctx context.Context, volume string) error {
	// The server has seen the pods end, so this is only for the kubelet to tidy up.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for len(c.podsUsing(volume)) > 0 {
		if !latest.Sleep(ctx, 50*time.Millisecond) {
			return inUse(volume)
		}
	}
	return nil
}

func inUse(volume string) error {
	return finding.New(finding.VolumeStuck, "a pod on its node still has the volume %s mounted", volume).WithFix("try again once that pod has ended; %s", finding.ReadLog("kubelet"))
}

func (c *Copier) receive(ctx context.Context, conn wire.Conn, request receiveRequest) error {
	arrival, err := c.Disk.expectArrival(request.Directory, request.Bytes)
	if err != nil {
		return err
	}
	defer c.Disk.endArrival(arrival)
	for err = conn.Send(wire.TypeOK, arrival.place); err == nil; {
		var message wire.Message
		if message, err = conn.Receive(); err != nil {
			break
		}
		if message.Type == typeCommit {
			var was origin
			if err := cmp.Or(message.Decode(&was), c.awaitUnused(ctx, arrival.place.volume())); err != nil {
				return err
			}
			if err := c.Disk.commit(arrival, was); err != nil {
				return err
			}
			return conn.Send(wire.TypeOK, nil)
		}
		err = conn.ReceiveBulk(func(in io.Reader) error {
			return state.ExplainWrite(arrival.place.Path(), tree.Unpack(arrival.path, func(to tree.Receiver) error {
				return tree.ReadFeed(in, &sparing{Receiver: to, folder: arrival.place.Root, short: c.Disk.short})
			}))
		})
	}
	return nil
}

// sparing gives up before a disk is so full that deleted volumes are erased, or pods evicted.
type sparing struct {
	tree.Receiver
	folder    string
	short     func(folder string) bool
	unchecked int
}

func (s *sparing) Write(at int64, data []byte) error {
	const checkEvery = 16 << 20
	if s.unchecked += len(data) + 4096; s.unchecked > checkEvery {
		if s.unchecked = 0; s.short(s.folder) {
			return syscall.ENOSPC
		}
	}
	return s.Receiver.Write(at, data)
}

func (c *Copier) setAside(request setAsideRequest) error {
	if len(c.podsUsing(request.volume())) > 0 {
		return inUse(request.volume())
	}
	return c.Disk.setAside(request)
}

// measure returns the room that each directory takes, or -1 where that cannot be told in time.
func (c *Copier) measure(ctx context.Context, dirs []Directory) (sizes []int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, measureTime)
	defer cancel()
	for _, dir := range dirs {
		var size int64
		dir, err := c.Disk.present(dir)
		if err == nil {
			size, err = sizeOf(ctx, dir.Path())
		}
		if err != nil {
			size = -1
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}

const measureTime = 3 * time.Second

func sizeOf(ctx context.Context, path string) (size int64, _ error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			size += info.Sys().(*syscall.Stat_t).Blocks * 512
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return cmp.Or(err, ctx.Err())
	})
	return size, err
}
