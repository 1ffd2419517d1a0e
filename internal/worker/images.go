package worker

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"muster/contract"
	"muster/internal/containers"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

const (
	// ShelfPort is where neighbours ask for layers, on the pods' gateway.
	ShelfPort = 6445
	// mostNeighbours are asked about one pull, and mostCallers may be connected at a time.
	mostNeighbours, mostCallers = 32, 128
	handshakeTime               = 5 * time.Second
)

// Images leads this node to the images that others share, and its neighbours to its own.
type Images struct {
	Env   *loop.Env
	Node  *plan.Node
	View  latest.View[join.View]
	Links latest.View[[]join.Link]
	// Servers has the preferred one first.
	Servers func() []wire.Caller
	Ways    func(context.Context) []podnet.Way
	// Interfaces is host.Interfaces.
	Interfaces func() ([]host.Interface, error)
	Shelf      *containers.Shelf
}

func sharesImages(node *plan.Node) bool {
	return node.Settings.Runs(roster.ImageSharing) && node.Local.RuntimeEndpoint == ""
}

// Listen opens the sockets. serve returns when ctx ends.
func (i *Images) Listen(ctx context.Context) (serve func(context.Context), _ error) {
	if !sharesImages(i.Node) {
		return func(context.Context) {}, nil
	}
	serveOwn, err := i.Shelf.Listen(ctx, i.sources, i.ask)
	if err != nil {
		return nil, err
	}
	security, err := link.NeighbourTLS(i.Node.Key, func(id string) bool {
		_, isMember := i.View.Get().Peer(id)
		return isMember
	})
	return func(ctx context.Context) {
		var serving sync.WaitGroup
		defer serving.Wait()
		serving.Go(serveOwn)
		listener, err := link.ListenEarly(ctx, i.shelfOf(i.Node.Self))
		if err != nil {
			i.Env.Log.Warn("this node gives no layers to its neighbours: " + err.Error())
			return
		}
		wire.Accept(ctx, netutil.LimitListener(listener, mostCallers), func(ctx context.Context, raw net.Conn) {
			conn := tls.Server(raw, security)
			_ = conn.SetDeadline(time.Now().Add(handshakeTime))
			if conn.Handshake() == nil {
				_ = conn.SetDeadline(time.Time{})
				wire.Router{protocol.Shelf: i.Shelf.Answer}.Answer(ctx, conn)
			}
		})
	}, err
}

func (i *Images) shelfOf(peer roster.Peer) netip.AddrPort {
	return netip.AddrPortFrom(i.Node.Backend().HostAddresses(podnet.PeerOf(peer, i.Node.Settings))[0], ShelfPort)
}

func (i *Images) sources(ctx context.Context, withNeighbours bool) (sources contract.ImageSources) {
	view := i.View.Get()
	for _, server := range view.Servers("") {
		if !server.NoPods {
			sources.Servers = append(sources.Servers, server.ID)
		}
	}
	if !withNeighbours {
		return sources
	}
	interfaces, _ := i.Interfaces()
	sources.Neighbours = neighbours(i.Node.Self.ID, view.Peers, interfaces, i.Ways(ctx))
	if len(sources.Neighbours) > 0 {
		sources.Neighbours = i.online(ctx, sources.Neighbours)
	}
	sources.Neighbours = sources.Neighbours[:min(len(sources.Neighbours), mostNeighbours)]
	return sources
}

// online leaves out those that a server knows to be off. To the node itself they look like one that is slow to answer, which a pull waits for.
func (i *Images) online(ctx context.Context, ids []string) []string {
	ctx, cancel := context.WithTimeout(ctx, 2*protocol.PeerTimeout)
	defer cancel()
	attached, err := protocol.Online.AskFirst(ctx, i.Servers(), wire.None{})
	return slices.DeleteFunc(ids, func(id string) bool { return err == nil && !slices.Contains(attached.IDs, id) })
}

// neighbours are the peers on one of this machine's networks. Another site may use the same private range, which shows in the way to it.
func neighbours(self string, peers []roster.Peer, interfaces []host.Interface, ways []podnet.Way) (ids []string) {
	isNear := func(addr netip.Addr) bool {
		_, name := host.LAN(interfaces, addr)
		return name != ""
	}
	for _, peer := range peers {
		way := podnet.WayTo(ways, peer.Name)
		isFar := way != nil && (way.Direct && !isNear(way.Address.Addr()) || way.Fix != "")
		if peer.ID != self && !peer.NoPods && !peer.Kubeadm && !isFar && slices.ContainsFunc(peer.Addresses, isNear) {
			ids = append(ids, peer.ID)
		}
	}
	// All of a site then ask the same ones.
	slices.Sort(ids)
	return ids
}

// ask uses a server's session, and the pods' network for anyone else.
func (i *Images) ask(ctx context.Context, id, path string, length *int64) (wire.Conn, error) {
	peer, isMember := i.View.Get().Peer(id)
	for _, current := range i.Links.Get() {
		if current.ServerID == id {
			return current.Session.Stream(ctx, protocol.Shelf, path, length)
		}
	}
	if !isMember || peer.Role == roster.Server || len(peer.PodCIDRs) == 0 {
		return wire.Conn{}, protocol.ErrNoLink
	}
	security, err := link.NeighbourTLS(i.Node.Key, func(found string) bool { return found == id })
	if err != nil {
		return wire.Conn{}, err
	}
	conn, err := (&tls.Dialer{Config: security}).DialContext(ctx, "tcp", i.shelfOf(peer).String())
	if err != nil {
		return wire.Conn{}, err
	}
	return link.Request(ctx, wire.Conn{Conn: conn, Limit: wire.RequestLimit}, protocol.Shelf, path, length)
}
