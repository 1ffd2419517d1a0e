package mesh

import (
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/tun"
)

const (
	// mostInside is how many packets may be inside wireguard-go, in each direction. It gives each 64 KiB, and would by itself queue gigabytes.
	mostInside = 1024
	// stalled is how long with no packet coming out shows that those inside have been dropped.
	stalled = 10 * time.Millisecond
)

// gate holds a reader back while too many packets are inside, so that the kernel's own queue drops the rest.
type gate struct {
	inside atomic.Int64
	left   chan struct{}
}

func newGate() *gate { return &gate{left: make(chan struct{}, 1)} }

// reader returns what one reader calls before each read. wireguard-go swaps the buffer of a packet that it has queued, so garbage does not count.
func (g *gate) reader() func(buffers [][]byte) {
	var last []*byte
	return func(buffers [][]byte) {
		queued := 0
		for i, buffer := range buffers {
			if i == len(last) {
				last = append(last, &buffer[0])
			} else if last[i] != &buffer[0] {
				last[i] = &buffer[0]
				queued++
			}
		}
		for g.inside.Add(int64(queued)); g.inside.Load() > mostInside; {
			select {
			case <-g.left:
			case <-time.After(stalled):
				g.inside.Store(0)
			}
		}
	}
}

func (g *gate) leave(packets int) {
	if g.inside.Add(-int64(packets)) < -mostInside/8 {
		g.inside.Store(0)
	}
	select {
	case g.left <- struct{}{}:
	default:
	}
}

// gatedTunnel is where outgoing packets enter, and incoming ones leave.
type gatedTunnel struct {
	tun.Device
	await    func([][]byte)
	incoming *gate
}

func (t gatedTunnel) Read(buffers [][]byte, sizes []int, offset int) (int, error) {
	t.await(buffers)
	return t.Device.Read(buffers, sizes, offset)
}

func (t gatedTunnel) Write(buffers [][]byte, offset int) (int, error) {
	defer t.incoming.leave(len(buffers))
	return t.Device.Write(buffers, offset)
}
