package lab

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/state"
)

// The parts of a host's directory.
const (
	diskDir = "disk"
	logsDir = "logs"
	// overlayDir is on the disk.
	overlayDir = "overlay-work"
)

// diskFolders are the places that a host has to itself. Under the overlaid
// ones it also sees the real machine's files, until it changes them.
var diskFolders = map[string]fs.FileMode{
	"/etc": 0o755, "/mnt": 0o755, "/opt": 0o755, "/root": 0o700, "/srv": 0o755, "/usr": 0o755, "/var/lib": 0o755, "/var/log": 0o755,
	"/tmp": 0o777 | fs.ModeSticky, "/var/tmp": 0o777 | fs.ModeSticky,
}

var overlaid = []string{"/etc", "/usr"}

func (host *Host) inDir(parts ...string) string {
	return host.lab.InDir("hosts", host.name, filepath.Join(parts...))
}

func (host *Host) prepareDisk(r *record, h *hostRecord, disk string) error {
	// The overlay is mounted volatile, and refuses a work directory that was used before.
	if err := os.RemoveAll(filepath.Join(disk, overlayDir)); err != nil {
		return err
	}
	for _, dir := range []string{host.inDir(logsDir), host.inDir(diskDir), filepath.Join(disk, overlayDir, overlaid[0]), filepath.Join(disk, overlayDir, overlaid[1])} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return state.ExplainWrite(dir, err)
		}
	}
	for folder, mode := range diskFolders {
		dir := filepath.Join(disk, folder)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, mode)); err != nil {
			return state.ExplainWrite(dir, err)
		}
	}
	var machineID [16]byte
	_, _ = rand.Read(machineID[:]) // documented never to fail
	for name, content := range map[string]string{
		"hostname":    h.Hostname + "\n",
		"hosts":       "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n",
		"machine-id":  fmt.Sprintf("%x\n", machineID),
		"resolv.conf": resolvConf(r, h),
	} {
		path := filepath.Join(disk, "etc", name)
		if _, err := os.Lstat(path); err == nil {
			continue
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return state.ExplainWrite(path, err)
		}
	}
	if h.Drive == "" {
		return nil
	}
	root, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer closeQuietly(root)
	return unix.Syncfs(int(root.Fd()))
}

// resolvConf names the uplink's name servers. Without any it names the gateway,
// which refuses at once, so that a look-up fails rather than hangs.
func resolvConf(r *record, h *hostRecord) string {
	servers := h.Segment.Gateways(h.Family)[:1]
	if r.Uplink != nil && len(r.Uplink.NameServers) > 0 {
		servers = r.Uplink.NameServers
	}
	var text strings.Builder
	for _, server := range servers {
		fmt.Fprintf(&text, "nameserver %s\n", server)
	}
	return text.String()
}

// Files opens the host's file system: all of it while the host is on, and its
// disk while it is off. Names are relative to the host's root, and no symbolic
// link leads out to the real machine. Close it before the host's power is cut.
func (host *Host) Files() (*os.Root, error) {
	_, h, err := host.load()
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(h.Init.inProc("root"))
	if h.Init.Alive() {
		return root, err
	}
	if err == nil {
		closeQuietly(root)
	}
	if h.Drive == "" {
		return os.OpenRoot(host.inDir(diskDir))
	}
	drive, err := host.mountDrive(h)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(drive)
	return os.OpenRoot(drive.Name())
}

func relative(path string) string { return filepath.Join(".", filepath.Clean("/"+path)) }

// MaxFileBytes is the largest file that ReadFile returns.
const MaxFileBytes = 256 << 20

// ReadFile returns the content of a file in the host.
func (host *Host) ReadFile(path string) ([]byte, error) {
	root, err := host.Files()
	if err != nil {
		return nil, err
	}
	defer closeQuietly(root)
	file, err := root.Open(relative(path))
	if err != nil {
		return nil, err
	}
	defer closeQuietly(file)
	data, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s on %s is larger than %d bytes", path, host.name, MaxFileBytes)
	}
	return data, err
}

// WriteFile puts a file in the host, with any folders that it needs. The file
// appears whole, under its name, or not at all.
func (host *Host) WriteFile(path string, content io.Reader, mode fs.FileMode) error {
	path = relative(path)
	if !hostOwns("/" + path) {
		return finding.New(finding.NotAllowed, "/%s is shared with the real machine", path).
			WithFix("choose a path under /etc, /opt, /root, /run, /tmp, /usr, /var/lib or /var/log")
	}
	root, err := host.Files()
	if err != nil {
		return err
	}
	defer closeQuietly(root)
	if err := root.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".partial")
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(state.ExplainWrite("/"+path, err), root.Remove(partial))
	}
	return cmp.Or(root.Rename(partial, path), host.keep(root, path))
}

// keep has what the lab itself has written to a drive outlast a power cut.
func (host *Host) keep(root *os.Root, path string) error {
	_, h, err := host.load()
	if err != nil || h.Drive == "" {
		return err
	}
	for _, name := range []string{path, filepath.Dir(path)} {
		file, err := root.Open(name)
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func hostOwns(path string) bool {
	for folder := range diskFolders {
		if strings.HasPrefix(path, folder+"/") {
			return true
		}
	}
	return strings.HasPrefix(path, "/run/")
}

// CopyIn copies a file of the real machine into the host.
func (host *Host) CopyIn(source, path string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// Small writes, as an installer makes them. A copy inside the kernel would be cached, and so mapped, in larger pieces.
	return host.WriteFile(path, struct{ io.Reader }{file}, info.Mode().Perm())
}

// CopyDiskFrom cuts this host's power and replaces its disk, enabled services
// included, by a copy of another's. The host stays off. The source may be on,
// but then its files are not all copied at the same instant.
func (host *Host) CopyDiskFrom(source *Host) error {
	if source.inDir() == host.inDir() {
		return finding.New(finding.ConfigInvalid, "%s cannot take a copy of its own disk", host.name).WithFix("name another host")
	}
	return host.update(func(r *record, h *hostRecord) error {
		if from := r.host(source.name); h.Drive != "" || from != nil && from.Drive != "" {
			return finding.New(finding.ConfigInvalid, "a drive cannot be copied").WithFix("use hosts that have none")
		}
		if err := host.powerOff(r, h); err != nil {
			return err
		}
		if err := os.RemoveAll(host.inDir(diskDir)); err != nil {
			return err
		}
		// cp keeps what image layers need: owners, hard links, devices and attributes.
		output, err := exec.Command("cp", "--archive", "--reflink=auto", "--", source.inDir(diskDir), host.inDir(diskDir)).CombinedOutput()
		if err != nil {
			return fmt.Errorf("copy the disk of %s: %w: %s", source.name, err, output)
		}
		return nil
	})
}
