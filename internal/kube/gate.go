package kube

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"muster/contract"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
)

func gateFile(paths state.Paths) string { return paths.InRun("gate", "roster.json") }

// WriteGate tells the API server whose credentials count, and which Nodes must not be deleted.
func WriteGate(paths state.Paths, self string, members *roster.State, presence roster.Presence, now time.Time) error {
	live, removedNodes, undeletable := map[string]bool{}, map[string]bool{}, map[string]string{}
	names := map[string]string{}
	for id, member := range members.Members {
		switch {
		case member.Phase == roster.Removed && member.NodeUID != "":
			removedNodes[member.NodeUID] = true
		case member.Phase == roster.Active:
			live[id], names[id] = true, member.Name
			// Until the member has a Node, one of that name is a predecessor's, which must go.
			if err := members.CheckRemoval(member, presence); err != nil && member.Leaving == "" && member.NodeUID != "" {
				undeletable[member.Name] = err.Error() + "; " + finding.From(err).Fix
			}
		}
	}
	revoked, ending := map[string]bool{}, map[string]string{}
	for id, record := range members.Kubeconfigs {
		if !record.Revoked.IsZero() {
			revoked[id] = true
		}
	}
	// One that was issued after the backup is on no record, and so could never be revoked.
	var known map[string]bool
	if len(members.Cluster.Generation.Ancestors) > 0 {
		known = map[string]bool{}
		for id := range members.Kubeconfigs {
			known[id] = true
		}
	}
	for _, record := range members.EndingKubeconfigs(now) {
		ending[record.ID] = "this kubeconfig ends at " + clock.Stamp(record.Expires) + "; `muster kubeconfig` on a server makes a new one"
	}
	return errors.Join(markSoleServer(paths, self, members), state.WriteJSON(gateFile(paths), contract.GateRoster{
		Members: live, Names: names, RemovedNodes: removedNodes, Undeletable: undeletable, Revoked: revoked, Known: known, Ending: ending,
		Addresses: ownAddresses(members), Kubeadm: members.Cluster.Settings.Runs(roster.Kubeadm),
	}))
}

func soleServerFile(paths state.Paths) string { return paths.InRun("sole-server") }

// markSoleServer does not count a server that has yet to get its vote back after a restore: until then it runs no controllers.
func markSoleServer(paths state.Paths, self string, members *roster.State) error {
	if slices.ContainsFunc(members.Servers(), func(m *roster.Member) bool { return m.ID != self && (!m.Displaced || m.NoEtcd) }) {
		return os.RemoveAll(soleServerFile(paths))
	}
	return state.WriteFile(soleServerFile(paths), nil)
}

// ownAddresses has its pods' gateway for a member that shares its own, as behind two NATs, since that could lead to the wrong one.
func ownAddresses(members *roster.State) map[string]string {
	holders := map[netip.Addr][]*roster.Member{}
	for _, member := range members.In(roster.Active) {
		if len(member.Addresses) > 0 {
			holders[member.Addresses[0]] = append(holders[member.Addresses[0]], member)
		}
	}
	own := map[string]string{}
	for address, sharing := range holders {
		for _, member := range sharing {
			if len(sharing) == 1 {
				own[member.Name] = address.String()
			} else if members.Cluster.Settings.Backend() != roster.NoBackend && !member.Kubeadm {
				own[member.Name] = podnet.Gateway(member.PodCIDRs[0]).String()
			}
		}
	}
	return own
}

// KubeconfigInUse reports whether the gate has seen one of the kubeconfigs that are ending.
func KubeconfigInUse(paths state.Paths, id string) bool {
	return state.Exists(filepath.Join(filepath.Dir(gateFile(paths)), contract.UsedMark+id))
}
