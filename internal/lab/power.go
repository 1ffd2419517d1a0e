package lab

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Boot turns on a host that is off, and starts its enabled services.
func (host *Host) Boot() error {
	wasOn := false
	err := host.update(func(r *record, h *hostRecord) error {
		if wasOn = h.Init.Alive(); wasOn {
			return nil
		}
		return host.boot(r, h)
	})
	if err != nil || wasOn {
		return err
	}
	return host.startEnabled()
}

func (host *Host) boot(r *record, h *hostRecord) error {
	// A first process that was killed from outside, or an interrupted boot,
	// leaves a port and cgroups behind.
	if err := host.powerOff(r, h); err != nil {
		return err
	}
	if err := host.powerOn(r, h); err != nil {
		return errors.Join(fmt.Errorf("boot %s: %w", h.Name, err), host.powerOff(r, h))
	}
	return nil
}

func (host *Host) powerOn(r *record, h *hostRecord) (err error) {
	disk := host.inDir(diskDir)
	var drive *os.File
	if h.Drive != "" {
		if drive, err = host.mountDrive(h); err != nil {
			return err
		}
		defer closeQuietly(drive)
		disk = drive.Name()
	}
	if err := host.prepareDisk(r, h, disk); err != nil {
		return err
	}
	groups := r.Cgroups.child(h.Name)
	if err := groups.create(); err != nil {
		return err
	}
	if err := groups.holdTo(h.Size); err != nil {
		return err
	}
	// The cgroup namespace is rooted where its maker stands, so it has to come
	// after the move into the host's groups.
	const namespaces = syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC
	h.Init, err = startHolder(groups, namespaces, "unshare", "--cgroup", "--mount", "--propagation", "private", "--mount-proc")
	if err != nil {
		return err
	}
	if err := groups.settle(h.Init); err != nil {
		return err
	}
	err = h.Init.inside([]string{"net", "uts", "cgroup", "mnt"}, func() error {
		if err := syscall.Sethostname([]byte(h.Hostname)); err != nil {
			return err
		}
		return furnish(host.inDir(), h, groups, drive)
	})
	if err != nil {
		return err
	}
	return host.lab.plug(r, h)
}

// PowerOff cuts the host's power. Its disk keeps all that was written to it, and a drive only what was synced or is old.
func (host *Host) PowerOff() error { return host.update(host.powerOff) }

func (host *Host) powerOff(r *record, h *hostRecord) error {
	// The cable goes first. Dying processes close their connections, and a
	// machine that loses power tells nobody.
	if r.Switch.Alive() {
		if err := host.lab.beside(r, h, func() error { return deleteLink(h.Port) }); err != nil {
			return err
		}
	}
	cutDrive := holdDrive(h)
	if err := h.Init.Signal(syscall.SIGKILL); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return errors.Join(err, cutDrive())
	}
	h.Init = Process{}
	return errors.Join(r.Cgroups.child(h.Name).destroy(), cutDrive())
}

// Reboot is a power cut followed by a boot.
func (host *Host) Reboot() error {
	if err := host.PowerOff(); err != nil {
		return err
	}
	return host.Boot()
}

// Reimage cuts the power, empties the disk and boots. The hardware, the
// addresses and the services' logs stay.
func (host *Host) Reimage() error {
	return host.update(func(r *record, h *hostRecord) error {
		if err := host.powerOff(r, h); err != nil {
			return err
		}
		return host.bootAfresh(r, h)
	})
}

func (host *Host) bootAfresh(r *record, h *hostRecord) error {
	err := os.RemoveAll(host.inDir(diskDir))
	if err == nil && h.Drive != "" {
		err = host.formatDrive(h)
	}
	if err != nil {
		return err
	}
	return host.boot(r, h)
}
