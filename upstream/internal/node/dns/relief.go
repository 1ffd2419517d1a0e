package dns

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// CoreDNS outlives the supervisor, and each that is started relieves the last. Both have the port
// for a moment, so no query fails. The one on duty listens on a socket, where a successor says:
const (
	sayWaiting  = 'w'
	sayRelieved = 'r'

	// drainTime is for the queries that have been forwarded.
	drainTime = 3 * time.Second
)

// predecessor is the CoreDNS that is on duty.
type predecessor struct {
	conn *net.UnixConn
	// gone is closed when it ends, or has a later successor.
	gone chan struct{}
}

// findPredecessor returns nil if there is none.
func findPredecessor(socket string) *predecessor {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil
	}
	p := &predecessor{conn, make(chan struct{})}
	go func() {
		defer close(p.gone)
		_, _ = conn.Write([]byte{sayWaiting})
		_, _ = io.Copy(io.Discard, conn)
	}()
	return p
}

var errSuperseded = errors.New("the CoreDNS that this one was to relieve has ended, or has another successor")

// relieve has it end, by force if it hangs.
func (p *predecessor) relieve() {
	_, _ = p.conn.Write([]byte{sayRelieved})
	go func() {
		defer p.conn.Close()
		select {
		case <-p.gone:
		case <-time.After(4 * drainTime):
			if raw, err := p.conn.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) {
					if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
						_ = unix.Kill(int(peer.Pid), unix.SIGKILL)
					}
				})
			}
		}
	}()
}

// goOnDuty calls relieved when a successor has taken over. Only the latest is left to wait.
func goOnDuty(socket string, relieved func()) error {
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	waiting := make(chan net.Conn, 1)
	waiting <- nil
	attend := func(conn net.Conn) {
		defer conn.Close()
		for word := make([]byte, 1); ; {
			if _, err := conn.Read(word); err != nil {
				return
			}
			if word[0] == sayRelieved {
				relieved()
				return
			}
			if earlier := <-waiting; earlier != nil {
				_ = earlier.Close()
			}
			waiting <- conn
		}
	}
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				go attend(conn)
			} else {
				time.Sleep(time.Second)
			}
		}
	}()
	return nil
}

// leaveThePort has the kernel give new datagrams to the others that share it. Closing the sockets would lose those that they hold.
func leaveThePort(port int) {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err != nil || kind != unix.SOCK_DGRAM {
			continue
		}
		// A socket that is connected takes only its peer's datagrams, and can still answer anyone.
		own, _ := unix.Getsockname(fd)
		v4, _ := own.(*unix.SockaddrInet4)
		if v6, _ := own.(*unix.SockaddrInet6); v4 != nil && v4.Port == port || v6 != nil && v6.Port == port {
			_ = unix.Connect(fd, own)
		}
	}
}
