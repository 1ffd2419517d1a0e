package mesh

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"muster/contract"
)

// lock keeps a second process out, which a supervisor may start before the first one listens.
func lock(socket string) (unlock func(), err error) {
	file, err := os.OpenFile(socket+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("another is running: %w", err)
	}
	return func() { _ = file.Close() }, nil
}

func (m *mesh) listen(socket string) error {
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				m.fail(err)
				return
			}
			go m.serve(conn)
		}
	}()
	return nil
}

func (m *mesh) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	input := bufio.NewReader(conn)
	line, err := input.ReadSlice('\n')
	var request contract.MeshRequest
	if err != nil || json.Unmarshal(line, &request) != nil {
		return
	}
	if request.Relay != nil {
		m.carry(*request.Relay, conn, input)
		return
	}
	var paths contract.MeshPaths
	m.inTurn(func(now time.Time) {
		if p := m.peer(request.Retry); p != nil {
			m.finder.retry(p, now)
		}
		paths = m.finder.paths()
	})
	_ = json.NewEncoder(conn).Encode(paths)
}
