// Package keys keeps credentials fresh: every node's certificates, a server's copy of the
// cluster's keys, their rotation, and the kubeconfigs that are handed to people.
package keys

import (
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

// Trust is the newest state of the cluster's keys that is on disk, with its Authorities filled in.
type Trust struct {
	record *state.Record
	keys   latest.Value[roster.Keys]
}

// NewTrust starts from what the membership has.
func NewTrust(record *state.Record) *Trust {
	t := &Trust{record: record}
	t.keys.Set(new(record.Get()).Keys())
	return t
}

// Get returns the state.
func (t *Trust) Get() roster.Keys { return t.keys.Get() }

// Changed implements latest.Signal.
func (t *Trust) Changed() <-chan struct{} { return t.keys.Changed() }

// Authorities are those that the node trusts.
func (t *Trust) Authorities() pki.Bundles { return t.keys.Get().Authorities }

// Take takes up a newer state of the cluster's keys, once it is on disk. A server that lags cannot turn it back.
func (t *Trust) Take(cluster roster.Cluster) error {
	if cluster.Keys.Serial <= t.keys.Get().Serial {
		return nil
	}
	var keys roster.Keys
	if err := t.record.Change(func(saved *state.Membership) {
		if cluster.Generation.ID == saved.Cluster.Generation.ID && cluster.Keys.Serial > saved.Cluster.Keys.Serial {
			saved.Cluster.Keys, saved.Authorities = cluster.Keys, cluster.Keys.Trusted(saved.Authorities)
		}
		keys = saved.Keys()
	}); err != nil {
		return err
	}
	t.keys.Update(func(old roster.Keys) roster.Keys {
		if keys.Serial > old.Serial {
			return keys
		}
		return old
	})
	return nil
}
