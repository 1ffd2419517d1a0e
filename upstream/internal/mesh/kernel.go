package mesh

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"muster/contract"
)

// plainKeepalive holds a router's mapping open to a peer that sends no probes.
const plainKeepalive = 25 * time.Second

// kernel is the kernel's WireGuard. A peer with a direct path has that as its endpoint. Any other has
// an address of its own on the loopback, so that its packets come to this process.
type kernel struct {
	mesh   *mesh
	device contract.MeshDevice
	client *wgctrl.Client
	local  *ipv4.PacketConn
	port   uint16

	// byStandIn and standIns map between peers and their addresses on the loopback.
	byStandIn, standIns sync.Map
	lastStandIn         netip.Addr
	transmitted         map[*peer]int64
}

var standInRange = netip.MustParsePrefix("127.64.0.0/10")

func startKernel(m *mesh, plan contract.MeshPlan) (engine, error) {
	client, err := wgctrl.New()
	if err != nil {
		return nil, err
	}
	onLoopback := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		_ = raw.Control(func(fd uintptr) {
			const room = 4 << 20
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room)
			err = unix.BindToDevice(int(fd), "lo")
		})
		return err
	}}
	socket, err := onLoopback.ListenPacket(context.Background(), "udp4", ":0")
	if err != nil {
		return nil, err
	}
	k := &kernel{
		mesh: m, device: plan.Device, client: client, local: ipv4.NewPacketConn(socket), port: socket.LocalAddr().(*net.UDPAddr).AddrPort().Port(),
		lastStandIn: standInRange.Addr(), transmitted: map[*peer]int64{},
	}
	if err := k.local.SetControlMessage(ipv4.FlagDst, true); err != nil {
		return nil, err
	}
	go k.carryOutgoing()
	// What an earlier process left may hold sessions and timestamps of which this one knows nothing.
	if err := client.ConfigureDevice(k.device.Name, wgtypes.Config{PrivateKey: new(wgtypes.Key(m.key.Bytes())), ListenPort: new(int(k.device.Port)), ReplacePeers: true}); err != nil {
		return nil, fmt.Errorf("set %s up on UDP port %d: %w", k.device.Name, k.device.Port, err)
	}
	return k, nil
}

func (k *kernel) configure(gone, added []*peer, greet bool) error {
	var changes []wgtypes.PeerConfig
	for _, p := range gone {
		if standIn, had := k.standIns.LoadAndDelete(p); had {
			k.byStandIn.Delete(standIn)
		}
		delete(k.transmitted, p)
		changes = append(changes, wgtypes.PeerConfig{PublicKey: wgtypes.Key(p.key), Remove: true})
	}
	// In a long list, the library gives a peer's endpoint only with its first mention.
	if err := k.change(changes); err != nil {
		return err
	}
	changes = nil
	for _, p := range added {
		if k.lastStandIn = k.lastStandIn.Next(); !standInRange.Contains(k.lastStandIn.Next()) {
			k.lastStandIn = standInRange.Addr().Next()
		}
		k.standIns.Store(p, k.lastStandIn)
		k.byStandIn.Store(k.lastStandIn, p)
		change := wgtypes.PeerConfig{PublicKey: wgtypes.Key(p.key), Endpoint: net.UDPAddrFromAddrPort(k.endpointOf(p))}
		for _, podCIDR := range p.podCIDRs {
			change.AllowedIPs = append(change.AllowedIPs, net.IPNet{IP: podCIDR.Addr().AsSlice(), Mask: net.CIDRMask(podCIDR.Bits(), podCIDR.Addr().BitLen())})
		}
		// Turning keepalives on sends one at once.
		if p.plain.IsValid() || greet {
			change.PersistentKeepaliveInterval = new(plainKeepalive)
		}
		if changes = append(changes, change); greet {
			changes = append(changes, wgtypes.PeerConfig{PublicKey: change.PublicKey, PersistentKeepaliveInterval: new(time.Duration(0))})
		}
	}
	return k.change(changes)
}

