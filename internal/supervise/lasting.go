package supervise

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"muster/internal/latest"

	"golang.org/x/sys/unix"
)

// running is a process that has been started or adopted.
type running struct {
	pid int
	// wait returns when it has exited, or has been left to itself.
	wait func() error
	kill func()
}

// startLasting adopts the process that an earlier run has left, if that is of the same program, and else starts one.
func (c *Child) startLasting(ctx context.Context, cmd *exec.Cmd, output *output, ready *atomic.Bool) (running, error) {
	// A pipe would break when the supervisor ends.
	log, err := os.OpenFile(output.file.Filename, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		// With a full disk it runs all the same.
		log, err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	}
	if err != nil {
		return running{}, err
	}
	logged := trim(log, output)
	var process *held
	if !c.process.Relieves {
		process = listenerOn(c.process.Lasting)
	}
	if process != nil && !process.runs(cmd.Path) {
		process.end()
		process = nil
	}
	if process == nil {
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
		if err := cmd.Start(); err != nil {
			return running{}, errors.Join(err, log.Close())
		}
		process = hold(cmd.Process.Pid)
		go func() { _ = cmd.Wait() }()
	}
	if process == nil {
		return running{}, errors.Join(errors.New("the kernel gives no handle on a process"), log.Close())
	}
	return running{process.pid, func() error {
		defer log.Close()
		trimming, stopTrimming := context.WithCancel(ctx)
		var trimmer sync.WaitGroup
		trimmer.Go(func() {
			for latest.Sleep(trimming, trimInterval) {
				logged = min(logged, trim(log, output))
			}
		})
		exited := process.awaitExit(ctx)
		stopTrimming()
		if trimmer.Wait(); !exited && (c.process.Lasting != "" && c.leaving.Load() || c.process.Relieves && ready.Load()) {
			return process.handle.Close()
		}
		process.end()
		const tail = 8 << 10
		words, _ := io.ReadAll(io.NewSectionReader(log, logged, tail))
		output.note(words)
		return errors.New("it has ended")
	}, process.kill}, nil
}

const trimInterval = 30 * time.Second

// trim empties a log that has outgrown its limit, and returns its size. The process keeps writing to the same
// file, so the older part is copied. These calls fail only for a log that is nowhere, or on a full disk.
func trim(log *os.File, output *output) int64 {
	size, _ := log.Seek(0, io.SeekEnd)
	if size <= logFileMiB<<20 {
		return size
	}
	if older, err := os.OpenFile(output.file.Filename+".1", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
		_, _ = io.Copy(older, io.NewSectionReader(log, size-logFileMiB<<20, logFileMiB<<20))
		_ = older.Close()
	}
	_ = log.Truncate(0)
	return 0
}

// EndLasting ends the process that listens on the socket, if there is one, and waits for that.
func EndLasting(socket string) {
	if process := listenerOn(socket); process != nil {
		process.end()
	}
}

// IsListening reports whether there is a process to adopt, or to replace.
func IsListening(socket string) bool {
	process := listenerOn(socket)
	return process != nil && process.handle.Close() == nil
}

// held is a process that need not be a child. Its handle never comes to mean another, as its PID may.
type held struct {
	pid    int
	handle *os.File
}

func hold(pid int) *held {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil
	}
	return &held{pid, os.NewFile(uintptr(fd), "process")}
}

// listenerOn finds one that hangs, too.
func listenerOn(socket string) *held {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil
	}
	defer conn.Close()
	var peer *unix.Ucred
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	return hold(int(cmp.Or(peer, &unix.Ucred{}).Pid))
}

func (h *held) runs(program string) bool {
	wanted, _ := os.Stat(program)
	found, err := os.Stat(filepath.Join("/proc", strconv.Itoa(h.pid), "exe"))
	return err == nil && os.SameFile(found, wanted)
}

func (h *held) kill() {
	if raw, err := h.handle.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
}

// awaitExit reports false if ctx ends first.
func (h *held) awaitExit(ctx context.Context) bool {
	raw, err := h.handle.SyscallConn()
	if err != nil {
		return false
	}
	exited := make(chan struct{})
	// Closing the handle ends this too.
	go func() {
		defer close(exited)
		_ = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}()
	select {
	case <-exited:
		return true
	case <-ctx.Done():
		return false
	}
}

func (h *held) end() {
	defer h.handle.Close()
	h.kill()
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	h.awaitExit(ctx)
}
