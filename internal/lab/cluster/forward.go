package cluster

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/netip"
	"time"

	"muster/internal/lab"
	"muster/internal/state"
)

const (
	apiPort = 6443
	// maxConnections is how many the forwarder carries at once. More wait their turn.
	maxConnections = 512
)

// Kubeconfig is the path of the file that reaches the lab's cluster from the real machine.
func Kubeconfig(l *lab.Lab) string { return l.InDir("kubeconfig") }

// publish starts the forwarder on a free loopback port, and writes the kubeconfig for it.
func publish(ctx context.Context, server *lab.Host, forwarder []string) error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:0")))
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	if err := server.Lab().StartHelper("forwarder", forwarder, socket); err != nil {
		return err
	}
	config, err := server.Output(ctx, "muster", "kubeconfig", "--server", "https://"+listener.Addr().String())
	if err != nil {
		return err
	}
	return state.WriteFile(Kubeconfig(server.Lab()), []byte(config))
}

// Forward carries each connection, unopened, to the first of the lab's servers
// that answers. It returns when the listener fails or ctx ends.
func Forward(ctx context.Context, l *lab.Lab, listener net.Listener) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	slots := make(chan struct{}, maxConnections)
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		slots <- struct{}{}
		go func() {
			defer func() { _ = client.Close(); <-slots }()
			server, err := dialServer(ctx, l)
			if err != nil {
				log.Print(err)
				return
			}
			defer func() { _ = server.Close() }()
			go pour(server, client)
			pour(client, server)
		}()
	}
}

func pour(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	if tcp, ok := to.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
}

func dialServer(ctx context.Context, l *lab.Lab) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	servers, err := liveServers(l)
	problems := errors.Join(errors.New("no server of the lab answers"), err)
	for _, server := range servers {
		host, err := l.Host(server.Name)
		if err != nil {
			return nil, err
		}
		conn, err := host.Dial(ctx, "tcp", netip.AddrPortFrom(server.Addresses[0], apiPort).String())
		if err == nil {
			return conn, nil
		}
		problems = errors.Join(problems, err)
	}
	return nil, problems
}
