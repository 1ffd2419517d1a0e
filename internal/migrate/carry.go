package migrate

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/moby/sys/mountinfo"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/state"
	"muster/internal/tree"
)

// A copy is made under another name beside its place, and renamed once it is whole and on the disk.
const arrivingPrefix = ".muster-arriving-"

func (v *Volume) arriving() string {
	return filepath.Join(filepath.Dir(v.Destination), fmt.Sprintf("%s%.200s", arrivingPrefix, filepath.Base(v.Destination)))
}

const (
	// measureScript prints the KiB that a folder or file takes, and nothing if it is neither.
	measureScript = `[ -d "$1" ] || [ -f "$1" ] || exit 0; du -skx "$(readlink -f "$1")" | awk '{print $1}'`
	// mountsScript prints the folder's real path, and then the machine's mounts.
	mountsScript = `readlink -f "$1" || echo "$1"; cat /proc/1/mountinfo`
	// tallyScript prints how many files there are, and how many bytes they hold.
	tallyScript = `find "$(readlink -f "$1")" -xdev -type f -exec stat -c %s {} + | awk '{n++; bytes += $1} END {printf "%.0f %.0f\n", n, bytes}'`
	// placeScript prints whether something is in the way, the free KiB, and the mount.
	placeScript = `taken=no; [ ! -e "$1" ] || { [ -d "$1" ] && [ -z "$(ls -A "$1" | grep -vx lost+found)" ]; } || taken=yes
at=$1; until [ -e "$at" ]; do at=$(dirname "$at"); done
df -Pk "$at" | awk -v taken=$taken 'NR == 2 {print taken, $4, $6}'`

	// Only GNU's tar knows attributes and holes.
	tarOptions  = `set -f; keep=; ! tar --version 2>/dev/null | grep -q GNU || keep='--numeric-owner --xattrs --xattrs-include=* --sparse --one-file-system --warning=no-file-ignored'` + "\n"
	packScript  = tarOptions + `at=$(readlink -f "$1"); exec tar -c $keep -f - -C "$(dirname "$at")" "./$(basename "$at")"`
	clearScript = `rm -rf "$1"; [ -d "$(dirname "$1")" ] || mkdir -p -m "$2" "$(dirname "$1")"; mkdir -m 700 "$1"` + "\n"
	// These two leave one entry in $1.
	unpackScript = tarOptions + clearScript + `exec tar -x -p $keep -f - -C "$1"`
	copyScript   = clearScript + `cp -a "$(readlink -f "$3")" "$1/"`
	// settleScript puts that entry in its place. A mount point cannot be replaced, so it gets the content.
	settleScript = `copy=$1/$(ls -A "$1"); sync
if [ ! -e "$2" ] || rmdir "$2" 2>/dev/null; then mv "$copy" "$2"; else : >"$1.filling"; sync; cp -a "$copy/." "$2/"; sync; fi
rm -rf "$1.filling" "$1"; sync`
)

// carrier copies volumes and images between nodes.
type carrier struct {
	plan     *Plan
	progress func(string)
	// from and to give a shell on an old node and on a new one.
	from, to func(context.Context, string) (*shell, error)
	// early has what the copy of a volume on this machine holds, which was made while its pods ran.
	early map[string]tree.Tree
}

func (c *carrier) copied() []*Volume {
	return only(c.plan.Volumes, func(v *Volume) bool { return v.Copied })
}

// measure finds the sizes of the volumes on the nodes that are within reach, and drops what is not there.
func (c *carrier) measure(ctx context.Context, within func(node string) bool) error {
	p := c.plan
	p.Bytes = 0
	for _, v := range c.copied() {
		if within(v.Node) {
			sh, err := c.from(ctx, v.Node)
			if err != nil {
				return err
			}
			size, err := sh.output(ctx, measureScript, v.Path)
			if err != nil {
				return err
			}
			mounts, err := sh.output(ctx, mountsScript, v.Path)
			if err != nil {
				return err
			}
			p.block(checkMounts(v, mounts))
			kibibytes, _ := strconv.ParseInt(size, 10, 64)
			if v.Bytes, v.Measured, v.Copied = kibibytes<<10, true, size != ""; size == "" && v.Claim != "" {
				p.warn(fmt.Sprintf("the folder of the volume %s is not on %s, so its pods will not start", v.Claim, v.Node), "put "+v.Path+" back first, or delete the claim")
			}
		}
		if v.Copied {
			p.Bytes += v.Bytes
		}
	}
	return nil
}

