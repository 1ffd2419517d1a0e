package roster_test

import (
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func withMesh(description string) *roster.State {
	state, _ := rostertest.Servers(description)
	for id := range state.Members {
		state.Edit(id, func(m *roster.Member) { m.Mesh = true })
	}
	return state
}

func TestEachMemberKeepsItsBackendUntilItHasTheNewOne(t *testing.T) {
	state := withMesh("a b c")
	state.Edit("c", func(m *roster.Member) { m.NoPods = true })
	want := func(formers ...string) {
		t.Helper()
		testkit.Equal(t, []string{state.Members["a"].FormerBackend, state.Members["b"].FormerBackend, state.Members["c"].FormerBackend}, formers)
	}
	for range 2 {
		testkit.OK(t, state.MoveBackend(roster.Mesh))
		want("vxlan", "vxlan", "")
	}
	state.Moved("a", roster.Mesh)
	state.Moved("b", roster.HostGW)
	want("", "vxlan", "")
	testkit.OK(t, state.MoveBackend(roster.VXLAN))
	want("mesh", "", "")
	testkit.Code(t, state.MoveBackend(roster.WireGuard), finding.SettingConflict)
	testkit.OK(t, state.MoveBackend(roster.HostGW))
	want("mesh", "vxlan", "")
}

func TestAMoveThatWouldStrandAMemberIsRefused(t *testing.T) {
	for _, c := range []struct {
		from, to string
		edit     func(*roster.Member)
		want     finding.Code
	}{
		{roster.VXLAN, roster.Mesh, func(m *roster.Member) { m.Mesh = false }, finding.VersionSkew},
		{roster.HostGW, roster.Mesh, func(m *roster.Member) { m.Kubeadm = true }, finding.SettingConflict},
		{roster.Mesh, roster.VXLAN, func(m *roster.Member) { m.Addresses = rostertest.Addresses("10.42.1.1") }, finding.AddressFamilyMissing},
		{roster.Mesh, roster.NoBackend, func(*roster.Member) {}, finding.SettingConflict},
	} {
		state := withMesh("a b")
		state.EditCluster(func(cluster *roster.Cluster) {
			cluster.Settings = rostertest.Settings("10.42.0.0/16")
			cluster.Settings.FlannelBackend = c.from
		})
		state.Edit("b", c.edit)
		testkit.Code(t, state.MoveBackend(c.to), c.want)
	}
}

func TestWhatAMachineMayLackUnderTheMesh(t *testing.T) {
	settings := rostertest.Settings("10.42.0.0/16", "fd42::/56")
	settings.FlannelBackend = roster.Mesh
	only6, pods := rostertest.Addresses("2001:db8::5"), settings.Block(3)
	testkit.Equal(t, testkit.Must(settings.Place(roster.Agent, pods, only6, nil)), rostertest.Addresses("10.42.3.1", "2001:db8::5"))
	testkit.Code(t, testkit.Err(settings.Place(roster.Server, pods, only6, nil)), finding.AddressFamilyMissing)
	testkit.Code(t, testkit.Err(settings.Place(roster.Agent, pods, rostertest.Addresses("10.42.9.9"), nil)), finding.CIDROverlap)

	key := pki.NewKey().PublicDER()
	state := rostertest.Founded(key, settings)
	state.Members["other"] = &roster.Member{Phase: roster.Active, Peer: roster.Peer{ID: "other", Machine: roster.Machine{WireGuardKey: "taken"}}}
	machine := rostertest.Agent("a").Machine
	testkit.Code(t, testkit.Err(state.Attach(key, machine, time.Now(), roster.Nobody{})), finding.VersionSkew)
	machine.Mesh, machine.WireGuardKey = true, "taken"
	testkit.Equal(t, testkit.Must(state.Attach(key, machine, time.Now(), roster.Nobody{})).WireGuardKey, "")

	settings.FlannelBackend = roster.VXLAN
	testkit.Code(t, testkit.Err(settings.Place(roster.Agent, pods, only6, nil)), finding.AddressFamilyMissing)
}
