//go:build e2e

// Package nstest runs a test in namespaces of its own, so that it can mount,
// kill and send packets without any effect on the machine.
package nstest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const insideVariable = "NSTEST_INSIDE"

// Run starts the test binary again for t alone, in new network, mount and PID
// namespaces, and calls body there. The network has only loopback, /run and
// /sys/fs/cgroup are empty, and the name server is 127.0.0.1. Whatever body
// leaves behind ends with the namespaces.
func Run(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() && os.Getpid() == 1 {
		furnish(t)
		body(t)
		return
	}
	t.Parallel()
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	inside := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=2m", "-test.run="+strings.Join(pattern, "/"))
	inside.Env = append(os.Environ(), insideVariable+"="+t.Name())
	inside.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID,
		// Unsharing, unlike cloning, also makes every mount private.
		Unshareflags: unix.CLONE_NEWNS,
	}
	out, err := inside.CombinedOutput()
	if inside.ProcessState == nil {
		t.Fatalf("this test needs root, to make namespaces: %v", err)
	}
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("in its namespaces: %v\n%s", err, out)
	}
}

func furnish(t *testing.T) {
	Must(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	Must(t, unix.Mount("sysfs", "/sys", "sysfs", 0, ""))
	Must(t, unix.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, ""))
	resolver, err := filepath.EvalSymlinks("/etc/resolv.conf")
	Must(t, err)
	Must(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	if strings.HasPrefix(resolver, "/run/") {
		Must(t, os.MkdirAll(filepath.Dir(resolver), 0o755))
		Must(t, os.WriteFile(resolver, nil, 0o644))
	}
	Must(t, os.WriteFile("/run/test-resolv.conf", []byte("nameserver 127.0.0.1\n"), 0o644))
	Must(t, unix.Mount("/run/test-resolv.conf", resolver, "", unix.MS_BIND, ""))
	Here(t).ready()
}

// Must ends the test if a step of its set-up failed.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Net is a network namespace inside Run.
type Net struct {
	t      *testing.T
	handle netns.NsHandle
	name   string
}

// Here returns the network that the test itself is in.
func Here(t *testing.T) Net {
	t.Helper()
	if os.Getenv(insideVariable) == "" {
		t.Fatal("networks may be changed only inside nstest.Run")
	}
	handle, err := netns.Get()
	Must(t, err)
	return Net{t: t, handle: handle}
}

// Attach makes a new network, joined to n by a veth pair. The end in n is
// called name, and the other end eth0.
func (n Net) Attach(name string) Net {
	n.t.Helper()
	Here(n.t).IP("netns add " + name)
	handle, err := netns.GetFromName(name)
	Must(n.t, err)
	other := Net{t: n.t, handle: handle, name: name}
	other.ready()
	n.IP("link add "+name+" type veth peer name eth0 netns "+other.name, "link set "+name+" up")
	other.IP("link set eth0 up")
	return other
}

func (n Net) ready() {
	n.IP("link set lo up")
	// Without duplicate detection an IPv6 address is usable at once.
	n.Sysctl("net/ipv6/conf/default/accept_dad", "0")
}

// Do calls f on a thread in the network. A socket that f opens stays there.
func (n Net) Do(f func() error) {
	n.t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread is not reused.
		if err := netns.Set(n.handle); err != nil {
			done <- err
			return
		}
		done <- f()
	}()
	Must(n.t, <-done)
}

// Sysctl sets a value under /proc/sys/net.
func (n Net) Sysctl(name, value string) {
	n.t.Helper()
	n.Do(func() error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0o644) })
}

// IP runs ip(8) once for each line of arguments.
func (n Net) IP(lines ...string) {
	n.t.Helper()
	for _, line := range lines {
		n.run("ip", strings.Fields(line)...)
	}
}

// Filter adds an nftables rule at a hook, such as input or forward.
func (n Net) Filter(hook, rule string) {
	n.t.Helper()
	n.run("nft", "add table inet test; add chain inet test "+hook+" { type filter hook "+hook+" priority 0; }; add rule inet test "+hook+" "+rule)
}

func (n Net) run(program string, args ...string) {
	n.t.Helper()
	var out []byte
	var err error
	n.Do(func() error {
		out, err = exec.Command(program, args...).CombinedOutput()
		return nil
	})
	if err != nil {
		n.t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
}