// checkMounts reads mountsScript's output. A copy keeps to one file system, and would leave out what another holds.
func checkMounts(v *Volume, printed string) *finding.Finding {
	folder, table, _ := strings.Cut(printed, "\n")
	mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(table), nil)
	for _, mount := range mounts {
		if strings.HasPrefix(mount.Mountpoint, folder+"/") {
			return finding.New(finding.MigrationBlocked, "%s on %s is a mount inside the volume %s, and would not be copied with it", mount.Mountpoint, v.Node, v.title()).
				WithFix("unmount it, and put its files in its place; or copy the volume yourself, and add %s", skipping(v.Path))
		}
	}
	return nil
}

// look reports whether something is at the path already, and the disk that it would be on.
func look(ctx context.Context, sh *shell, path string) (taken bool, mount string, free int64, _ error) {
	said, err := sh.output(ctx, placeScript, path)
	words := append(strings.Fields(said), "", "", "")
	free, _ = strconv.ParseInt(words[1], 10, 64)
	return words[0] == "yes", words[2], free << 10, err
}

// checkPlaces wants each copy's place empty, and room for them all.
func (c *carrier) checkPlaces(ctx context.Context, on ground, within func(node string) bool) error {
	type disk struct{ node, mount string }
	needed, free := map[disk]int64{}, map[disk]int64{}
	add := func(node, path string, bytes int64) (taken bool, _ error) {
		sh, err := c.to(ctx, node)
		if err != nil {
			return false, err
		}
		taken, mount, room, err := look(ctx, sh, path)
		needed[disk{node, mount}] += bytes
		free[disk{node, mount}] = room
		return taken, err
	}
	for _, v := range only(c.copied(), func(v *Volume) bool { return within(v.To) && v.Measured }) {
		bytes := v.Bytes
		if c.isLocal(v) && state.Exists(v.arriving()) {
			// An earlier run has made most of it.
			bytes = 0
		}
		if taken, err := add(v.To, v.Destination, bytes); err != nil {
			return err
		} else if taken {
			c.plan.block(inTheWay(v))
		}
	}
	for _, image := range c.plan.Images {
		// The archive, its content, and that unpacked.
		const copies = 4
		if to := c.plan.nodeFor(image.Node); within(to) {
			if _, err := add(to, c.plan.foldersOf(to, on).Images, copies*image.Bytes); err != nil {
				return err
			}
		}
	}
	for _, d := range slices.SortedFunc(maps.Keys(needed), func(a, b disk) int { return strings.Compare(a.node+a.mount, b.node+b.mount) }) {
		c.plan.block(host.Shortage("copies of the volumes and images", d.mount+" on "+d.node, needed[d], free[d]))
	}
	return nil
}

func inTheWay(v *Volume) *finding.Finding {
	return finding.New(finding.MigrationBlocked, "%s has something at %s already", v.To, v.Destination).
		WithFix("move that away; or, if it is the same data, as on a shared mount, add %s", skipping(v.Path))
}

func (c *carrier) isLocal(v *Volume) bool {
	info, err := os.Stat(v.Path)
	return c.plan.InPlace && v.Node == c.plan.Self && err == nil && info.IsDir()
}

