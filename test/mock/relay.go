package mock

import (
	"context"
	"net"
	"sync"

	"muster/internal/lab"
)

// Interrupt is Forward, but lets only so many flights of the first connection
// through, a flight being all that one end sends before the other answers. It
// then holds that connection open and silent until the client goes away. The
// channel says whether it held anything back, or the conversation ended first.
func Interrupt(ctx context.Context, host *lab.Host, to string, flights int) (func(net.Conn), <-chan bool) {
	held := make(chan bool, 1)
	var first sync.Once
	return func(client net.Conn) {
		serve := Forward(ctx, host, to)
		first.Do(func() {
			serve = func(client net.Conn) {
				if server, err := host.Dial(ctx, "tcp", to); err == nil {
					(&gate{left: flights, held: held}).relay(client, server)
				}
			}
		})
		serve(client)
	}, held
}

type gate struct {
	held chan<- bool

	mu      sync.Mutex
	left    int
	speaker net.Conn
	told    sync.Once
}

func (g *gate) relay(client, server net.Conn) {
	defer func() { _ = server.Close() }()
	go g.copy(client, server)
	g.copy(server, client)
	g.told.Do(func() { g.held <- false })
}

func (g *gate) copy(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if g.passes(from) {
			_, _ = to.Write(buffer[:n])
		} else {
			g.told.Do(func() { g.held <- true })
		}
	}
}

func (g *gate) passes(speaker net.Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if speaker != g.speaker {
		g.speaker = speaker
		g.left--
	}
	return g.left >= 0
}
