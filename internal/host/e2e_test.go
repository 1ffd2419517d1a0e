//go:build e2e

package host

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"muster/internal/nstest"
)

func write(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, nil, 0o644))
	}
}

func mountTmpfs(t *testing.T, dir string, flags uintptr, options string) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	must(t, unix.Mount("tmpfs", dir, "tmpfs", flags, options))
}

func wantPresent(t *testing.T, want bool, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(path); (err == nil) != want {
			t.Errorf("%s: present should be %v", path, want)
		}
	}
}

func TestDataDirMounts(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		mountTmpfs(t, "/run/good", 0, "size=2g")
		mountTmpfs(t, "/run/no exec", unix.MS_NOEXEC, "size=2g")
		mountTmpfs(t, "/run/ro", unix.MS_RDONLY, "size=2g")
		mountTmpfs(t, "/run/small", 0, "size=1m")
		must(t, os.Symlink("/run/no exec", "/run/good/link"))
		wantFindings(t, Check(Needs{DataDir: "/run/good/a/b"}))
		wantFindings(t, Check(Needs{DataDir: "/run/good/link/a/b"}), "noexec mount /run/no exec,")
		wantFindings(t, Check(Needs{DataDir: "/run/ro"}), "read-only mount /run/ro")
		wantFindings(t, Check(Needs{DataDir: "/run/small/a"}), "✗ disk-full")
		wantPresent(t, false, "/run/good/a")
	})
}

func TestAMachineThatRunsTheseTestsCanRunPods(t *testing.T) {
	wantFindings(t, Check(Needs{Pods: true}))
}

func TestPorts(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		tcp := func(at string) Needs { return Needs{TCPPorts: []netip.AddrPort{netip.MustParseAddrPort(at)}} }
		listener, err := net.Listen("tcp", "[::1]:6443")
		must(t, err)
		wantFindings(t, Check(tcp("[::]:6443")), "(PID 1)")
		wantFindings(t, Check(tcp("127.0.0.1:6443")))
		wantFindings(t, Check(tcp("192.0.2.9:6443")), "not on this machine")
		must(t, listener.Close())
		wantFindings(t, Check(tcp("[::]:6443")))

		overlay := Needs{UDPPorts: []uint16{8472}}
		conn, err := net.ListenPacket("udp4", ":8472")
		must(t, err)
		wantFindings(t, Check(overlay), "(PID 1)")
		must(t, conn.Close())
		here := nstest.Here(t)
		here.IP("link add other0 up type vxlan id 1 dstport 8472")
		wantFindings(t, Check(overlay), "VXLAN interface other0")
		here.IP("link del other0", "link add flannel.1 up type vxlan id 1 dstport 8472")
		wantFindings(t, Check(overlay))
	})
}

func TestInterfacesAndTheirChanges(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		here := nstest.Here(t)
		here.Attach("lan")
		here.Attach("wan")
		here.Attach("pod")
		here.IP("addr add 10.0.0.2/24 dev lan", "addr add 169.254.1.1/16 dev lan", "addr add 10.9.9.9/32 dev lo",
			"link set wan mtu 1400", "addr add fd00::2/64 dev wan nodad", "addr add fd00::3/64 dev wan nodad preferred_lft 0",
			"route add default via fd00::1",
			"link add muster0 up type bridge", "addr add 10.42.0.1/24 dev muster0", "link set pod master muster0", "addr add 10.42.0.9/32 dev pod",
			"link add flannel-v6.1 up type vxlan id 1 dstport 8472", "addr add fd42::/128 dev flannel-v6.1 nodad",
			"link add off type veth peer name dark", "addr add 10.1.0.2/24 dev off")
		here.Sysctl("net/ipv6/conf/dark/accept_dad", "1")
		here.IP("link set dark up", "addr add fd01::2/64 dev dark") // With no carrier, this one stays tentative.
		want := func(want string) {
			t.Helper()
			got, err := Interfaces()
			must(t, err)
			if fmt.Sprint(got) != want {
				t.Fatalf("got %v, want %s", got, want)
			}
		}
		want("[{wan 1400 [fd00::2/64 fd00::3/64] true} {lan 1500 [10.0.0.2/24] false}]")

		ctx, cancel := context.WithCancel(t.Context())
		changes := WatchAddresses(ctx)
		here.IP("route add default via 10.0.0.1")
		<-changes
		want("[{lan 1500 [10.0.0.2/24] true} {wan 1400 [fd00::2/64 fd00::3/64] true}]")
		here.IP("addr add 10.0.0.3/24 dev lan")
		<-changes
		here.IP("addr add 10.42.1.1/24 dev muster0", "link del pod", "link del flannel-v6.1")
		cancel()
		for range changes {
			t.Error("a change to Muster's own links was signalled")
		}
	})
}

