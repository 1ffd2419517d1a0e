package plan

import (
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
)

// CheckUpgrade refuses this build for a server whose data is of a Kubernetes or an etcd that it cannot follow, or whose cluster has members that it would shut out.
func CheckUpgrade(paths state.Paths, membership *state.Membership) error {
	if membership.Self.Role != roster.Server || membership.Removed != nil {
		return nil
	}
	if skewed := version.EtcdStep("this server", membership.EtcdStorage, version.Etcd); skewed != nil {
		return skewed
	}
	return upgradeProblem(membership.Self.ID, membership.LastGood(), paths.KnownPeers(membership), version.Kubernetes)
}

func upgradeProblem(self string, last state.Build, peers []roster.Peer, next string) error {
	if !version.IsNewerMinor(last.Kubernetes, next) && !version.IsNewerMinor(next, last.Kubernetes) {
		return nil
	}
	if skewed := version.Upgrade("this server's data", true, last.Kubernetes, next); skewed != nil {
		return skewed.With("it last ran", "Muster %s; nothing was changed", last.Muster)
	}
	for _, peer := range peers {
		// One that is ahead is no obstacle: this server is catching up.
		if peer.ID == self || !version.IsNewerMinor(next, peer.Kubernetes) {
			continue
		}
		if skewed := version.Upgrade(peer.Name, peer.Role == roster.Server, peer.Kubernetes, next); skewed != nil {
			return skewed.WithFix("run Muster %s here until %s has been upgraded or removed; nothing was changed", last.Muster, peer.Name)
		}
	}
	return nil
}
