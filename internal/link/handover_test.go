package link_test

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"muster/internal/link"
	"muster/internal/testkit"
)

// accepted returns both ends of a connection from 127.0.0.9.
func accepted(t *testing.T) (client, server *net.TCPConn) {
	conns := make(chan net.Conn, 1)
	client = testkit.Dial(t, 9, testkit.Serve(t, func(_ context.Context, listener net.Listener) {
		conn, _ := listener.Accept()
		conns <- conn
	}))
	server = testkit.Receive(t, conns).(*net.TCPConn)
	t.Cleanup(func() { _ = server.Close() })
	return client, server
}

func newHandover(t *testing.T) *link.Handover {
	handover := testkit.Must(link.NewHandover())
	t.Cleanup(handover.Close)
	return handover
}

func TestHandoverKeepsUnreadBytesAndTheClientsAddress(t *testing.T) {
	handover := newHandover(t)
	client, atDoor := accepted(t)
	write(t, client, "hello")
	testkit.OK(t, handover.Pass(testkit.Context(t), atDoor))
	testkit.OK(t, atDoor.Close())

	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := syscall.Recvmsg(int(handover.Files[1].Fd()), make([]byte, 1), control, 0)
	testkit.OK(t, err)
	messages := testkit.Must(syscall.ParseSocketControlMessage(control[:size]))
	file := os.NewFile(uintptr(testkit.Must(syscall.ParseUnixRights(&messages[0]))[0]), "handed over")
	atAPI := testkit.Must(net.FileConn(file))
	testkit.OK(t, file.Close())

	testkit.Equal(t, atAPI.RemoteAddr().String(), client.LocalAddr().String())
	testkit.Equal(t, read(t, atAPI, 5), "hello")
	write(t, atAPI, "reply")
	testkit.Equal(t, read(t, client, 5), "reply")
	testkit.OK(t, atAPI.Close())
}

func TestLoopbackListenerWaitsForTheAPIServer(t *testing.T) {
	handover := newHandover(t)
	early := testkit.Must(net.Dial("tcp", handover.Loopback.String()))
	listener := testkit.Must(net.FileListener(handover.Files[0]))
	conn := testkit.Must(listener.Accept())
	testkit.Equal(t, conn.RemoteAddr().String(), early.LocalAddr().String())
	_, _, _ = early.Close(), conn.Close(), listener.Close()
}

// The door cancels a connection that it evicts, and must not be kept waiting by
// an API server that has stopped taking them.
func TestPassGivesUpWhenCancelled(t *testing.T) {
	handover := newHandover(t)
	_, conn := accepted(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	gaveUp := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			err = handover.Pass(ctx, conn)
		}
		gaveUp <- err
	}()
	if err := testkit.Receive(t, gaveUp); !errors.Is(err, context.Canceled) && !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("it failed for another reason: %v", err)
	}
}
