package lab

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// The lab's own places inside a host.
const (
	runDir = "/run/lab"
	binDir = runDir + "/bin"
	// LogDir is where a host sees the logs of its services.
	LogDir = "/var/log/lab"
)

// sharedSettings are settings of the whole kernel that a node insists on
// writing. Each is covered by a plain file, which takes the write instead.
var sharedSettings = []string{
	"/proc/sys/vm/overcommit_memory",
	"/proc/sys/vm/panic_on_oom",
	"/proc/sys/kernel/panic",
	"/proc/sys/kernel/panic_on_oops",
	"/proc/sys/kernel/keys/root_maxkeys",
	"/proc/sys/kernel/keys/root_maxbytes",
	"/sys/module/nf_conntrack/parameters/hashsize",
}

// mounter runs steps until one fails, and keeps that error.
type mounter struct{ err error }

func (m *mounter) do(step func() error) {
	if m.err == nil {
		m.err = step()
	}
}

func (m *mounter) mount(source, target, kind string, flags uintptr, options string) {
	m.do(func() error {
		if err := unix.Mount(source, target, kind, flags, options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", source, target, err)
		}
		return nil
	})
}

func (m *mounter) bind(source, target string) { m.mount(source, target, "", unix.MS_BIND, "") }
func (m *mounter) tmpfs(target, mode string)  { m.mount("tmpfs", target, "tmpfs", 0, "mode="+mode) }

