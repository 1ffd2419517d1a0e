package admin

import (
	"context"
	"encoding/json"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/vault"
	"muster/internal/wire"
)

// Volumes performs the operations on volumes and their backups. Those that need the Steward go to the server that leads.
type Volumes struct {
	Lead    latest.View[roster.Lead]
	Peering *join.Peering
	// Steward is nil unless this server leads.
	Steward latest.View[*volumes.Steward]
	Places  *volumes.Places
}

// stewards has the operations that the leader performs. The other servers ask them under the same names.
func (v *Volumes) stewards() wire.Router {
	router := wire.Router{}
	ofSteward(v, router, api.ListVolumes, func(s *volumes.Steward, ctx context.Context, _ wire.None) (volumes.Listing, error) {
		return s.List(ctx)
	})
	ofSteward(v, router, api.WeighVolumeJob, func(s *volumes.Steward, ctx context.Context, request volumes.Request) (api.Consequences, error) {
		consequences, err := s.Weigh(ctx, request)
		return api.Consequences{Consequences: append([]string{}, consequences...)}, err
	})
	for kind, operation := range api.StartVolumeJob {
		ofSteward(v, router, operation, func(s *volumes.Steward, ctx context.Context, request volumes.Request) (volumes.Job, error) {
			// The operation's name is what RBAC has allowed.
			request.Kind = kind
			return s.Start(ctx, request)
		})
	}
	ofSteward(v, router, api.FollowVolumeJob, (*volumes.Steward).Follow)
	ofSteward(v, router, api.CancelVolumeJob, (*volumes.Steward).Cancel)
	return router
}

// electionTime is how long a request waits for a leader.
const electionTime = 10 * time.Second

func ofSteward[Request, Reply any](v *Volumes, router wire.Router, operation api.Operation[Request, Reply], serve func(*volumes.Steward, context.Context, Request) (Reply, error)) {
	operation.Handle(router, func(ctx context.Context, request Request) (reply Reply, _ error) {
		waiting, cancel := context.WithTimeout(ctx, electionTime)
		defer cancel()
		steward, err := v.Steward.Await(waiting, func(s *volumes.Steward) bool { return s != nil })
		if err != nil {
			return reply, volumes.ErrNotLeading
		}
		return serve(steward, ctx, request)
	})
}

func (v *Volumes) handle(router wire.Router) {
	for name, own := range v.stewards() {
		router[name] = func(ctx context.Context, conn wire.Conn, request wire.Message) error {
			waiting, cancel := context.WithTimeout(ctx, electionTime)
			defer cancel()
			for {
				lead, sessions := v.Lead.Changed(), v.Peering.Sessions.Changed()
				if v.Lead.Get().Own {
					return own(ctx, conn, request)
				}
				if leader := v.Peering.Current()[v.Lead.Get().Leader]; leader != nil {
					return pass(ctx, conn, leader, request)
				}
				if !latest.Sleep(waiting, electionTime, lead, sessions) {
					return volumes.ErrNotLeading
				}
			}
		}
	}
	api.ListVolumeBackups.Handle(router, func(ctx context.Context, claim string) (volumes.Catalog, error) {
		return v.Places.Find(ctx, "").Of(claim)
	})
	router[api.ReadVolumeBackups] = func(ctx context.Context, conn wire.Conn, request wire.Message) error {
		var place string
		if err := request.Decode(&place); err != nil {
			return err
		}
		return v.Places.With(ctx, place, false, func(store vault.Store) error {
			if conn.Send(wire.TypeOK, nil) == nil {
				_ = vault.Serve(ctx, conn, store, nil)
			}
			return nil
		})
	}
}

func pass(ctx context.Context, conn wire.Conn, to wire.Caller, request wire.Message) error {
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	var reply json.RawMessage
	if err := to.Call(ctx, request.Type, request.Body, &reply); err != nil {
		return volumes.FromLeader(err)
	}
	return conn.Send(wire.TypeOK, reply)
}