func (k *kernel) change(changes []wgtypes.PeerConfig) error {
	if len(changes) == 0 {
		return nil
	}
	return k.client.ConfigureDevice(k.device.Name, wgtypes.Config{Peers: changes})
}

func (k *kernel) endpointOf(p *peer) netip.AddrPort {
	if at := p.course.Load(); at.sure && at.direct() {
		return at.address
	}
	standIn, _ := k.standIns.Load(p)
	return netip.AddrPortFrom(standIn.(netip.Addr), k.port)
}

// follow also undoes the kernel's own choice, which is wherever the peer's last packet came from.
func (k *kernel) follow(peers []*peer) error {
	if len(peers) == 0 {
		return nil
	}
	state, err := k.client.Device(k.device.Name)
	if err != nil {
		return err
	}
	wanted := map[wgtypes.Key]*peer{}
	for _, p := range peers {
		if _, current := k.standIns.Load(p); current && !p.plain.IsValid() {
			wanted[wgtypes.Key(p.key)] = p
		}
	}
	var changes []wgtypes.PeerConfig
	for _, now := range state.Peers {
		p := wanted[now.PublicKey]
		if p == nil {
			continue
		}
		p.sent.Add(max(now.TransmitBytes-k.transmitted[p], 0))
		k.transmitted[p] = now.TransmitBytes
		at, endpoint := now.Endpoint.AddrPort(), k.endpointOf(p)
		if netip.AddrPortFrom(at.Addr().Unmap(), at.Port()) != endpoint {
			changes = append(changes, wgtypes.PeerConfig{PublicKey: now.PublicKey, UpdateOnly: true, Endpoint: net.UDPAddrFromAddrPort(endpoint)})
		}
	}
	return k.change(changes)
}

func (k *kernel) sendDirect(to netip.AddrPort, packets [][]byte) {
	for _, packet := range packets {
		k.mesh.raw.send(to, packet, 0)
	}
}

func (k *kernel) carryOutgoing() {
	const batch = 32
	messages := make([]ipv4.Message, batch)
	for i := range messages {
		messages[i].Buffers, messages[i].OOB = [][]byte{make([]byte, largestPacket)}, ipv4.NewControlMessage(ipv4.FlagDst)
	}
	for {
		n, err := k.local.ReadBatch(messages, 0)
		if err != nil {
			k.mesh.fail(err)
			return
		}
		var to *peer
		var packets [][]byte
		for _, message := range messages[:n] {
			p := k.receiverOf(message)
			if p != to && len(packets) > 0 {
				k.mesh.forward(to, packets)
				packets = nil
			}
			if to = p; p != nil {
				packets = append(packets, message.Buffers[0][:message.N])
			}
		}
		if len(packets) > 0 {
			k.mesh.forward(to, packets)
		}
	}
}

// receiverOf is nil for what another program on this machine has sent.
func (k *kernel) receiverOf(message ipv4.Message) *peer {
	var control ipv4.ControlMessage
	if control.Parse(message.OOB[:message.NN]) != nil || message.N == 0 || message.Addr.(*net.UDPAddr).Port != int(k.device.Port) {
		return nil
	}
	standIn, _ := netip.AddrFromSlice(control.Dst.To4())
	found, _ := k.byStandIn.Load(standIn)
	p, _ := found.(*peer)
	return p
}

func (k *kernel) deliver(frame contract.Frame) {
	defer frame.Release()
	standIn, known := k.standIns.Load(k.mesh.peer(frame.Member()))
	if !known {
		return
	}
	from, to := &ipv4.ControlMessage{Src: standIn.(netip.Addr).AsSlice()}, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(k.device.Port)}
	for packet := range frame.Packets() {
		_, _ = k.local.WriteTo(packet, from, to)
	}
}