func TestHardwareFollowsBoardAndMAC(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		here := nstest.Here(t)
		here.Attach("lan")
		here.IP("link set lan address 02:00:00:00:00:01", "addr add 10.0.0.2/24 dev lan")
		mountTmpfs(t, "/sys", 0, "")
		if got := Hardware(); got != "" {
			t.Errorf("a machine with no UUID claims %s", got)
		}
		write(t, "/sys/class/dmi/id/product_uuid")
		must(t, os.WriteFile("/sys/class/dmi/id/product_uuid", []byte("ABC\n"), 0o644))
		if got, want := Hardware(), hardwareClaim("abc", net.HardwareAddr{2, 0, 0, 0, 0, 1}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestRemoveTreeStopsAtMounts(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		write(t, "/run/outside/precious", "/run/data/a/b/junk", "/run/data/a/backups/junk", "/run/data/backups/one", "/run/data/pods/junk", "/run/data/pods/file")
		must(t, os.Mkdir("/run/data/pods/volume", 0o755))
		must(t, unix.Mount("/run/outside", "/run/data/pods/volume", "", unix.MS_BIND, ""))
		must(t, unix.Mount("/run/outside/precious", "/run/data/pods/file", "", unix.MS_BIND, ""))
		must(t, os.Symlink("/run/outside", "/run/data/link"))
		must(t, os.Symlink("/run/data", "/run/alias"))
		deep, err := os.OpenRoot("/run/data")
		must(t, err)
		must(t, deep.MkdirAll(strings.Repeat(strings.Repeat("x", 200)+"/", 30), 0o755))

		left, err := RemoveTree("/run/alias", "backups", "absent")
		must(t, err)
		if want := []string{"/run/data/backups", "/run/data/pods/file", "/run/data/pods/volume"}; !slices.Equal(left, want) {
			t.Errorf("left %q, want %q", left, want)
		}
		wantPresent(t, true, "/run/outside/precious", "/run/data/backups/one")
		wantPresent(t, false, "/run/data/a", "/run/data/link", "/run/data/pods/junk", "/run/data/"+strings.Repeat("x", 200))

		late := remover{} // As if the mounts were made after the table was read.
		must(t, late.empty(deep, "/run/data"))
		wantPresent(t, true, "/run/outside/precious")

		if left, err := RemoveTree("/run/absent"); left != nil || err != nil {
			t.Errorf("a missing directory gave %v, %v", left, err)
		}
	})
}

func TestUnmountTakesOnlyWhatIsBelow(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		for _, dir := range []string{"data", "data-too", "data/a/hidden", "data/a", "data/a", "data/a/b c", "data/busy", "shared", "shared/disk"} {
			mountTmpfs(t, "/run/"+dir, 0, "")
		}
		must(t, unix.Mount("", "/run/shared", "", unix.MS_SHARED|unix.MS_REC, ""))
		must(t, os.Mkdir("/run/data/volume", 0o755))
		must(t, unix.Mount("/run/shared", "/run/data/volume", "", unix.MS_BIND|unix.MS_REC, ""))
		write(t, "/run/data/own", "/run/data-too/own", "/run/shared/disk/own")
		held, err := os.Create("/run/data/busy/file")
		must(t, err)

		must(t, Unmount("/run/data", "/run/absent"))
		if points, err := mountsBelow("/run/data"); len(points) > 0 || err != nil {
			t.Errorf("still mounted: %q, %v", points, err)
		}
		wantPresent(t, true, "/run/data/own", "/run/data-too/own", "/run/shared/disk/own")
		must(t, held.Close())
	})
}

func TestKillPodsTakesOnlyOurShims(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		shell, err := os.ReadFile("/bin/sh")
		must(t, err)
		// start runs a copy of the shell, and returns it and its grandchild.
		start := func(path, name string, flags uintptr) []process {
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, os.WriteFile(path, shell, 0o755))
			cmd := exec.Command(path, "-c", `/bin/sh -c '(read pid rest </proc/self/stat; echo $pid; exec tail -f /dev/null) & wait' & wait`)
			cmd.Args[0] = name
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flags}
			out, err := cmd.StdoutPipe()
			must(t, err)
			must(t, cmd.Start())
			line, err := bufio.NewReader(out).ReadString('\n')
			must(t, err)
			pid, err := strconv.Atoi(strings.TrimSpace(line))
			must(t, err)
			parent, _ := readProcess(cmd.Process.Pid)
			grandchild, _ := readProcess(pid)
			if !parent.running() || !grandchild.running() {
				t.Fatalf("%s did not start", path)
			}
			return []process{parent, grandchild}
		}
		const shim = "containerd-shim-runc-v2"
		doomed := slices.Concat(start("/run/bin/v1/"+shim, shim, 0), start("/run/bin/v2/multi", "/run/bin/v2/"+shim, 0))
		must(t, os.RemoveAll("/run/bin/v1"))
		spared := slices.Concat(start("/run/bin-other/"+shim, shim, 0), start("/run/bin/v2/kubectl", "kubectl", 0),
			start("/run/bin/v3/"+shim, shim, unix.CLONE_NEWPID))
		must(t, os.MkdirAll("/sys/fs/cgroup/cpu/kubepods/burstable/pod1", 0o755))
		must(t, os.MkdirAll("/sys/fs/cgroup/kubepods.slice/pod2", 0o755))
		must(t, os.MkdirAll("/sys/fs/cgroup/cpu/other", 0o755))
		write(t, "/sys/fs/cgroup/memory/kubepods/in-use/task")

		must(t, KillPods("/run/bin"))
		if i := slices.IndexFunc(doomed, process.running); i >= 0 {
			t.Errorf("doomed process %d survived", i)
		}
		for i, p := range spared {
			if !p.running() {
				t.Errorf("bystander %d was killed", i)
			}
		}
		wantPresent(t, false, "/sys/fs/cgroup/cpu/kubepods", "/sys/fs/cgroup/kubepods.slice")
		wantPresent(t, true, "/sys/fs/cgroup/cpu/other", "/sys/fs/cgroup/memory/kubepods/in-use")
	})
}
