package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// Handover is the pair of descriptors through which the API server gets its
// connections. They outlive its restarts.
type Handover struct {
	// Loopback is where the API server can be reached without the front door.
	Loopback netip.AddrPort
	// Files are the child's descriptors 3 and 4.
	Files []*os.File

	door *net.UnixConn
	// turn is a mutex that a context can give up on. Its holder owns the door's deadline.
	turn chan struct{}
}

// NewHandover opens the descriptors.
func NewHandover() (*Handover, error) {
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(Localhost, 0)))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	listenerFile, err := listener.File()
	if err != nil {
		return nil, err
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(err, listenerFile.Close())
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "front door"), os.NewFile(uintptr(pair[1]), "API server")
	defer ours.Close()
	door, err := net.FileConn(ours)
	if err != nil {
		return nil, errors.Join(err, listenerFile.Close(), theirs.Close())
	}
	return &Handover{listener.Addr().(*net.TCPAddr).AddrPort(), []*os.File{listenerFile, theirs}, door.(*net.UnixConn), make(chan struct{}, 1)}, nil
}

// Pass gives the API server its own copy of the socket. The caller still closes conn.
func (h *Handover) Pass(ctx context.Context, conn *net.TCPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// The write blocks while the API server's queue is full.
	_ = h.door.SetWriteDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = h.door.SetWriteDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
		}
	}()
	var sendErr error
	err = raw.Control(func(fd uintptr) {
		_, _, sendErr = h.door.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(fd)), nil)
	})
	return errors.Join(err, sendErr)
}

// Close closes the descriptors.
func (h *Handover) Close() {
	_ = h.door.Close()
	for _, file := range h.Files {
		_ = file.Close()
	}
}
