package dns

import (
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
)

func TestOnlyTheLatestSuccessorRelieves(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "duty")
	if findPredecessor(socket) != nil {
		t.Fatal("the first has a predecessor")
	}
	relieved := make(chan struct{})
	if err := goOnDuty(socket, func() { close(relieved) }); err != nil {
		t.Fatal(err)
	}
	one, other := findPredecessor(socket), findPredecessor(socket)
	select {
	case <-one.gone:
		one = other
	case <-other.gone:
	}
	select {
	case <-relieved:
		t.Fatal("it has left before any successor served")
	default:
	}
	one.relieve()
	<-relieved
	<-one.gone
}

func TestOneThatLeavesThePortLosesNoQuery(t *testing.T) {
	keep := func(conn net.PacketConn, err error) net.PacketConn {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		return conn
	}
	leaving := keep(reuseport.ListenPacket("udp", "127.0.0.1:0"))
	ask := func() net.PacketConn {
		// Clients that offered to share a port could be given the same one, and get each other's answers.
		client := keep(net.ListenPacket("udp", "127.0.0.1:0"))
		_, _ = client.WriteTo([]byte("?"), leaving.LocalAddr())
		return client
	}
	answer := func(server, client net.PacketConn) {
		t.Helper()
		_, from, err := server.ReadFrom(make([]byte, 1))
		if err == nil {
			_, err = server.WriteTo([]byte("!"), from)
		}
		if err == nil {
			_, _, err = client.ReadFrom(make([]byte, 1))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	early := ask()
	leaveThePort(leaving.LocalAddr().(*net.UDPAddr).Port)
	successor := keep(reuseport.ListenPacket("udp", leaving.LocalAddr().String()))
	answer(leaving, early)
	for range 64 {
		answer(successor, ask())
	}
}
