package host

import (
	"fmt"
	"testing"
	"testing/fstest"
	"time"
)

func filesOf(texts map[string]string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, text := range texts {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return files
}

func TestFamineIsShortageAndRereadingTogether(t *testing.T) {
	machineWith := func(cacheMiB, swapMiB int) func(int) map[string]string {
		return func(rereads int) map[string]string {
			return map[string]string{
				"proc/meminfo": fmt.Sprintf("MemTotal: 1000000 kB\nMemFree: 20000 kB\nActive(file): %d kB\nSwapFree: %d kB", cacheMiB<<10, swapMiB<<10),
				"proc/vmstat":  fmt.Sprint("pgmajfault ", rereads), "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
			}
		}
	}
	container := func(swapLimit string) func(int) map[string]string {
		return func(rereads int) map[string]string {
			files := machineWith(500, 500)(0)
			files["sys/fs/cgroup/memory.max"], files["sys/fs/cgroup/memory.current"], files["sys/fs/cgroup/memory.swap.max"] = "500000000", "499000000", swapLimit
			files["sys/fs/cgroup/memory.stat"] = fmt.Sprint("active_file 9000000\npgmajfault ", rereads)
			return files
		}
	}
	const never = -1
	for name, c := range map[string]struct {
		files func(rereads int) map[string]string
		// rereads is for each second, and after the second in which it has come.
		rereads, after int
	}{
		"full, and rereading":   {machineWith(30, 0), 2500, 2},
		"on a slow processor":   {machineWith(80, 0), 25, 16},
		"with next to nothing":  {machineWith(30, 0), 25, 2},
		"full, and calm":        {machineWith(30, 0), 5, never},
		"reading, with a cache": {machineWith(300, 0), 2500, never},
		"with swap":             {machineWith(30, 300), 2500, never},
		"in a container":        {container("0"), 2500, 2},
		"in one that may swap":  {container("max"), 2500, never},
		"with nothing to go by": {func(int) map[string]string { return nil }, 2500, never},
	} {
		var famine Famine
		got := never
		for second := 0; second < 60 && got == never; second += 2 {
			if famine.hasCome(filesOf(c.files(1e6+second*c.rereads)), time.Unix(1e9+int64(second), 0)) {
				got = second
			}
		}
		if got != c.after {
			t.Errorf("%s: it has come after %d s, want %d", name, got, c.after)
		}
	}
}

func TestOnlyAPodThatTheKernelWouldKillFirstIsKilled(t *testing.T) {
	for cgroup, want := range map[string]string{
		"0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod1a_2b.slice/cri-containerd-f.scope": "the pod with the UID 1a-2b",
		"5:memory:/kubepods/burstable/pod1a-2b/f\n0::/":                                                          "the pod with the UID 1a-2b",
		"0::/system.slice/podcast.service":                                                                       "",
		"0::/lxc/guest/kubepods/pod1a-2b/f":                                                                      "",
	} {
		files := filesOf(map[string]string{"proc/7/oom_score": "1400", "proc/7/cgroup": cgroup, "proc/8/oom_score": "1333", "proc/8/cgroup": "0::/kubepods/pod3/f"})
		if victim, pod := firstVictim(files, []int{8, 7}); victim != 7 || pod != want {
			t.Errorf("%s: got %d, %q", cgroup, victim, pod)
		}
	}
}
