package host

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// process is a line of /proc/PID/stat.
type process struct {
	pid, parent int
	// started tells a process from a later one with the same PID.
	started string
	exited  bool
}

func listPIDs() ([]int, error) {
	entries, err := fs.ReadDir(machine, "proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func listProcesses() ([]process, error) {
	pids, err := listPIDs()
	var processes []process
	for _, pid := range pids {
		if p, ok := readProcess(pid); ok {
			processes = append(processes, p)
		}
	}
	return processes, err
}

func readProcess(pid int) (p process, ok bool) {
	text, _ := readText(machine, fmt.Sprintf("proc/%d/stat", pid))
	return parseProcess(text)
}

func parseProcess(stat string) (p process, ok bool) {
	const stateField, parentField, threadsField, startField = 0, 1, 17, 19
	pidText, _, _ := strings.Cut(stat, " ")
	// The name, in parentheses, may hold anything, even more parentheses.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return process{}, false
	}
	pid, pidErr := strconv.Atoi(pidText)
	parent, parentErr := strconv.Atoi(fields[parentField])
	if pidErr != nil || parentErr != nil || pid <= 0 {
		return process{}, false
	}
	// The first thread shows as a zombie while the others may still run.
	exited := fields[stateField] == "X" || (fields[stateField] == "Z" && fields[threadsField] == "1")
	return process{pid, parent, fields[startField], exited}, true
}

func (p process) running() bool {
	now, ok := readProcess(p.pid)
	return ok && now.started == p.started && !now.exited
}

// send signals p, and never a successor with its PID: the handle is taken
// before the check. Whether it worked shows in running.
func (p process) send(sig os.Signal) {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return
	}
	if p.running() {
		_ = handle.Signal(sig)
	}
	_ = handle.Release()
}

// withDescendants returns the roots and all that descends from them, parents first.
func withDescendants(all []process, isRoot func(process) bool) []process {
	var family []process
	children := map[int][]process{}
	for _, p := range all {
		if isRoot(p) {
			family = append(family, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].pid]...)
	}
	return family
}
