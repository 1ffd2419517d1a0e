// Package vm gives a test Debian machines with their own kernel, systemd and
// cgroup v2. Each is emulated inside a lab host and takes over that host's
// addresses, so it reaches the lab and nothing else, and ends with the lab.
//
//	m := vm.New(t, c, "v1")
//	m.Copy(harness.Binary(t), "/usr/local/bin/muster")
//	m.Boot()
//	m.Shell("muster version")
package vm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/lab"
	"muster/test/harness"
)

// Patience is how long a step may take under emulation, on a machine that is busy with something else.
const Patience = 20 * time.Minute

// imageDir is where scripts/vm-image.sh leaves the kernel and the disk, as seen from a package under test/.
const imageDir = "../../build/vm"

// Model is a kind of machine.
type Model struct {
	image, serial string
	emulator      []string
}

var (
	// PC is amd64, with systemd.
	PC = Model{imageDir, "ttyS0", []string{"qemu-system-x86_64", "-machine", "q35", "-smp", "1", "-m", "1536"}}
	// Pi has the processor of a Raspberry Pi 4, and a script for its init.
	Pi = Model{imageDir + "-arm64", "ttyAMA0", []string{"qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72", "-smp", "2", "-m", "2048"}}
	// OldPi is a Pi with the 32-bit processor of a Raspberry Pi 2.
	OldPi = Model{imageDir + "-arm", "ttyAMA0", []string{"qemu-system-arm", "-machine", "virt,highmem=off", "-cpu", "cortex-a7", "-smp", "2", "-m", "2048", "-initrd", "/proc/self/fd/7"}}
)

// Machine is a virtual machine. Its steps end the test if they fail.
type Machine struct {
	Name string
	// Addresses are the machine's own, IPv4 first.
	Addresses []netip.Addr
	// KernelArguments are added at the next Boot.
	KernelArguments string

	t      *testing.T
	c      *harness.Cluster
	casing *harness.Host
	model  Model
	dir    string
	// These are set while the power is on.
	agent *agent
	ended chan struct{}
	cut   context.CancelFunc
}

// New adds a machine that is off and has a new disk. To the lab, as for Drop, it is the host of that name.
func New(t *testing.T, c *harness.Cluster, name string) *Machine {
	t.Helper()
	return PC.New(t, c, name)
}

// New is the package's New, for this model.
func (model Model) New(t *testing.T, c *harness.Cluster, name string) *Machine {
	t.Helper()
	if _, err := os.Stat(filepath.Join(model.image, "disk")); err != nil {
		t.Fatalf("%v: run `make test-vm`", err)
	}
	m := &Machine{Name: name, t: t, c: c, casing: c.Host(name), model: model, dir: t.TempDir()}
	m.Addresses = m.casing.Addresses()
	m.must(harness.Outside(t, "cp", "--sparse=always", "--reflink=auto", filepath.Join(model.image, "disk"), m.file("disk")).Err())
	m.WriteFile("/etc/hostname", name+"\n", 0o644)
	m.WriteFile("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n", 0o644)
	m.WriteFile("/etc/lab-network", m.networkFile(), 0o644)
	m.casing.Shell(`
		ip address flush dev eth0
		ip link add wire up type bridge mcast_snooping 0
		ip tuntap add tap0 mode tap
		ip link set tap0 master wire up
		ip link set eth0 master wire`)
	t.Cleanup(func() {
		if t.Failed() {
			m.showLogs()
		}
		m.PowerOff()
	})
	return m
}

func (m *Machine) file(name string) string { return filepath.Join(m.dir, name) }

func (m *Machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("%s: %v", m.Name, err)
	}
}

// networkFile is what the image hands to `ip -batch` at each boot.
func (m *Machine) networkFile() string {
	text := "link set eth0 up\n"
	for i, gateway := range lab.LAN.Gateways(m.c.Family) {
		length := "64 nodad"
		if gateway.Is4() {
			length = "24"
		}
		text += fmt.Sprintf("address add dev eth0 %s/%s\nroute add default via %s\n", m.Addresses[i], length, gateway)
	}
	return text
}

