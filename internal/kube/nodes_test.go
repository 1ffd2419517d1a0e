package kube

import (
	"fmt"
	"testing"

	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestNodeIsMadeWhole(t *testing.T) {
	member := newMember("pi-4", 1)
	member.Labels, member.Taints = map[string]string{"rack": "42", "kubernetes.io/hostname": "another"}, []string{"gpu=yes:NoSchedule"}
	testkit.HasJSON(t, testkit.JSON(nodeFor(member)), `{
		"apiVersion": "v1", "kind": "Node",
		"metadata": {
			"name": "pi-4", "annotations": {"muster/member-id": "`+member.ID+`"},
			"labels": {"rack": "42", "kubernetes.io/hostname": "pi-4", "kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64"}
		},
		"spec": {
			"podCIDR": "10.42.1.0/24", "podCIDRs": ["10.42.1.0/24", "fd42:0:0:1::/64"],
			"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]
		}
	}`)
	testkit.Equal(t, member.Labels["kubernetes.io/hostname"], "another")
}

func TestOnlyAServersNodeHasItsRoles(t *testing.T) {
	member := newMember("pi-4", 1)
	testkit.Omits(t, testkit.JSON(nodeFor(member)), roster.RoleLabelPrefix)
	member.Role = roster.Server
	testkit.Contains(t, testkit.JSON(nodeFor(member)), roster.RoleLabelPrefix+"control-plane", roster.RoleLabelPrefix+"etcd")
}

func TestWhoGetsANode(t *testing.T) {
	for _, c := range []struct {
		phase        roster.Phase
		role         roster.Role
		noPods, want bool
	}{
		{roster.Active, roster.Agent, false, true}, {roster.Active, roster.Server, false, true}, {roster.Active, roster.Server, true, false},
		{roster.Reserved, roster.Agent, false, false}, {roster.Removed, roster.Agent, false, false},
	} {
		member := newMember("pi-4", 1)
		member.Phase, member.Role, member.NoPods = c.phase, c.role, c.noPods
		testkit.Equal(t, wantsNode(member), c.want)
	}
}

func TestNodeShowsItsExternalAddress(t *testing.T) {
	member := newMember("pi-4", 1)
	member.Addresses, member.External = rostertest.Addresses("192.0.2.10"), rostertest.Addresses("203.0.113.10")
	testkit.HasJSON(t, testkit.JSON(nodeFor(member)), `{"status": {"addresses": [
		{"type": "InternalIP", "address": "192.0.2.10"}, {"type": "ExternalIP", "address": "203.0.113.10"}, {"type": "Hostname", "address": "pi-4"}
	]}}`)
}

func TestServersBeginWithDifferentMembersAndEachPassesOverAll(t *testing.T) {
	members, _ := rostertest.Servers("a b c")
	for i := range 300 {
		members.Members[fmt.Sprint(i)] = &roster.Member{Peer: roster.Peer{ID: fmt.Sprint(i), Role: roster.Agent}, Phase: roster.Active}
	}
	const beginning = 50
	begun := map[string]bool{}
	for _, server := range members.Servers() {
		passed := map[string]bool{}
		for i, member := range ownShareFirst(members, server.ID) {
			if passed[member.ID] = true; i < beginning {
				begun[member.ID] = true
			}
		}
		testkit.Equal(t, len(passed), len(members.Members))
	}
	testkit.Equal(t, len(begun), 3*beginning)
}
