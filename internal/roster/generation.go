package roster

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/pki"
)

// Generation tells apart the histories of a cluster. Each restore or recovery begins one.
type Generation struct {
	ID string `json:"id"`
	// Ancestors are the generations that this one's data came through, nearest last.
	Ancestors []string  `json:"ancestors,omitempty"`
	Began     time.Time `json:"began,omitzero"`
	// By is the ID of the server that began it.
	By string `json:"by,omitempty"`
	// Supersedes makes members follow even while their own generation has a quorum.
	Supersedes bool `json:"supersedes,omitempty"`
	// Contested is set once an earlier generation was seen alive beside this one,
	// which may then be a rehearsal. Nobody follows it until it Supersedes.
	Contested bool `json:"contested,omitempty"`
	// Rollback is set if the data went back to a backup, by this generation or by one that it recovered.
	Rollback Rollback `json:"rollback,omitzero"`
}

// Rollback is a restore that nobody has been told to prefer to their own data.
type Rollback struct {
	// At is when the restored generation began, and Revision etcd's in the backup.
	At       time.Time `json:"at"`
	Revision int64     `json:"revision"`
}

// RollsBack reports whether a server of an earlier generation might lose data by following this one.
func (g Generation) RollsBack(earlier Generation) bool {
	return !g.Supersedes && g.Rollback.Revision > 0 && earlier.Began.Before(g.Rollback.At)
}

// Overtaking returns the generation as one that all others follow, even those that began after it.
func (g Generation) Overtaking(now time.Time, others ...Generation) Generation {
	g.Began, g.Supersedes, g.Contested = g.Child("", true, now, others...).Began, true, false
	return g
}

// Child begins a generation from this one's data. It is later than each of those
// known, whatever the clock says: a machine that was just set up may have none.
func (g Generation) Child(by string, supersedes bool, now time.Time, known ...Generation) Generation {
	for _, other := range append(slices.Clip(known), g) {
		if !now.After(other.Began) {
			now = other.Began.Add(time.Second)
		}
	}
	child := Generation{ID: pki.NewID(), Ancestors: remember(g.Ancestors, g.ID), Began: now, By: by, Supersedes: supersedes}
	if !g.Supersedes {
		child.Rollback = g.Rollback
	}
	return child
}

// LaterThan orders any two generations. Two restores of one backup are neither's ancestor, so it goes by time.
func (g Generation) LaterThan(other Generation) bool {
	return cmp.Or(g.Began.Compare(other.Began), cmp.Compare(len(g.Ancestors), len(other.Ancestors)), cmp.Compare(g.ID, other.ID)) > 0
}

// YieldsTo reports whether a member of this generation is to follow another. Nobody ever goes back.
func (g Generation) YieldsTo(other Generation, hasQuorum bool) bool {
	return other.LaterThan(g) && (other.Supersedes || (!hasQuorum && !other.Contested))
}
