package overlay

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/wireguard"
	"github.com/vishvananda/netlink"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"muster/contract"
)

const (
	// wireGuardOverhead is what flannel takes off the MTU that it is given, in either family.
	wireGuardOverhead = 80
	// keepaliveSeconds holds a NAT's mapping open. It also has a new device greet its peers at once.
	keepaliveSeconds = 25
)

// wireGuardKind encrypts pods' packets to the key of the node that has their range.
type wireGuardKind struct{}

func (wireGuardKind) fits(e contract.Endpoint) bool {
	key, err := wgtypes.ParseKey(e.Key)
	return err == nil && key.String() == e.Key
}

func (wireGuardKind) settings(d contract.Device) []byte {
	return fmt.Appendf(nil, `{"ListenPort":%d,"ListenPortV6":%[1]d,"MTU":%d,"PersistentKeepaliveInterval":%d}`, d.Port, d.MTU+wireGuardOverhead, keepaliveSeconds)
}

func (wireGuardKind) leaseData(d contract.Device, e contract.Endpoint) []byte {
	return fmt.Appendf(nil, `{"PublicKey":%q,"Port":%d}`, e.Key, d.Port)
}

func (wireGuardKind) register(ctx context.Context, source *leases) (backend.Network, error) {
	// With no file, flannel would make up a key that no peer knows.
	if _, err := os.Stat(source.device.KeyFile); err != nil {
		return nil, err
	}
	if err := os.Setenv("WIREGUARD_KEY_FILE", source.device.KeyFile); err != nil {
		return nil, err
	}
	// Flannel deletes the device when this context ends, and replaces it when it starts.
	return source.register(context.WithoutCancel(ctx), wireguard.New, &net.Interface{})
}

func (wireGuardKind) intact(link netlink.Link, d contract.Device) bool {
	state, err := readWireGuard(d.Name)
	if err != nil || state.PublicKey.String() != d.Self.Key || state.ListenPort != d.Port || link.Attrs().MTU != d.MTU || !isConfigured(link, d) {
		return false
	}
	routes, err := netlink.RouteList(link, familyOf(d))
	// A listing that a new pod has interrupted is no reason to replace the device.
	return err != nil || slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Dst != nil && toPrefix(*r.Dst) == d.Network })
}

// entriesOf leaves out the address, which WireGuard corrects by itself when a peer is behind NAT.
func (wireGuardKind) entriesOf(e contract.Endpoint) []entry {
	return []entry{{key: e.Key}, {key: e.Key, route: e.PodCIDR}}
}

func (wireGuardKind) readEntries(_ netlink.Link, d contract.Device) (entries, error) {
	state, err := readWireGuard(d.Name)
	if err != nil {
		return nil, err
	}
	found := entries{}
	for _, peer := range state.Peers {
		remove := func() error {
			return withWireGuard(func(client *wgctrl.Client) error {
				return client.ConfigureDevice(d.Name, wgtypes.Config{Peers: []wgtypes.PeerConfig{{PublicKey: peer.PublicKey, Remove: true}}})
			})
		}
		found[entry{key: peer.PublicKey.String()}] = remove
		for _, allowed := range peer.AllowedIPs {
			found[entry{key: peer.PublicKey.String(), route: toPrefix(allowed)}] = remove
		}
	}
	return found, nil
}

func readWireGuard(name string) (state *wgtypes.Device, err error) {
	err = withWireGuard(func(client *wgctrl.Client) (err error) {
		state, err = client.Device(name)
		return err
	})
	return state, err
}

func withWireGuard(use func(*wgctrl.Client) error) error {
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	return use(client)
}
