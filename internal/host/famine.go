package host

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// With no swap, a pod that takes all memory makes the kernel drop every program's code and read it again, over and
// over. That counts as progress, so the kernel kills nothing, and the node stands still for minutes.
const (
	// leastSpare is the kubelet's own threshold, which it looks at too seldom.
	leastSpare = 100 << 20
	// rereadsPerSecond is far above what a node does that is merely full, and within what an SD card can.
	rereadsPerSecond = 100
	// A slow processor, or a disk that reads far ahead, never gets that far. There a lower rate counts once next to nothing is
	// left, or once the shortage has lasted so long that a kubelet which worked would have evicted a pod.
	slowRereadsPerSecond, nextToNothing, longShortage = 10, 64 << 20, 15 * time.Second
)

// memory is how a machine, or the container that stands in for one, is doing.
type memory struct {
	// spare is what is free or could be freed, in bytes. rereads counts the pages that programs have had to wait for.
	spare, rereads int64
	at             time.Time
}

// figuresIn reads a file whose lines each have a name and a number.
func figuresIn(root fs.FS, name string) map[string]int64 {
	text, _ := readText(root, name)
	figures := map[string]int64{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 {
			figures[strings.TrimSuffix(words[0], ":")], _ = strconv.ParseInt(words[1], 10, 64)
		}
	}
	return figures
}

func numberIn(root fs.FS, name string) (number int64, found bool) {
	text, _ := readText(root, name)
	number, err := strconv.ParseInt(text, 10, 64)
	return number, err == nil
}

// cgroupMemory has the names of each version of cgroups. noSwap is a file that then holds 0.
var cgroupMemory = []struct{ dir, limit, usage, noSwap, prefix string }{
	{"sys/fs/cgroup/", "memory.max", "memory.current", "memory.swap.max", ""},
	{"sys/fs/cgroup/memory/", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.swappiness", "total_"},
}

// readMemory returns false while there is enough.
func readMemory(root fs.FS) (now memory, short bool) {
	info := figuresIn(root, "proc/meminfo")
	swap := info["SwapFree"] << 10
	if now.spare = (info["MemFree"]+info["Active(file)"]+info["Inactive(file)"])<<10 + swap; info["MemTotal"] > 0 && now.spare < leastSpare {
		now.rereads = figuresIn(root, "proc/vmstat")["pgmajfault"]
		return now, true
	}
	for _, c := range cgroupMemory {
		if limit, limited := numberIn(root, c.dir+c.limit); limited && limit < info["MemTotal"]<<10 {
			if allowed, said := numberIn(root, c.dir+c.noSwap); said && allowed == 0 {
				swap = 0
			}
			used, _ := numberIn(root, c.dir+c.usage)
			stat := figuresIn(root, c.dir+"memory.stat")
			now.spare, now.rereads = limit-used+stat[c.prefix+"active_file"]+stat[c.prefix+"inactive_file"]+swap, stat[c.prefix+"pgmajfault"]
		}
	}
	return now, info["MemTotal"] > 0 && now.spare < leastSpare
}

// Famine ends such a standstill, by killing the process that the kernel would have, if that is a pod's.
type Famine struct {
	// last and earlier are looks at this shortage: the one before, and one up to longShortage ago.
	last, earlier memory
}

// NewFamine locks this program's code as it is used, so that it can still run then.
func NewFamine() *Famine {
	maps, _ := readText(machine, "proc/self/maps")
	const codeAndConstants, lockOnFault = 2, 1
	for _, line := range strings.SplitN(maps+"\n\n", "\n", codeAndConstants+1)[:codeAndConstants] {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
			_, _, _ = unix.Syscall(unix.SYS_MLOCK2, start, end-start, lockOnFault)
		}
	}
	return &Famine{}
}

// Relieve is to be called every few seconds. It returns a sentence if it has killed a process.
func (f *Famine) Relieve() (done string) {
	if !f.hasCome(machine, time.Now()) {
		return ""
	}
	defer hurry()()
	pids, _ := listPIDs()
	pid, pod := firstVictim(machine, pids)
	victim, running := readProcess(pid)
	if pod == "" || !running {
		return ""
	}
	name, _ := readText(machine, fmt.Sprintf("proc/%d/comm", pid))
	victim.send(os.Kill)
	// Programs now read their code back, which must not pass for more of the same.
	*f = Famine{}
	return fmt.Sprintf("memory has run out, and the machine stands still: killed %q in %s", name, pod)
}

// hurry puts this goroutine before the hundreds of threads that are looking for a free page, each of which would get as much of the processor.
func hurry() (end func()) {
	const highest = -20
	runtime.LockOSThread()
	thread := unix.Gettid()
	// The call gives 20 less the niceness.
	usual, err := unix.Getpriority(unix.PRIO_PROCESS, thread)
	if err == nil {
		err = unix.Setpriority(unix.PRIO_PROCESS, thread, highest)
	}
	return func() {
		if err == nil {
			_ = unix.Setpriority(unix.PRIO_PROCESS, thread, 20-usual)
		}
		runtime.UnlockOSThread()
	}
}

func (f *Famine) hasCome(root fs.FS, at time.Time) bool {
	now, short := readMemory(root)
	if now.at = at; !short {
		*f = Famine{}
		return false
	}
	if f.last.at.IsZero() {
		f.last, f.earlier = now, now
		return false
	}
	rate := now.rereadsSince(f.last)
	come := rate > rereadsPerSecond || rate > slowRereadsPerSecond && now.spare < nextToNothing
	if f.last = now; at.Sub(f.earlier.at) >= longShortage {
		come, f.earlier = come || now.rereadsSince(f.earlier) > slowRereadsPerSecond, now
	}
	return come
}

// rereadsSince is for each second.
func (m memory) rereadsSince(before memory) float64 {
	return float64(m.rereads-before.rereads) / m.at.Sub(before.at).Seconds()
}

// firstVictim returns the process with the highest score, and words for its pod, which are empty if it is in none.
// It reads one file for each, since each takes long by now.
func firstVictim(root fs.FS, pids []int) (victim int, pod string) {
	var highest int64
	for _, pid := range pids {
		if score, _ := numberIn(root, fmt.Sprintf("proc/%d/oom_score", pid)); score > highest {
			victim, highest = pid, score
		}
	}
	groups, _ := readText(root, fmt.Sprintf("proc/%d/cgroup", victim))
	_, below, _ := strings.Cut(groups, ":/kubepods")
	for folder := range strings.SplitSeq(strings.SplitN(below, "\n", 2)[0], "/") {
		if _, uid, found := strings.Cut(strings.ReplaceAll(folder, "kubepods", ""), "pod"); found {
			return victim, "the pod with the UID " + strings.NewReplacer("_", "-", ".slice", "").Replace(uid)
		}
	}
	return victim, ""
}