// copyTree makes one folder hold what another does. It reads only what has changed since former was made.
func copyTree(ctx context.Context, from, to string, former tree.Tree) (now tree.Tree, _ error) {
	err := os.MkdirAll(to, 0o700)
	if err == nil {
		err = tree.Unpack(to, func(receiver tree.Receiver) error {
			scanned, err := tree.Pass{Folder: from, Former: former, Keeper: tree.Unkept{}, Receiver: receiver}.Run(ctx)
			now = scanned.Tree
			return err
		})
	}
	if err = state.ExplainWrite(to, err); err != nil && ctx.Err() == nil && !finding.Is(err, finding.DiskFull, finding.HostUnsupported) {
		err = finding.New(finding.MigrationBlocked, "%s cannot be copied to %s", from, to).With("error", "%v", err)
	}
	return now, err
}

func (c *carrier) copyLocally(ctx context.Context, v *Volume) (err error) {
	c.early[v.Destination], err = copyTree(ctx, v.Path, filepath.Join(v.arriving(), "data"), c.early[v.Destination])
	return err
}

// copyEarly copies this machine's own volumes while their pods run, so that those stop only for what changes meanwhile.
func (c *carrier) copyEarly(ctx context.Context) error {
	for _, v := range only(c.copied(), c.isLocal) {
		c.progress(fmt.Sprintf("copying %s, %s, while it is in use", v.title(), humanize.Bytes(uint64(v.Bytes))))
		if err := c.copyLocally(ctx, v); err != nil {
			return err
		}
	}
	return nil
}

// copyVolume is for one whose pods have stopped. It returns once both sides have as many files and bytes.
func (c *carrier) copyVolume(ctx context.Context, v *Volume) (compared Compared, _ error) {
	from, err := c.from(ctx, v.Node)
	if err != nil {
		return compared, err
	}
	to, err := c.to(ctx, v.To)
	if err != nil {
		return compared, err
	}
	c.progress(fmt.Sprintf("copying %s, %s, from %s to %s", v.title(), humanize.Bytes(uint64(v.Bytes)), v.Node, v.To))
	taken, _, _, err := look(ctx, to, v.Destination)
	if _, unfinished := to.output(ctx, `[ -e "$1.filling" ]`, v.arriving()); err == nil && (!taken || unfinished == nil) {
		err = c.transfer(ctx, v, from, to)
	}
	if err != nil {
		return compared, err
	}
	return tally(ctx, v, from, to, v.Destination)
}

func (c *carrier) transfer(ctx context.Context, v *Volume, from, to *shell) (err error) {
	// Any user of a pod may write to a volume, so the machine's own users must not get as far.
	parentMode := "700"
	if v.Destination == v.Path {
		parentMode = "755"
	}
	switch {
	case c.isLocal(v):
		err = c.copyLocally(ctx, v)
	case c.plan.InPlace:
		_, err = to.output(ctx, copyScript, v.arriving(), parentMode, v.Path)
	default:
		err = pour(ctx, from, []string{packScript, v.Path}, to, []string{unpackScript, v.arriving(), parentMode})
	}
	if err == nil {
		// A stream that breaks between two files looks whole to tar.
		_, err = tally(ctx, v, from, to, v.arriving())
	}
	if err == nil {
		_, err = to.output(ctx, settleScript, v.arriving(), v.Destination)
	}
	return err
}

func tally(ctx context.Context, v *Volume, from, to *shell, copyPath string) (compared Compared, _ error) {
	old, err := from.output(ctx, tallyScript, v.Path)
	if err != nil {
		return compared, err
	}
	now, err := to.output(ctx, tallyScript, copyPath)
	if err == nil && old != now {
		err = finding.New(finding.MigrationBlocked, "%s on %s is not a whole copy of %s on %s", copyPath, v.To, v.Path, v.Node).
			With("files and bytes", "%s there, and %s in the copy", old, now).WithFix("stop whatever still writes to it, move the copy away, and run the command again")
	}
	var files int64
	compared.Name = v.title()
	_, _ = fmt.Sscan(old, &files, &compared.Old)
	_, _ = fmt.Sscan(now, &files, &compared.New)
	return compared, err
}