// Boot turns the machine on, and waits until it takes commands.
func (m *Machine) Boot() {
	m.t.Helper()
	if m.agent != nil {
		m.t.Fatalf("%s is on already", m.Name)
	}
	// After a power cut an initial ramdisk would do this. The emulated disk can time out when the kernel does it. A failure shows in the boot.
	_ = exec.Command("/usr/sbin/e2fsck", "-p", "-E", "journal_only", m.file("disk")).Run()
	// A lab host has a /tmp of its own, so the files are handed over open, as descriptors 3 to 7.
	kernel, err := os.Open(filepath.Join(m.model.image, "kernel"))
	m.must(err)
	defer func() { _ = kernel.Close() }()
	files := []*os.File{kernel}
	for _, name := range []string{"disk", "console", "traffic"} {
		file, err := os.OpenFile(m.file(name), os.O_RDWR|os.O_CREATE, 0o600)
		m.must(err)
		defer func() { _ = file.Close() }()
		files = append(files, file)
	}
	if initrd, err := os.Open(filepath.Join(m.model.image, "initrd")); err == nil {
		defer func() { _ = initrd.Close() }()
		files = append(files, initrd)
	}
	last := m.Addresses[0].AsSlice()
	ctx, cut := context.WithCancel(context.Background())
	m.cut = cut
	qemu := m.casing.Lab.Command(ctx, append(slices.Clone(m.model.emulator),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-accel", "tcg,thread=multi",
		// A slow machine must not take its slowness for a fault, and has no real CPU to shield.
		"-kernel", "/proc/self/fd/3", "-append", "root=/dev/nvme0n1 rootwait rw console="+m.model.serial+" quiet panic=-1 mitigations=off no_timer_check nowatchdog "+
			"tsc=reliable cryptomgr.notests systemd.default_timeout_start_sec=1200 systemd.show_status=yes "+m.KernelArguments,
		"-drive", "id=disk,if=none,format=raw,cache=unsafe,file.locking=off,file=/proc/self/fd/4", "-device", "nvme,drive=disk,serial=disk",
		"-serial", "file:/proc/self/fd/5",
		// As the first virtio device, this is the /dev/vport0p1 that the image's agent opens.
		"-device", "virtio-serial-pci", "-chardev", "stdio,id=agent,signal=off", "-device", "virtserialport,chardev=agent,nr=1",
		"-netdev", "tap,id=lab,ifname=tap0,script=no,downscript=no",
		"-device", fmt.Sprintf("virtio-net-pci,netdev=lab,romfile=,mac=52:54:00:00:00:%02x", last[len(last)-1]),
		"-object", "filter-dump,id=traffic,netdev=lab,file=/proc/self/fd/6")...)
	qemu.ExtraFiles, qemu.Stderr = files, os.Stderr
	m.start(qemu)
	m.must(m.agent.call("guest-ping", struct{}{}, nil))
}

func (m *Machine) start(qemu *exec.Cmd) {
	m.t.Helper()
	requests, inErr := qemu.StdinPipe()
	replies, outErr := qemu.StdoutPipe()
	m.must(errors.Join(inErr, outErr))
	m.must(qemu.Start())
	ended := make(chan struct{})
	m.agent, m.ended = newAgent(requests, replies, m.cut), ended
	go func() {
		_ = qemu.Wait() // a power cut is a kill
		close(ended)
	}()
}

// PowerOff cuts the power, if it is on.
func (m *Machine) PowerOff() {
	if m.agent != nil {
		m.cut()
		<-m.ended
		m.agent = nil
		// The command has ended before the emulator has let go of its disk and its tap device.
		m.casing.Shell("while pgrep qemu-system >/dev/null; do sleep 0.05; done")
	}
}

// Shutdown has systemd stop the machine.
func (m *Machine) Shutdown() {
	m.t.Helper()
	m.must(m.agent.send("guest-exec", execRequest{Path: "systemctl", Args: []string{"poweroff"}}))
	select {
	case <-m.ended:
		m.PowerOff()
	case <-time.After(Patience):
		m.t.Fatalf("%s has not shut down within %v", m.Name, Patience)
	}
}

// Reboot is Shutdown and Boot.
func (m *Machine) Reboot() {
	m.t.Helper()
	m.Shutdown()
	m.Boot()
}

// Traffic returns every frame that the machine has sent or received since its latest Boot, as a pcap file.
func (m *Machine) Traffic() []byte {
	m.t.Helper()
	frames, err := os.ReadFile(m.file("traffic"))
	m.must(err)
	return frames
}

// showLogs never ends the test, since it runs when the test has failed.
func (m *Machine) showLogs() {
	const consoleTail = 4000
	console, _ := os.ReadFile(m.file("console"))
	m.t.Logf("the console of %s ends:\n%s", m.Name, strings.ToValidUTF8(string(console[max(0, len(console)-consoleTail):]), "?"))
	if m.agent != nil {
		result, err := m.agent.run("", []string{"sh", "-c", "journalctl --no-pager --lines 60; tail -n 25 /var/lib/muster/logs/*.log"})
		m.t.Logf("the logs of %s end (%v):\n%s", m.Name, err, result.Output())
	}
}
