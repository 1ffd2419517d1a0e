package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
)

// A drive is a disk that forgets: an ext4 of the host's own, in a file. A power cut loses what that had not written out.

// DriveSize is that of its file, which is sparse.
const DriveSize = 16 << 30

// WithDrive gives the host a drive in the place of a folder on the real machine's disk.
func WithDrive() HostOption { return WithDriveIn("drive") }

// WithDriveIn is WithDrive, in the given file.
func WithDriveIn(file string) HostOption { return func(s *hostSpec) { s.drive = file } }

func (host *Host) driveFile(h *hostRecord) string {
	if filepath.IsAbs(h.Drive) {
		return h.Drive
	}
	return host.inDir(h.Drive)
}

// claimDrive waits until the kernel has let go of the file, which it may still write to as an earlier boot's mount ends.
func (host *Host) claimDrive(h *hostRecord) (*os.File, error) {
	if err := os.MkdirAll(host.inDir(), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(host.driveFile(h), os.O_RDWR|os.O_CREATE, 0o600)
	for began := time.Now(); err == nil && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			err = errors.Join(fmt.Errorf("the drive of %s is still in use", h.Name), file.Close())
		}
	}
	return file, err
}

func (host *Host) formatDrive(h *hostRecord) error {
	mkfs, err := findProgram("mkfs.ext4")
	if err != nil {
		return finding.New(finding.HostUnsupported, "a host with a drive needs the program mkfs.ext4").WithFix("install the package e2fsprogs")
	}
	file, err := host.claimDrive(h)
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	if err := cmp.Or(file.Truncate(0), file.Truncate(DriveSize)); err != nil {
		return err
	}
	if output, err := exec.Command(mkfs, "-q", "-F", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1", file.Name()).CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, output)
	}
	return nil
}

// loopOver returns a loop device that ends with its last user, and holds the file's lock until then.
func loopOver(file *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, finding.New(finding.HostUnsupported, "a host with a drive needs loop devices").With("error", "%v", err).WithFix("load the kernel's module loop")
	}
	defer closeQuietly(control)
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}); err == nil {
				return device, nil
			}
			closeQuietly(device)
		}
		// With these, another has been quicker.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return nil, err
		}
	}
}

// mountDrive returns a mount that is in no namespace, so no other host can come to hold it.
func (host *Host) mountDrive(h *hostRecord) (*os.File, error) {
	file, err := host.claimDrive(h)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(file)
	device, err := loopOver(file)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(device)
	system, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("the kernel has no ext4: %w", err)
	}
	defer func() { _ = unix.Close(system) }()
	// ext4 would cover for a program that renames a file which it has not synced. Other file systems do not.
	err = cmp.Or(unix.FsconfigSetString(system, "source", device.Name()), unix.FsconfigSetFlag(system, "noauto_da_alloc"),
		unix.FsconfigSetFlag(system, "noinit_itable"), unix.FsconfigCreate(system))
	mount, mountErr := unix.Fsmount(system, unix.FSMOUNT_CLOEXEC, 0)
	if err = cmp.Or(err, mountErr); err != nil {
		return nil, fmt.Errorf("mount the drive of %s: %w", h.Name, err)
	}
	return os.NewFile(uintptr(mount), "/proc/self/fd/"+strconv.Itoa(mount)), nil
}

// holdDrive keeps a running host's mounts, whose end would write everything out. cut then loses what has not been.
func holdDrive(h *hostRecord) (cut func() error) {
	mounts, mountsErr := os.Open(h.Init.inProc("ns/mnt"))
	folder, folderErr := os.Open(h.Init.inProc("root/var/tmp"))
	alive := h.Init.Alive()
	return func() error {
		defer closeQuietly(mounts)
		defer closeQuietly(folder)
		if h.Drive == "" || !alive {
			return nil
		}
		const shutDown, withoutFlushing = 0x8004587d, 2
		return cmp.Or(mountsErr, folderErr, unix.IoctlSetPointerInt(int(folder.Fd()), shutDown, withoutFlushing))
	}
}

// Wear is what a drive has been given since its host booted.
type Wear struct{ Bytes, Syncs int64 }

// Wear counts the file system's journal too. It is for a host that has a drive, and is on.
func (host *Host) Wear() (wear Wear, _ error) {
	_, h, err := host.running()
	if err != nil {
		return wear, err
	}
	var folder unix.Stat_t
	if err := unix.Stat(h.Init.inProc("root/var/tmp"), &folder); err != nil || h.Drive == "" {
		return wear, cmp.Or(err, fmt.Errorf("%s has no drive", h.Name))
	}
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(folder.Dev), unix.Minor(folder.Dev)))
	const sectorsWritten, flushes, sectorSize = 6, 15, 512
	counts := strings.Fields(string(text))
	if len(counts) <= flushes {
		return wear, cmp.Or(err, errors.New("the kernel does not count a disk's flushes"))
	}
	_, err = fmt.Sscan(counts[sectorsWritten]+" "+counts[flushes], &wear.Bytes, &wear.Syncs)
	wear.Bytes *= sectorSize
	return wear, err
}
