package roster

import (
	"bytes"
	"maps"
	"slices"
)

// Departed is all that a roster has turned away. Servers keep it outside etcd, so
// that going back to an older backup lets none of it in again.
type Departed struct {
	ClusterID  string    `json:"clusterID"`
	Generation string    `json:"generation"`
	Members    []*Member `json:"members,omitempty"`
	// Tokens are the revoked ones. Kubeconfigs are all, since one that is off the record could not be revoked.
	Tokens      []*Token      `json:"tokens,omitempty"`
	Kubeconfigs []*Kubeconfig `json:"kubeconfigs,omitempty"`
	// Secrets are the shared ones as they are now, since each has turned away the one before it.
	Secrets []*Token `json:"secrets,omitempty"`
}

// Departed lists them.
func (s *State) Departed() Departed {
	departed := Departed{ClusterID: s.Cluster.ID, Generation: s.Cluster.Generation.ID, Members: s.In(Removed)}
	for _, id := range slices.Sorted(maps.Keys(s.Tokens)) {
		if token := s.Tokens[id]; !token.Revoked.IsZero() {
			departed.Tokens = append(departed.Tokens, token)
		}
	}
	for _, id := range []string{SharedForAll, SharedForAgents} {
		if secret := s.Tokens[id]; secret != nil {
			departed.Secrets = append(departed.Secrets, secret)
		}
	}
	departed.Kubeconfigs = s.KubeconfigList()
	return departed
}

// Recall turns away again what another generation of this cluster had, and returns the names of the members that go.
func (s *State) Recall(departed Departed, presence Presence) (removed []string) {
	if departed.ClusterID != s.Cluster.ID || departed.Generation == s.Cluster.Generation.ID {
		return nil
	}
	for _, gone := range departed.Members {
		switch member := s.Members[gone.ID]; {
		case gone.Removal == nil || len(gone.PodCIDRs) == 0 || gone.ID == s.Cluster.Generation.By:
		case member == nil:
			tombstone := *gone
			tombstone.Removal = &Removal{At: gone.Removal.At, Reason: gone.Removal.Reason, Cleaned: true}
			if s.Members[gone.ID] = &tombstone; gone.Role == Server && gone.Removal.Reason != Left {
				s.exposeKeys(gone.Name)
			}
		case member.Phase == Active && !member.Voter:
			s.Bury(gone.ID, gone.Removal.Reason, gone.Removal.At)
			removed = append(removed, gone.Name)
		case member.Phase == Active && s.Remove(gone.ID, gone.Removal.Reason, gone.Removal.At, presence) == nil:
			removed = append(removed, gone.Name)
		}
		if gone.Removal != nil && gone.Removal.Keys != "" {
			s.Farewell(gone.ID, gone.Removal.Keys)
		}
	}
	for _, secret := range departed.Secrets {
		if stored := s.Tokens[secret.ID]; stored == nil || secret.Created.After(stored.Created) {
			s.Tokens[secret.ID] = secret
		}
	}
	for _, token := range departed.Tokens {
		// A shared secret keeps its ID when it is changed.
		if stored := s.Tokens[token.ID]; stored != nil && bytes.Equal(stored.Verifier, token.Verifier) {
			_ = s.RevokeToken(token.ID, token.Revoked)
		}
	}
	for _, kubeconfig := range departed.Kubeconfigs {
		if known := s.Kubeconfigs[kubeconfig.ID]; known == nil || known.Revoked.IsZero() {
			s.Kubeconfigs[kubeconfig.ID] = kubeconfig
		}
	}
	return removed
}
