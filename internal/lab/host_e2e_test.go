//go:build e2e

package lab

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/internal/finding"
)

func TestHostLooksLikeAMachine(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:9")
	l := newLab(t, Dual)
	began := time.Now()
	host := addHost(t, l, "a1", WithHostname("Node_A"))
	t.Logf("a host took %v to make", time.Since(began))
	hardware := statusOf(t, host).Hardware
	for script, want := range map[string]string{
		"uname -n":                           "Node_A",
		"muster hello":                       "hello",
		"echo ${HTTPS_PROXY-unset}":          "unset",
		"cat /sys/class/net/eth0/address":    hardware.MAC,
		"cat /sys/class/dmi/id/product_uuid": hardware.UUID,
		"cut -d: -f3 /proc/self/cgroup | grep -vc '^/\\(init.scope\\)\\?$' || true": "0",
		"ls /var/lib /root /tmp /opt | grep -vc '^/\\|^$' || true":                  "0",
		"grep -c '^fe80.* eth0$' /proc/net/if_inet6":                                "1",
		"awk '$5 == \"/\" {print substr($7, 1, 6)}' /proc/self/mountinfo":           "shared",
	} {
		wantOutput(t, host, script, want)
	}
}

func TestOrphansAreReaped(t *testing.T) {
	host := addHost(t, newLab(t, IPv4), "a1")
	pid := shell(t, host, "true & echo $!")
	eventually(t, "the orphan is gone", func() bool {
		_, err := host.ReadFile("/proc/" + pid + "/stat")
		return errors.Is(err, fs.ErrNotExist)
	})
}

