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
	for name, c := range map[string]struct {
		files   func(rereads int) map[string]string
		rereads int
		want    bool
	}{
		"full, and rereading":   {machineWith(30, 0), 5000, true},
		"full, and calm":        {machineWith(30, 0), 50, false},
		"reading, with a cache": {machineWith(300, 0), 5000, false},
		"with swap":             {machineWith(30, 300), 5000, false},
		"in a container":        {container("0"), 5000, true},
		"in one that may swap":  {container("max"), 5000, false},
		"with nothing to go by": {func(int) map[string]string { return nil }, 5000, false},
	} {
		var famine Famine
		began := time.Unix(1e9, 0)
		if famine.hasCome(filesOf(c.files(1e6)), began) || famine.hasCome(filesOf(c.files(1e6+c.rereads)), began.Add(2*time.Second)) != c.want {
			t.Errorf("%s: want %v, and only at the second look", name, c.want)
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
		if victim, pod := firstVictim(files, []process{{pid: 8}, {pid: 7}}); victim.pid != 7 || pod != want {
			t.Errorf("%s: got %d, %q", cgroup, victim.pid, pod)
		}
	}
}
