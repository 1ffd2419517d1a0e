package podnet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"muster/contract"
	hostinfo "muster/internal/host"
	"muster/internal/payload"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// MeshComponent is the name of the mesh's process.
const MeshComponent = "mesh"

func meshSocket(paths state.Paths) string { return paths.InRun("mesh.sock") }

// MeshProcess outlives the supervisor, as pods do, since on a kernel without WireGuard their packets pass through it. Call Apply first.
func (n Network) MeshProcess() supervise.Process {
	answers := func(ctx context.Context) error {
		_, err := askMesh(ctx, n.Paths, contract.MeshRequest{})
		return err
	}
	return supervise.Process{
		Name: MeshComponent, Path: n.Programs.Path(payload.Mesh), Args: []string{meshPlanFile(n.Paths), meshSocket(n.Paths)}, Lasting: meshSocket(n.Paths),
		// Huge pages would make all of its buffers resident, of which it touches only the start.
		Env: []string{"GODEBUG=disablethp=1"},
		Prepare: func(context.Context) error {
			var plan contract.MeshPlan
			text, _ := os.ReadFile(meshPlanFile(n.Paths))
			if json.Unmarshal(text, &plan) != nil || plan.Device.Kernel || supervise.IsListening(meshSocket(n.Paths)) {
				return nil
			}
			return hostinfo.CheckUDPPort(plan.Device.Port).OrNil()
		},
		Ready: answers, Works: answers,
	}
}

// EndMesh ends that process.
func EndMesh(paths state.Paths) { supervise.EndLasting(meshSocket(paths)) }

func callMesh(ctx context.Context, paths state.Paths, request contract.MeshRequest) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", meshSocket(paths))
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func askMesh(ctx context.Context, paths state.Paths, request contract.MeshRequest) (reply contract.MeshPaths, err error) {
	conn, err := callMesh(ctx, paths, request)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	const patience = 2 * time.Second
	_ = conn.SetDeadline(time.Now().Add(patience))
	return reply, json.NewDecoder(conn).Decode(&reply)
}

// PlugRelay hands the process a server's relay.
func (w Ways) PlugRelay(ctx context.Context, relay contract.MeshRelay) (net.Conn, error) {
	return callMesh(ctx, w.Paths, contract.MeshRequest{Relay: &relay})
}

// Way is how this node's pods last reached another node's over the mesh. Its JSON form is a public interface.
type Way struct {
	To     string `json:"to"`
	Direct bool   `json:"direct"`
	// Address is where a direct way leads, and Relay names the server that any other goes by.
	Address   netip.AddrPort `json:"address,omitzero"`
	Relay     string         `json:"relay,omitempty"`
	RoundTrip time.Duration  `json:"roundTrip"`
	// Fix is what would make it direct. It is empty while a direct way is still being looked for.
	Fix string `json:"fix,omitempty"`
}

// Kind says whether it is direct.
func (w Way) Kind() string {
	if w.Direct {
		return "direct"
	}
	return "relayed by " + w.Relay
}

func (w Way) String() string { return w.Kind() + ", " + Milliseconds(w.RoundTrip) }

// Milliseconds writes a round trip.
func Milliseconds(d time.Duration) string {
	return fmt.Sprintf("%.1f ms", float64(d)/float64(time.Millisecond))
}

// Ways asks the mesh's process.
type Ways struct {
	Paths state.Paths
	Self  string
	// Cluster returns the settings and the members as they are now.
	Cluster func() (roster.Settings, []roster.Peer)
}

// Retry has the process look anew for the best way to the member with the ID.
func (w Ways) Retry(ctx context.Context, id string) {
	_, _ = askMesh(ctx, w.Paths, contract.MeshRequest{Retry: contract.IDOf(id)})
}

// List has the relayed ones first. It is empty on a node that runs no mesh.
func (w Ways) List(ctx context.Context) []Way {
	found, _ := askMesh(ctx, w.Paths, contract.MeshRequest{})
	settings, peers := w.Cluster()
	return describeWays(found.Paths, w.Self, settings, peers)
}

func describeWays(paths []contract.MeshPath, self string, settings roster.Settings, peers []roster.Peer) (ways []Way) {
	if len(paths) == 0 {
		return nil
	}
	names := map[contract.MemberID]string{}
	for _, peer := range peers {
		names[contract.IDOf(peer.ID)] = peer.Name
	}
	port := cmp.Or(Backend(settings.Backend()).meshPort(settings.ClusterCIDRs[0].Addr()), MeshPort)
	for _, path := range paths {
		way := Way{To: names[path.Peer], Direct: path.Address.IsValid(), Address: path.Address, Relay: names[path.Relay], RoundTrip: path.RoundTrip}
		pair := min(self, way.To) + " and " + max(self, way.To)
		switch path.Obstacle {
		case contract.Blocked:
			way.Fix = fmt.Sprintf("let UDP %d pass between %s; if both are behind routers, forward that port on one of them", port, pair)
		case contract.SmallMTU:
			way.Fix = fmt.Sprintf("let ICMP \"too big\" messages pass between %s, or lower the MTU of both machines' interfaces to that of the path", pair)
		case contract.NoCommonFamily:
			way.Fix = fmt.Sprintf("give %s addresses in the same IP family", pair)
		}
		if way.To != "" {
			ways = append(ways, way)
		}
	}
	slices.SortFunc(ways, func(a, b Way) int { return cmp.Or(cmp.Compare(b.Relay, a.Relay), cmp.Compare(a.To, b.To)) })
	return ways
}

// WayTo is nil if the list has none to the node of that name.
func WayTo(ways []Way, name string) *Way {
	if i := slices.IndexFunc(ways, func(way Way) bool { return way.To == name }); i >= 0 {
		return &ways[i]
	}
	return nil
}
