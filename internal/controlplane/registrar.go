// Package controlplane is the half of a server that others talk to: the front door, the roster and
// the gate that follows it, the API server with its controllers, and the API server's way out.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// Registrar opens the roster, keeps this server's copy current, and tells the API server's gate and the disk of each change.
type Registrar struct {
	Env      *loop.Env
	Node     *plan.Node
	Record   *state.Record
	Roster   *roster.Store
	Presence *join.Presence
	// Secrets are the shared ones that this server's settings set, by token ID.
	Secrets map[string]string
	// Watch calls changed whenever another server may have written, and returns when it breaks.
	Watch func(ctx context.Context, began func(), hear func(roster.Commit)) error
	// Votes signal when the count of them may have changed.
	Votes   []latest.Signal
	Signing latest.View[*keys.Signing]

	gated latest.Value[*roster.State]
}

// Gated is the newest roster that the gate has been told of, or nil.
func (r *Registrar) Gated() latest.View[*roster.State] { return &r.gated }

// Run is for after Open, and returns when ctx ends.
func (r *Registrar) Run(ctx context.Context) {
	var written latest.Value[struct{}]
	r.Env.Keep(ctx,
		r.Env.Watch("other servers' writes", func(ctx context.Context) error {
			behind := func() { written.Set(struct{}{}) }
			return loop.SymptomOf(r.Watch(ctx, behind, func(commit roster.Commit) { r.Roster.Hear(commit); behind() }), roster.Unavailable)
		}),
		loop.New("roster's copy", time.Hour, func(ctx context.Context) error {
			// The watch reports an outage, and wakes this again after it.
			_ = r.Roster.Change(ctx, func(*roster.State) error { return nil })
			return nil
		}, &written),
		loop.New("gate", time.Minute, r.writeGate, append([]latest.Signal{&r.Roster.Latest}, r.Votes...)...),
		loop.New("roster", loop.CheckInterval, r.sweep),
		loop.New("departed", time.Hour, r.saveDeparted, &r.Roster.Latest),
	)
}

// Open seeds a new cluster's roster, and lays over it the settings that may change.
func (r *Registrar) Open(ctx context.Context) error {
	membership := r.Record.Get()
	departed := r.Node.Paths.LoadDeparted()
	var recalled []string
	open := func(members *roster.State) error {
		if members.Cluster == nil && membership.Founder != nil {
			members.Found(membership.Cluster, *membership.Founder)
		}
		if members.Cluster == nil {
			return backup.WithRestoreFix(r.Node.Config, r.Record.Get().Cluster.ID, state.Damaged(r.Node.Paths.Etcd(), errors.New("it holds no roster")))
		}
		if membership.Restoration != nil {
			members.Restore(*membership.Restoration, clock.Now())
		}
		if members.Cluster.ID != membership.Cluster.ID {
			found := pki.Stamp{ClusterID: members.Cluster.ID, Founded: members.Cluster.Founded}
			return state.OtherCluster(r.Node.Paths.Etcd(), found, membership.Stamp().String()).WithFix("put this cluster's own folder back")
		}
		if members.Cluster.Generation.ID != membership.Cluster.Generation.ID {
			return finding.New(finding.StateOtherCluster, "%s is of another generation of the cluster than this server", r.Node.Paths.Etcd()).
				WithFix("put this generation's own folder back; to return to earlier data, restore a backup")
		}
		recalled = members.Recall(departed, r.Presence)
		members.Withdraw(membership.Remembered.Given.Withdrawn)
		members.Adjust(r.Node.Given)
		return setSharedSecrets(members, r.Secrets)
	}
	if err := roster.UntilQuorum(ctx, func(ctx context.Context) error { return r.Roster.Change(ctx, open) }); err != nil {
		return err
	}
	if len(recalled) > 0 {
		r.Env.Log.Info(fmt.Sprintf("%v had been removed since the backup, and stay out", recalled))
	}
	return r.Record.Change(func(saved *state.Membership) {
		saved.Founder, saved.Restoration, saved.Confirmed, saved.Remembered.Given.Withdrawn = nil, nil, true, nil
	})
}

func (r *Registrar) saveDeparted(context.Context) error {
	return state.WriteJSON(r.Node.Paths.Departed(), r.Roster.Latest.Get().Departed())
}

func (r *Registrar) writeGate(context.Context) error {
	members := r.Roster.Latest.Get()
	if err := kube.WriteGate(r.Node.Paths, r.Node.Self.ID, members, r.Presence, clock.Now()); err != nil {
		return err
	}
	r.gated.Set(members)
	return nil
}

// AwaitGate returns once the gate goes by that revision of the roster, or a later one.
func (r *Registrar) AwaitGate(ctx context.Context, revision int64) (wire.None, error) {
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	_, err := r.gated.Await(ctx, func(members *roster.State) bool { return members != nil && members.Revision >= revision })
	return wire.None{}, err
}

func (r *Registrar) sweep(ctx context.Context) error {
	err := r.Roster.Change(ctx, func(members *roster.State) error {
		members.Sweep(clock.Now())
		return nil
	})
	members := r.Roster.Latest.Get().Members
	belongs := func(id string) bool { return members[id] != nil && members[id].Phase != roster.Removed }
	r.Presence.Retain(belongs)
	return loop.Symptom(err)
}

// Sign waits until the API server would honour the certificates, and until the
// Node and pods of the name's last holder are gone.
func (r *Registrar) Sign(ctx context.Context, id string, requests kube.Requests) (kube.Certificates, error) {
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
	defer cancel()
	attached := r.Roster.Latest.Get().Revision
	members, err := r.gated.Await(ctx, func(members *roster.State) bool {
		if members == nil || members.Revision < attached {
			return false
		}
		member := members.Members[id]
		return member != nil && member.Phase == roster.Active && members.Uncleaned(member.Name) == nil
	})
	if err != nil {
		return nil, finding.New(finding.NodeBlocked, "the Node and pods of this name's last holder are still being deleted").
			WithFix("wait; if it lasts, the status of a server says what holds the API up")
	}
	return r.Signing.Get().Sign(members.Members[id].Peer, members.Cluster.Settings, kube.NodeCredentials, requests, clock.Now())
}
