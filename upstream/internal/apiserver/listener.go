package apiserver

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"
)

// listener merges the API server's two sources of connections.
type listener struct {
	loopback net.Listener
	conns    chan net.Conn
	closed   chan struct{}
	close    sync.Once
}

// newListener takes over two descriptors from the supervisor. Descriptor 3 is a
// TCP listener on loopback, for the API server's own client. Descriptor 4 is a
// datagram socket on which the front door passes clients' sockets, so that the
// API server sees their real addresses and no byte is relayed.
func newListener(track func(net.Conn) net.Conn) (net.Listener, error) {
	loopback, err := net.FileListener(os.NewFile(3, "loopback"))
	if err != nil {
		return nil, fmt.Errorf("descriptor 3: %w", err)
	}
	door, err := net.FileConn(os.NewFile(4, "front door"))
	if err != nil {
		return nil, fmt.Errorf("descriptor 4: %w", err)
	}
	unixDoor, ok := door.(*net.UnixConn)
	if !ok {
		return nil, errors.New("descriptor 4 is not a unix socket")
	}
	l := &listener{loopback: loopback, conns: make(chan net.Conn), closed: make(chan struct{})}
	go l.feed(loopback.Accept, track)
	go l.feed(func() (net.Conn, error) { return receiveSocket(unixDoor) }, track)
	return l, nil
}

// feed never gives up: the API server panics when Accept fails for good.
func (l *listener) feed(next func() (net.Conn, error), track func(net.Conn) net.Conn) {
	for {
		conn, err := next()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			klog.ErrorS(err, "Cannot accept a connection")
			time.Sleep(10 * time.Millisecond)
			continue
		}
		conn = track(conn)
		select {
		case l.conns <- conn:
		case <-l.closed:
			_ = conn.Close()
			return
		}
	}
}

func receiveSocket(door *net.UnixConn) (net.Conn, error) {
	const descriptorSize = 4
	control := make([]byte, syscall.CmsgSpace(descriptorSize))
	_, controlLen, _, _, err := door.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:controlLen])
	if err != nil || len(messages) == 0 {
		return nil, errors.Join(errors.New("the front door's message holds no socket"), err)
	}
	descriptors, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(descriptors[0]), "client")
	defer file.Close()
	return net.FileConn(file)
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close.Do(func() { close(l.closed) })
	return l.loopback.Close()
}

func (l *listener) Addr() net.Addr { return l.loopback.Addr() }

// advertised is a listener that gives another port as its own.
type advertised struct {
	net.Listener
	port int
}

func (a advertised) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: a.port} }
