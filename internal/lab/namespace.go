package lab

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// inside runs work on a thread that has joined the named namespaces of p.
// Goroutines that work starts are not in them. The thread ends afterwards.
func (p Process) inside(kinds []string, work func() error) error {
	var handles []*os.File
	for _, kind := range kinds {
		handle, err := os.Open(p.inProc("ns/" + kind))
		if err != nil {
			return fmt.Errorf("open a lab's namespace: %w", err)
		}
		defer closeQuietly(handle)
		handles = append(handles, handle)
	}
	if !p.Alive() {
		return os.ErrProcessDone
	}
	return onSpareThread(func() error {
		// Threads share their root and working directory, which bars them from
		// changing mount namespace.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		for _, handle := range handles {
			if err := unix.Setns(int(handle.Fd()), 0); err != nil {
				return fmt.Errorf("enter %s: %w", handle.Name(), err)
			}
		}
		return work()
	})
}

func (p Process) inNetwork(work func() error) error { return p.inside([]string{"net"}, work) }

// onSpareThread runs work on a thread that the runtime then throws away.
func onSpareThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// The first thread is never thrown away, and /proc/self describes it.
		// Holding it here forces the next goroutine onto another.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(work)
	}()
	return <-done
}

// setSysctls sets network sysctls in the calling thread's namespace. Those of a
// module that is not loaded do not exist, and need no setting.
func setSysctls(values map[string]string) error {
	for name, value := range values {
		if err := writeControl("/proc/sys/net/"+name, value); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}

// writeControl writes to one of the kernel's files, which it never creates.
func writeControl(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer closeQuietly(file)
	_, err = file.WriteString(value)
	return err
}
