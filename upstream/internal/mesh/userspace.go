package mesh

import (
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"muster/contract"
)

// userspace is wireguard-go. It is also that one's conn.Bind: each peer's endpoint is the peer itself, whatever the route.
type userspace struct {
	conn.Bind
	mesh    *mesh
	device  *device.Device
	relayed chan contract.Frame
	closed  chan struct{}

	incoming, outgoing *gate
}

func startUserspace(m *mesh, plan contract.MeshPlan) (engine, error) {
	// Nearly all of the heap is buffers that are never filled, by which the collector would pace itself.
	const gcPercent = 10
	debug.SetGCPercent(gcPercent)
	tunnel, err := tun.CreateTUN(plan.Device.Name, plan.MTU)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", plan.Device.Name, err)
	}
	u := &userspace{Bind: conn.NewStdNetBind(), mesh: m, relayed: make(chan contract.Frame), incoming: newGate(), outgoing: newGate()}
	u.device = device.NewDevice(gatedTunnel{tunnel, u.outgoing.reader(), u.incoming}, u, &device.Logger{Verbosef: device.DiscardLogf, Errorf: log.Printf})
	// The finder chooses the route, and not the last packet to arrive.
	u.device.DisableSomeRoamingForBrokenMobileSemantics()
	go func() {
		<-u.device.Wait()
		m.fail(errors.New("the device is gone"))
	}()
	if err := u.device.IpcSet(fmt.Sprintf("private_key=%x\nlisten_port=%d\n", m.key.Bytes(), plan.Device.Port)); err != nil {
		return nil, err
	}
	return u, u.device.Up()
}

func (u *userspace) configure(gone, added []*peer, greet bool) error {
	var text strings.Builder
	for _, p := range gone {
		fmt.Fprintf(&text, "public_key=%x\nremove=true\n", p.key)
	}
	for _, p := range added {
		fmt.Fprintf(&text, "public_key=%x\nendpoint=%s\n", p.key, p.id)
		for _, podCIDR := range p.podCIDRs {
			fmt.Fprintf(&text, "allowed_ip=%s\n", podCIDR)
		}
		if greet {
			// Turning keepalives on sends one at once.
			fmt.Fprintf(&text, "persistent_keepalive_interval=1\npublic_key=%x\npersistent_keepalive_interval=0\n", p.key)
		}
	}
	return u.device.IpcSet(text.String())
}

func (u *userspace) follow([]*peer) error { return nil }

func (u *userspace) sendDirect(to netip.AddrPort, packets [][]byte) {
	endpoint := &conn.StdNetEndpoint{AddrPort: to}
	// The kernel fragments a single packet for a path with a smaller MTU, and refuses a bundle.
	if err := u.Bind.Send(packets, endpoint); len(packets) > 1 && (errors.Is(err, unix.EMSGSIZE) || errors.Is(err, unix.EINVAL)) {
		for i := range packets {
			_ = u.Bind.Send(packets[i:i+1], endpoint)
		}
	}
}

func (u *userspace) deliver(frame contract.Frame) { u.relayed <- frame }

// Open adds the relays to the sockets, and takes probes out of what those receive.
func (u *userspace) Open(port uint16) ([]conn.ReceiveFunc, uint16, error) {
	sockets, port, err := u.Bind.Open(port)
	if err != nil {
		return nil, 0, err
	}
	u.closed = make(chan struct{})
	receivers := []conn.ReceiveFunc{u.receiveRelayed(u.closed)}
	for _, socket := range sockets {
		await := u.incoming.reader()
		receivers = append(receivers, func(packets [][]byte, sizes []int, sources []conn.Endpoint) (int, error) {
			await(packets)
			n, err := socket(packets, sizes, sources)
			if err != nil && !errors.Is(err, net.ErrClosed) {
				// WireGuard would stop listening for good after a few, which a stranger's oversized bundles could cause.
				return 0, nil
			}
			for i, size := range sizes[:n] {
				if isProbe(packets[i][:size]) {
					u.mesh.receiveProbe(packets[i][:size], route{address: sources[i].(*conn.StdNetEndpoint).AddrPort})
					sizes[i] = 0
				}
			}
			return n, err
		})
	}
	return receivers, port, nil
}

func (u *userspace) receiveRelayed(closed chan struct{}) conn.ReceiveFunc {
	await := u.incoming.reader()
	return func(packets [][]byte, sizes []int, sources []conn.Endpoint) (n int, _ error) {
		await(packets)
		select {
		case <-closed:
			return 0, net.ErrClosed
		case frame := <-u.relayed:
			defer frame.Release()
			var source conn.Endpoint = memberEndpoint(frame.Member())
			for packet := range frame.Packets() {
				if n < len(packets) {
					sizes[n], sources[n] = copy(packets[n], packet), source
					n++
				}
			}
			return n, nil
		}
	}
}

// Close may be called before Open.
func (u *userspace) Close() error {
	if u.closed != nil {
		close(u.closed)
		u.closed = nil
	}
	return u.Bind.Close()
}

// Send gets an endpoint that is not a peer only for a reply under load, which goes back to where a handshake came from.
func (u *userspace) Send(packets [][]byte, to conn.Endpoint) error {
	defer u.outgoing.leave(len(packets))
	if id, isMember := to.(memberEndpoint); !isMember {
		_ = u.Bind.Send(packets, to)
	} else if p := u.mesh.peer(contract.MemberID(id)); p != nil {
		u.mesh.forward(p, packets)
	}
	return nil
}

// ParseEndpoint takes a member's ID.
func (u *userspace) ParseEndpoint(text string) (conn.Endpoint, error) {
	return memberEndpoint(contract.IDOf(text)), nil
}

type memberEndpoint contract.MemberID

func (memberEndpoint) ClearSrc()             {}
func (memberEndpoint) SrcToString() string   { return "" }
func (memberEndpoint) SrcIP() netip.Addr     { return netip.Addr{} }
func (e memberEndpoint) DstToString() string { return hex.EncodeToString(e[:]) }
func (e memberEndpoint) DstToBytes() []byte  { return e[:] }

// DstIP is what WireGuard counts handshakes by, so each member has its own.
func (e memberEndpoint) DstIP() netip.Addr { return netip.AddrFrom16([16]byte(append(e[:], e[:]...))) }
