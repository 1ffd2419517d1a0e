// Package plantest makes a member of a cluster, with its files in a temporary folder.
package plantest

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/config"
	"muster/internal/join"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

// Member is what the parts of one node share.
type Member struct {
	Node   *plan.Node
	Record *state.Record
	Keeper *join.Keeper
	Roster *roster.Store
	// Keyring is the cluster's. It is also in the PKI folder.
	Keyring  pki.Keyring
	Presence rostertest.Presence
}

// First is the first of the servers that rostertest.Servers makes of the description.
func First(t testing.TB, description string) Member {
	members, presence := rostertest.Servers(description)
	members.Cluster = &roster.Cluster{Format: roster.Format, ID: rostertest.ClusterID, Generation: roster.Generation{ID: "first"}, Settings: rostertest.Settings("10.42.0.0/16")}
	for i, server := range members.Servers() {
		server.Machine, server.PodCIDRs = rostertest.Agent(server.Name).Machine, members.Cluster.Settings.Block(i)
		server.Port = 6443
	}
	name, _, _ := strings.Cut(strings.Fields(description)[0], ":")
	root, key, self := t.TempDir(), pki.NewKey(), members.Members[name]
	self.Key = key.PublicDER()
	m := Member{Keyring: pki.NewKeyring(rostertest.ClusterID, time.Now()), Presence: presence, Keeper: &join.Keeper{Client: join.Client{Key: key}}}
	m.Node = &plan.Node{
		Config: testkit.Must(config.Parse("data-dir", filepath.Join(root, "data"))), Key: key, Self: self.Peer, Settings: members.Cluster.Settings, Started: time.Now(),
		Paths: state.Paths{Data: filepath.Join(root, "data"), Run: filepath.Join(root, "run"), Homes: filepath.Join(root, "homes.json")},
		Door:  netip.MustParseAddrPort("0.0.0.0:6443"),
	}
	m.Node.Config.WriteKubeconfig = filepath.Join(root, "kubeconfig")
	m.Record = state.NewRecord(m.Node.Paths, state.Membership{
		Cluster: *members.Cluster, Self: self.Peer, Authorities: pki.BundlesOf(m.Keyring.Signers[pki.FirstID]), Servers: members.Peers(), Confirmed: true,
	})
	testkit.OK(t, errors.Join(m.Record.Change(func(*state.Membership) {}), m.Node.Paths.SaveKeyring(m.Keyring)))
	m.Roster, _ = rostertest.Stored(members)
	m.Keeper.View.Set(join.View{Cluster: *members.Cluster, Peers: members.Peers()})
	return m
}

// Remember changes the membership.
func (m Member) Remember(t testing.TB, change func(*state.Membership)) {
	t.Helper()
	testkit.OK(t, m.Record.Change(change))
}

// Change commits a change to the roster.
func (m Member) Change(t testing.TB, change func(*roster.State)) {
	t.Helper()
	testkit.OK(t, m.Roster.Change(t.Context(), func(members *roster.State) error {
		change(members)
		return nil
	}))
}

// BreakDisk makes every later write of the membership fail.
func (m Member) BreakDisk(t testing.TB) {
	testkit.OK(t, errors.Join(os.Remove(m.Node.Paths.Membership()), os.Mkdir(m.Node.Paths.Membership(), 0o700)))
}
