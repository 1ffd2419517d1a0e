package roster

import (
	"cmp"
	"time"

	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/version"
)

// Demoted is the reason of a server that leaves etcd, and stays as an agent.
const Demoted = "it became an agent"

// HowToBecome is the part of a fix by which a member changes its role.
func HowToBecome(role Role) string {
	if role == Agent {
		return "run " + finding.Command("muster", "install", "agent", "--yes")
	}
	return "on a server, run " + finding.Command("muster", "token", "create", "--role", "server") +
		"; then here, " + finding.Command("muster", "install", "server", "--token", "TOKEN", "--yes")
}

// Promote makes an agent a server, under the same key and name. It has no vote yet. It may be repeated.
func (s *State) Promote(key pki.PublicKey, tokenID string, application Application, now time.Time, presence Presence) (*Member, error) {
	member, err := s.Identify(key)
	if err != nil || member.Role == Server {
		return member, err
	}
	_, err = s.Cluster.Settings.Place(Server, member.PodCIDRs, member.Addresses, nil)
	if err := cmp.Or(s.takeTokenUse(tokenID, Server, now, presence), s.Cluster.Settings.Conflict(application.Settings), err); err != nil {
		return nil, err
	}
	s.editToken(tokenID, func(t *Token) { t.Uses++ })
	s.Edit(member.ID, func(m *Member) {
		// Displaced keeps it on the roster however long it takes to claim its vote.
		m.Role, m.Token, m.Displaced, m.Relabel, m.Demotion = Server, tokenID, true, true, nil
		m.Port, m.NoEtcd, m.NoAPI = application.Port, application.NoEtcd, application.NoAPI
	})
	return s.Members[member.ID], nil
}

// Demote begins to make a server an agent, which Bury finishes once it has left etcd. It may be repeated.
func (s *State) Demote(member *Member, now time.Time, presence Presence) error {
	if member.Role == Agent {
		return nil
	}
	for _, server := range s.Servers() {
		// An older one that led etcd would remove it instead.
		if server.Muster != version.Muster {
			return finding.New(finding.VersionSkew, "%q runs Muster %s, and not %s", server.Name, server.Muster, version.Muster).
				WithFix("bring all servers to one version first")
		}
	}
	return s.Remove(member.ID, Demoted, now, presence)
}

func (s *State) finishDemotion(id string, now time.Time) {
	s.Edit(id, func(m *Member) {
		m.Role, m.Leaving, m.Relabel, m.Demotion = Agent, "", true, &Removal{At: now, Reason: Demoted}
		m.Voter, m.Displaced, m.Port, m.NoEtcd, m.NoAPI = false, false, 0, false, false
	})
}