func TestHostCannotAlterTheMachine(t *testing.T) {
	watched := []string{"/proc/self/mountinfo", "/proc/sys/kernel/panic", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/kernel/hostname", "/proc/net/route", "/etc/hosts"}
	snapshot := func() (contents []string) {
		for _, path := range watched {
			contents = append(contents, readFile(t, path))
		}
		return contents
	}
	before, marker := snapshot(), uniqueName()
	host := addHost(t, newLab(t, IPv4), "a1")
	for _, setting := range sharedSettings {
		// Proving the cover before writing keeps a broken guard from doing harm.
		if kind := shell(t, host, `stat -f -c %T "$1"`, setting); kind != "tmpfs" {
			t.Fatalf("%s is on %s, so a write would reach the kernel", setting, kind)
		}
	}
	wantOutput(t, host, "test -w /proc/sys/vm/swappiness || echo read-only", "read-only")
	wantOutput(t, host, "echo 77 >/proc/sys/kernel/panic; cat /proc/sys/kernel/panic", "77")
	shell(t, host, "echo 1 >/proc/sys/net/ipv4/ip_forward; mount -t tmpfs none /opt; echo 192.0.2.9 x >>/etc/hosts")
	for folder := range diskFolders {
		shell(t, host, `touch "$1"`, folder+"/"+marker)
		if _, err := os.Stat(folder + "/" + marker); err == nil {
			t.Errorf("a file made in %s reached the real machine", folder)
		}
	}
	for _, folder := range []string{"/", "/var", "/home"} {
		wantOutput(t, host, "test -w "+folder+" || echo read-only", "read-only")
	}
	if !slices.Equal(before, snapshot()) {
		t.Errorf("one of %q changed on the real machine", watched)
	}
	if err := host.WriteFile("/var/"+marker, strings.NewReader(""), 0o600); !finding.Is(err, finding.NotAllowed) {
		t.Errorf("writing under /var: got %v, want not-allowed", err)
	}
}

func TestServiceReportsItsEnd(t *testing.T) {
	service := addHost(t, newLab(t, IPv4), "a1").Service("job")
	check(t, service.Start([]string{"sh", "-c", `echo "$1 $WORD"; exit 3`, "sh", "$(two words)"}, "WORD=secret"))
	if status, err := service.Wait(t.Context()); status != 3 || err != nil {
		t.Errorf("the status is %d, %v; want 3", status, err)
	}
	if log, err := service.Log(); log != "$(two words) secret\n" || err != nil {
		t.Errorf("the log is %q, %v", log, err)
	}
	check(t, service.Start([]string{"sleep", "infinity"}))
	if log, _ := service.Log(); log != "" {
		t.Errorf("the second run's log starts with %q", log)
	}
	if err := service.Start([]string{"true"}); !finding.Is(err, finding.AlreadyRunning) {
		t.Errorf("a second start: got %v, want already-running", err)
	}
	check(t, service.Signal(syscall.SIGKILL))
	if status, err := service.Wait(t.Context()); status != 137 || err != nil {
		t.Errorf("the status is %d, %v; want 137", status, err)
	}
}

func TestCancelEndsTheCommandInside(t *testing.T) {
	host := addHost(t, newLab(t, IPv4), "a1")
	count := func(want int) func() bool {
		return func() bool {
			processes, err := host.Processes()
			return err == nil && len(processes) == want
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd := host.Command(ctx, "sleep", "infinity")
	check(t, cmd.Start())
	eventually(t, "the command runs beside the first process", count(2))
	cancel()
	if cmd.Wait() == nil {
		t.Error("a cancelled command succeeded")
	}
	eventually(t, "only the first process is left", count(1))
}

func TestPowerAndDisks(t *testing.T) {
	l := newLab(t, IPv4)
	a1, a2 := addHost(t, l, "a1"), addHost(t, l, "a2")
	const hardware = "cat /sys/class/net/eth0/address /sys/class/dmi/id/product_uuid"
	const files = "cat /etc/mine /var/lib/mine /run/mine 2>/dev/null || true"
	before := shell(t, a1, hardware)
	shell(t, a1, "printf e >/etc/mine; printf v >/var/lib/mine; printf r >/run/mine")
	check(t, a1.Service("job").Enable("sleep", "infinity"))

	check(t, a1.PowerOff())
	if _, err := a1.Output(t.Context(), "true"); !finding.Is(err, finding.NotRunning) {
		t.Errorf("a command on a host that is off: got %v, want not-running", err)
	}
	if data, err := a1.ReadFile("/var/lib/mine"); string(data) != "v" {
		t.Errorf("the disk of a host that is off holds %q, %v", data, err)
	}
	check(t, a2.CopyDiskFrom(a1))
	for _, host := range []*Host{a1, a2} {
		check(t, host.Boot())
		wantOutput(t, host, files, "ev")
		if !host.Service("job").Running() {
			t.Errorf("the enabled service does not run on %s", host.name)
		}
	}
	if shell(t, a2, hardware) == before {
		t.Error("the hardware was copied with the disk")
	}

	check(t, a1.Reimage())
	check(t, a1.Reboot())
	wantOutput(t, a1, files, "")
	wantOutput(t, a1, hardware, before)
	if a1.Service("job").Running() {
		t.Error("the enabled service survived a reimage")
	}
	wantOutput(t, addHost(t, l, "twin", WithHardwareOf("a1")), hardware, before)
}

func TestDriveKeepsOnlyWhatWasSynced(t *testing.T) {
	host := addHost(t, newLab(t, IPv4), "a1", WithDrive())
	check(t, host.WriteFile("/root/given", strings.NewReader("given"), 0o600))
	before, err := host.Wear()
	check(t, err)
	for _, folder := range []string{"/var/lib", "/etc"} {
		// The second is the planted fault: it replaces a file as the first does, but for one sync.
		shell(t, host, `cd "$1"; echo old | tee careful >careless; sync careful careless .
			echo new >a; sync a; mv a careful; sync .
			echo new >b; mv b careless; sync .`, folder)
	}
	if after, err := host.Wear(); err != nil || after.Syncs < before.Syncs+6 || after.Bytes <= before.Bytes {
		t.Errorf("the wear went from %+v to %+v, %v", before, after, err)
	}
	check(t, host.PowerOff())
	if kept, err := host.ReadFile("/root/given"); string(kept) != "given" {
		t.Errorf("while it is off, its drive has %q, %v", kept, err)
	}
	check(t, host.Boot())
	wantOutput(t, host, "echo $(cat /var/lib/careful /etc/careful), $(cat /var/lib/careless /etc/careless | wc -c)", "new new, 0")
	check(t, host.Reimage())
	wantOutput(t, host, "ls /var/lib /root | grep -c 'careful\\|given' || true", "0")
}