func (m *mounter) readOnly(target string) {
	m.mount("none", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func (m *mounter) mkdir(dir string) { m.do(func() error { return os.MkdirAll(dir, 0o755) }) }

func (m *mounter) write(path, content string, mode fs.FileMode) {
	m.mkdir(filepath.Dir(path))
	m.do(func() error { return os.WriteFile(path, []byte(content), mode) })
}

// furnish arranges the mounts of a new host. The calling thread is in the
// host's namespaces, where nothing propagates to the real machine.
func furnish(hostDir string, h *hostRecord, groups cgroups, drive *os.File) error {
	var m mounter
	unix.Umask(0o022) // this thread's alone
	// The host's directory is about to be covered, and stays reachable only as
	// the working directory.
	m.do(func() error { return unix.Chdir(hostDir) })
	m.tmpfs("/run", "755")
	m.tmpfs("/dev/shm", "1777")
	m.write(binDir+"/muster", "", 0o755)
	m.bind(h.Binary, binDir+"/muster")
	m.readOnly(binDir + "/muster")
	m.mountDisk(drive)
	m.mountSys(groups)
	m.fakeDMI(h.Hardware)
	if h.Size.OneCore {
		m.showOneCore()
	}
	m.guardSettings()
	m.keepWholeViews()
	m.guardMachine()
	// Volumes need mounts to propagate between the host and its containers.
	m.mount("none", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	return m.err
}

func (m *mounter) mountDisk(drive *os.File) {
	// Without volatile, each power cut would sync the real machine's whole disk.
	options := ",index=off,volatile"
	if drive != nil {
		options = ",index=off"
		m.do(func() error {
			return unix.MoveMount(int(drive.Fd()), "", unix.AT_FDCWD, diskDir, unix.MOVE_MOUNT_F_EMPTY_PATH)
		})
	}
	for folder := range diskFolders {
		if slices.Contains(overlaid, folder) {
			m.mount("overlay", folder, "overlay", 0, "lowerdir="+folder+",upperdir="+diskDir+folder+",workdir="+diskDir+"/"+overlayDir+folder+options)
		} else if _, err := os.Stat(folder); err == nil {
			m.bind(diskDir+folder, folder)
		}
	}
	if drive != nil {
		// The kubelet measures a disk at its first mount, and this one is now covered.
		m.do(func() error { return unix.Unmount(diskDir, unix.MNT_DETACH) })
	}
	m.mkdir(LogDir)
	m.bind(logsDir, LogDir)
}

// mountSys replaces /sys, whose network devices and cgroups are those of
// whoever mounted it. The old mounts must go, as runtimes read the mount table.
func (m *mounter) mountSys(groups cgroups) {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	aliases := map[string]string{}
	entries, _ := os.ReadDir(cgroupRoot)
	for _, entry := range entries {
		alias := filepath.Join(cgroupRoot, entry.Name())
		if target, err := os.Readlink(alias); err == nil {
			aliases[alias] = target
		}
	}
	m.do(func() error { return unix.Unmount("/sys", unix.MNT_DETACH) })
	m.mount("sysfs", "/sys", "sysfs", flags, "")
	if len(groups) > 1 || groups[0].Mount != cgroupRoot {
		m.tmpfs(cgroupRoot, "755")
	}
	for _, c := range groups {
		m.mkdir(c.Mount)
		switch {
		case c.unified():
			m.mount("cgroup2", c.Mount, "cgroup2", flags, "")
		case strings.HasPrefix(c.Controllers, "name="):
			m.mount("cgroup", c.Mount, "cgroup", flags, "none,"+c.Controllers)
		default:
			m.mount("cgroup", c.Mount, "cgroup", flags, c.Controllers)
		}
	}
	for alias, target := range aliases {
		m.do(func() error { return os.Symlink(target, alias) })
	}
}

// fakeDMI gives the host its own /sys/class/dmi. Nothing can be added to sysfs,
// and the kernel may have no such class, so /sys/class is rebuilt in a tmpfs.
func (m *mounter) fakeDMI(hardware Hardware) {
	const classes, staging = "/sys/class", runDir + "/class"
	m.mkdir(staging)
	m.tmpfs(staging, "755")
	m.write(staging+"/dmi/id/product_uuid", hardware.UUID+"\n", 0o400)
	m.do(func() error {
		entries, err := os.ReadDir(classes)
		for _, entry := range entries {
			if name := entry.Name(); name != "dmi" {
				m.mkdir(filepath.Join(staging, name))
				m.bind(filepath.Join(classes, name), filepath.Join(staging, name))
			}
		}
		return errors.Join(err, m.err)
	})
	m.mount(staging, classes, "", unix.MS_MOVE, "")
	m.do(func() error { return os.Remove(staging) })
}

// guardSettings leaves writable only the sysctls that belong to the host's
// network namespace. Containers mount a /proc of their own.
func (m *mounter) guardSettings() {
	m.bind("/proc/sys", "/proc/sys")
	m.bind("/proc/sys/net", "/proc/sys/net")
	m.readOnly("/proc/sys")
	for _, setting := range sharedSettings {
		if value, err := os.ReadFile(setting); err == nil {
			standIn := filepath.Join(runDir, "settings", filepath.Base(setting))
			m.write(standIn, string(value), 0o644)
			m.bind(standIn, setting)
		}
	}
}

// guardMachine makes read-only whatever of the real machine's files the host still sees, so that no
// command in it, and no fault of a node, can harm them.
func (m *mounter) guardMachine() {
	own := slices.AppendSeq([]string{"/dev", "/proc", "/run", "/sys"}, maps.Keys(diskFolders))
	m.do(func() error {
		// This /proc is the host's, which lists its init but not the calling thread.
		table, err := os.ReadFile("/proc/1/mountinfo")
		if err != nil {
			return err
		}
		mounts, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), func(mount *mountinfo.Info) (skip, stop bool) {
			return slices.ContainsFunc(own, func(dir string) bool { return strings.HasPrefix(mount.Mountpoint+"/", dir+"/") }), false
		})
		for _, mount := range mounts {
			var one mounter
			// These two errors mean a mount that another hides, which the host cannot reach either.
			if one.readOnly(mount.Mountpoint); !errors.Is(one.err, unix.EINVAL) && !errors.Is(one.err, unix.ENOENT) {
				err = errors.Join(err, one.err)
			}
		}
		return err
	})
}

// keepWholeViews is for pods with users of their own. The kernel lets those mount /proc and /sys
// only if the host has a mount of each with nothing covered, and the usual two are covered in parts.
func (m *mounter) keepWholeViews() {
	const dir = runDir + "/whole"
	m.do(func() error { return os.Mkdir(dir, 0o700) })
	for _, kind := range []string{"/proc", "/sys"} {
		m.mkdir(dir + kind)
		m.bind(kind, dir+kind)
	}
}
