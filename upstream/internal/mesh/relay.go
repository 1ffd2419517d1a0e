package mesh

import (
	"bufio"
	"net"
	"sync/atomic"
	"time"

	"muster/contract"
)

const (
	// mostQueued bounds the bytes that wait for one relay. Past it packets are dropped, which is how their senders learn to slow down.
	mostQueued       = 2 << 20
	mostQueuedFrames = 2048
)

// relayLine is a connection to a server's relay, by way of the supervisor.
type relayLine struct {
	contract.MeshRelay
	conn   net.Conn
	queue  chan contract.Frame
	queued atomic.Int64
}

// send never waits. Probes are let in past the limit of bytes, so that a busy line does not pass for a dead one.
func (l *relayLine) send(to contract.MemberID, packets [][]byte) {
	for len(packets) > 0 && (l.queued.Load() < mostQueued || isProbe(packets[0])) {
		var frame contract.Frame
		frame, packets = contract.Pack(to, packets)
		select {
		case l.queue <- frame:
			l.queued.Add(int64(cap(frame)))
		default:
			frame.Release()
		}
	}
}

func (l *relayLine) write(ended <-chan struct{}) {
	defer func() { _ = l.conn.Close() }()
	for quiet := time.NewTimer(l.Pulse); ; quiet.Reset(l.Pulse) {
		var frame contract.Frame
		select {
		case <-ended:
			return
		case <-quiet.C:
			frame, _ = contract.Pack(contract.MemberID{}, nil)
		case frame = <-l.queue:
			l.queued.Add(-int64(cap(frame)))
		}
		_, err := l.conn.Write(frame)
		if frame.Release(); err != nil {
			return
		}
	}
}

// carry returns when the line has ended. input holds what has been read from it already.
func (m *mesh) carry(described contract.MeshRelay, conn net.Conn, input *bufio.Reader) {
	line, ended := &relayLine{MeshRelay: described, conn: conn, queue: make(chan contract.Frame, mostQueuedFrames)}, make(chan struct{})
	defer close(ended)
	go line.write(ended)
	m.inTurn(func(now time.Time) {
		m.lines.Store(line.Server, line)
		m.finder.addRelay(described, now)
	})
	defer m.inTurn(func(now time.Time) {
		if m.lines.CompareAndDelete(line.Server, line) {
			m.finder.removeRelay(line.Server, now)
		}
	})
	for {
		_ = conn.SetReadDeadline(time.Now().Add(contract.PulsesMissed*line.Pulse + line.Pulse/2))
		frame, err := contract.ReadFrame(input)
		if err != nil {
			return
		}
		// A probe has a frame to itself.
		isTraffic := false
		for packet := range frame.Packets() {
			if isTraffic = !isProbe(packet); !isTraffic && senderOf(packet) == frame.Member() {
				m.receiveProbe(packet, route{relay: line.Server})
			}
			break
		}
		if isTraffic {
			m.engine.deliver(frame)
		} else {
			frame.Release()
		}
	}
}
