//go:build chaos

package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// For the while, the data moves to a disk that is quickly filled.
const (
	shrinkDisk = `cd /var/lib; mv muster muster.real; mkdir muster
		mount -t tmpfs -o "size=$(($(du -sm muster.real | cut -f1) + 400))m,mode=700" disk muster; cp -a muster.real/. muster; rm -r muster.real`
	restoreDisk = `cd /var/lib; cp -a muster muster.real; umount muster; rmdir muster; mv muster.real muster; rm /etc/muster/homes.json; sync -f . /etc`
)

// strike does a fault, and returns what undoes it. That is only ever what the fault took
// away, such as power or a cable, and never a repair of Muster's state.
func (r *run) strike(fault Fault) (undo func()) {
	c, h := r.c, r.c.On(fault.Host)
	nothing := func() {}
	switch fault.Kind {
	case KillChild, FreezeChild:
		if status, _ := h.TryStatus(); len(status.Components) > 0 {
			// It may have ended by itself meanwhile.
			if child, err := h.Lab.Process(status.Components[fault.Pick%len(status.Components)].PID); err == nil {
				_ = child.Signal(map[Kind]syscall.Signal{KillChild: syscall.SIGKILL, FreezeChild: syscall.SIGSTOP}[fault.Kind])
			}
		}
		return nothing
	case DamageFile:
		h.PowerOff()
		r.damage(h, fault.Pick)
		return func() { boot(h) }
	case KillSupervisor:
		signalNode(h, "KILL")
		return func() { startNode(h) }
	case PowerCut:
		h.PowerOff()
		return func() { boot(h) }
	case Partition:
		h.Cut()
		return h.Heal
	case OneWay:
		c.Must(c.Lab.Drop(lab.Traffic{From: fault.Host, To: fault.Other}))
		return func() { c.Must(c.Lab.ClearDrops()) }
	case SlowDisk:
		disk := r.disks[fault.Host]
		disk.Slow(200 * time.Millisecond)
		disk.Stall(3 * time.Second)
		return func() { disk.Slow(0) }
	case Renumber:
		h.Renumber()
		return nothing
	case BackUpVolume, MoveVolume:
		wait := r.startJob(h, map[Kind][]string{BackUpVolume: {"backup", "ledger"}, MoveVolume: {"move", "ledger", "--yes", "--to", fault.Other}}[fault.Kind]...)
		time.Sleep(time.Duration(fault.Pick) * time.Millisecond)
		return wait
	case RestoreVolume:
		r.restoreLedger(h, nothing)
	case FillDisk:
		signalNode(h, "TERM")
		h.Shell(shrinkDisk)
		startNode(h)
		h.WantWell()
		h.Shell("cat /dev/zero >/var/lib/muster/ballast || true")
		return func() {
			h.Shell("rm /var/lib/muster/ballast")
			h.WantWell()
			signalNode(h, "TERM")
			h.Shell(restoreDisk)
			startNode(h)
		}
	case Reimage:
		token := r.token(h.Name)
		join := func() { r.install(h, token) }
		if r.awaitLedger(); r.listVolumes(r.servers[0]).Volumes[0].Node != h.Name {
			h.Reimage()
			return join
		}
		r.restoreLedger(r.servers[0], func() { h.Reimage(); join() })
	case JoinOrRemove:
		r.joinOrRemove(h)
	case Upgrade:
		r.beginUpgrade(h)
	case RotateSecrets:
		h.Output("muster", "secrets", "rotate", "--no-wait")
	case RotateCA:
		h.Output("muster", "certs", "rotate-ca", "--yes", "--no-wait", "--grace", "1s")
	}
	return nothing
}

// healable are the files that a node makes good by itself. etcd's are left out, since several servers may be struck at once.
var healable = []string{
	"node.key", "membership.json", "format", "peers.json", "departed.json", "certs/*", "bin/*/[a-z]*", "policy/*",
	"containerd/*.bolt/meta.db", "containerd/*.overlayfs/metadata.db", "../kubelet/*_state",
}

// damage empties, zeroes or halves one kind of file, on a host that is off.
func (r *run) damage(h *harness.Host, pick int) {
	root, err := h.Lab.Files()
	r.c.Must(err)
	defer root.Close()
	names, err := fs.Glob(root.FS(), path.Join("var/lib/muster", healable[pick%len(healable)]))
	r.c.Must(err)
	for _, name := range names {
		file, err := root.OpenFile(name, os.O_WRONLY, 0)
		r.c.Must(err)
		info, err := file.Stat()
		r.c.Must(err)
		kept := [][2]int64{{0, 0}, {0, info.Size()}, {info.Size() / 2, info.Size() / 2}}[pick%3]
		r.c.Must(errors.Join(file.Truncate(kept[0]), file.Truncate(kept[1]), file.Close()))
	}
}

func flagsOf(name string) []string {
	if name == Bare {
		return []string{harness.NoPods}
	}
	return nil
}

func (r *run) token(name string) string { return r.c.Token(cluster.RoleOf(name)) }

func (r *run) joinOrRemove(server *harness.Host) {
	if r.visitor != nil {
		server.Output("muster", "node", "remove", r.visitor.Name, "--yes")
		r.visitor.WantFinding(finding.NodeRemoved)
		r.visitor.Destroy()
		r.visitor = nil
		return
	}
	r.visitors++
	r.visitor = r.c.Host(fmt.Sprint("visitor", r.visitors))
	r.visitor.Join(cluster.Agent, server.Token(cluster.Agent))
	r.visitor.WantLog("joined cluster")
}
