package lab

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Process names one process for good. A PID alone does not, as it is reused.
type Process struct {
	PID int `json:"pid"`
	// Started counts clock ticks from the boot of the machine that Boot names.
	Started uint64 `json:"started"`
	Boot    string `json:"boot"`
}

var bootID = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// identify names the process that has this PID now.
func identify(pid int) (Process, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Process{}, os.ErrProcessDone
	}
	started, ended, err := parseStat(string(stat))
	if err != nil {
		return Process{}, err
	}
	if ended {
		return Process{}, os.ErrProcessDone
	}
	boot, err := bootID()
	return Process{PID: pid, Started: started, Boot: boot}, err
}

// parseStat reads /proc/PID/stat. The command's name comes second and may hold
// anything, so fields are counted from its closing parenthesis.
func parseStat(stat string) (started uint64, ended bool, err error) {
	const stateField, threadsField, startField = 0, 17, 19
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return 0, false, errors.New("a process's stat file is too short")
	}
	started, err = strconv.ParseUint(fields[startField], 10, 64)
	// A process whose first thread has exited shows as a zombie while others run.
	ended = fields[stateField] == "X" || fields[stateField] == "Z" && fields[threadsField] == "1"
	return started, ended, err
}

// Alive reports whether the process still runs.
func (p Process) Alive() bool {
	now, err := identify(p.PID)
	return err == nil && now == p
}

// Signal sends a signal to this process, and never to an heir of its PID.
func (p Process) Signal(signal syscall.Signal) error {
	// The handle is a pidfd, so it keeps meaning the process that is checked next.
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !p.Alive() {
		return os.ErrProcessDone
	}
	return handle.Signal(signal)
}

func (p Process) inProc(path string) string { return fmt.Sprintf("/proc/%d/%s", p.PID, path) }
