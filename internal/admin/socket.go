// Package admin performs the operations of package api on a running node, and serves them on the control socket.
package admin

import (
	"context"
	"maps"
	"net/http"
	"time"

	"muster/contract"
	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/quorum"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// Socket is the control socket of one run. It answers from the first moment, when there is little to tell.
type Socket struct {
	Env    *loop.Env
	Config *config.Config
	// Reload reads the settings as the next start would.
	Reload func() (*config.Config, error)
	Paths  state.Paths
	Role   roster.Role
	// Instance tells this run from every other that has the same key.
	Instance string
	Started  time.Time
	// Build is the digest in this binary's stamp.
	Build string
	// Local and Server are nil until the run has got that far.
	Local  latest.View[*Local]
	Server latest.View[*Server]
}

// Local is what the operations need of any node.
type Local struct {
	Node     *plan.Node
	Record   *state.Record
	Keeper   *join.Keeper
	Children *supervise.Group
	Ready    latest.View[bool]
	Renewal  *keys.Renewal
	Ways     podnet.Ways
	// ShutDown is that of the worker.
	ShutDown func() bool
	Probe    func(context.Context, protocol.MemberList) (doctor.Row, error)
}

// Server is what they need of a server.
type Server struct {
	Gated       latest.View[*roster.State]
	Lead        latest.View[roster.Lead]
	Votes       *quorum.Votes
	Ring        *keys.Ring
	Children    *supervise.Group
	Tokens      *Tokens
	Members     *Members
	History     *History
	Endpoints   *Endpoints
	Settings    *Settings
	Backups     *Backups
	Kubeconfigs *keys.Kubeconfigs
	Rotation    *keys.Rotation
	Provisioner *volumes.Provisioner
	Volumes     *Volumes
	Upgrades    *Upgrades
	Generations *identity.Generations
}

// operations has those that only a server performs. It may be called on an empty Server, for their names.
func (s *Server) operations() wire.Router {
	router := wire.Router{}
	s.Tokens.handle(router)
	s.Members.handle(router)
	s.History.handle(router)
	s.Endpoints.handle(router)
	s.Backups.handle(router)
	s.Volumes.handle(router)
	s.Upgrades.handle(router)
	api.SetSetting.Handle(router, s.Settings.set)
	api.Supersede.Handle(router, s.Generations.Supersede)

	api.MakeKubeconfig.Handle(router, s.Kubeconfigs.Make)
	api.ListKubeconfigs.Handle(router, s.Kubeconfigs.List)
	api.RevokeKubeconfigs.Handle(router, s.Kubeconfigs.Revoke)
	api.RotateAuthorities.Handle(router, s.Rotation.RotateAuthorities)
	api.RotateEncryption.Handle(router, s.Rotation.RotateEncryption)
	api.AuthoritiesProgress.Handle(router, s.Rotation.AuthoritiesProgress)
	api.EncryptionProgress.Handle(router, s.Rotation.EncryptionProgress)
	api.EncryptionStatus.Handle(router, s.Rotation.EncryptionStatus)

	api.ListDeletedVolumes.Handle(router, func(ctx context.Context, _ wire.None) (volumes.DeletedList, error) {
		return s.Provisioner.ListDeleted(ctx), nil
	})
	api.FindDeletedVolume.Handle(router, s.Provisioner.FindDeleted)
	api.UndeleteVolume.Handle(router, s.Provisioner.Undelete)
	api.EraseVolume.Handle(router, s.Provisioner.Erase)
	return router
}

// Handle gives the other servers what their own operations need of this one.
func (s *Server) Handle(peering wire.Router) {
	protocol.Stragglers.Offer(peering, func() protocol.StragglerList { return protocol.StragglerList{Stragglers: s.Members.Stragglers.List()} })
	protocol.FailedJoins.Handle(peering, s.History.failedJoins)
	protocol.GivenSettings.Offer(peering, s.Settings.given)
	protocol.Backups.Handle(peering, s.Backups.newest)
	protocol.VerifyBackup.Handle(peering, s.Backups.verifyOwn)
	protocol.RecoveryKeys.Offer(peering, s.Backups.Backups.KeyFile)
	maps.Copy(peering, s.Volumes.stewards())
}

// Listen opens the socket. serve returns when ctx ends.
func (s *Socket) Listen(ctx context.Context) (serve func(context.Context), err error) {
	listener, err := wire.ListenUnix(ctx, s.Paths.ControlSocket())
	return func(ctx context.Context) { s.operations().Serve(ctx, listener) }, err
}

func (s *Socket) operations() wire.Router {
	router := wire.Router{}
	for name := range new(Server).operations() {
		router[name] = func(ctx context.Context, conn wire.Conn, request wire.Message) error {
			server, err := s.awaitServer(ctx)
			if err != nil {
				return err
			}
			return server.operations()[name](ctx, conn, request)
		}
	}
	for operation, cause := range map[api.Operation[wire.None, wire.None]]error{api.Stop: loop.ErrStop, api.Restart: loop.ErrRestart} {
		router[string(operation)] = func(_ context.Context, conn wire.Conn, _ wire.Message) error {
			defer s.Env.End(cause)
			return conn.Send(wire.TypeOK, nil)
		}
	}
	api.ShutDown.Handle(router, func(context.Context, wire.None) (bool, error) {
		local := s.Local.Get()
		return local != nil && local.ShutDown(), nil
	})
	api.GetStatus.Handle(router, s.status)
	api.Pulse.Handle(router, s.pulse)
	api.RestartComponent.Handle(router, s.restartComponent)
	api.CheckRestart.Handle(router, func(ctx context.Context, _ wire.None) (wire.None, error) {
		return wire.None{}, identity.CheckStart(ctx, s.Reload, s.Role)
	})
	api.ListMembers.Handle(router, s.listMembersAndWays)
	api.Ping.Handle(router, s.ping)
	api.ProbePeers.Handle(router, s.probePeers)
	api.ListCertificates.Handle(router, s.listCertificates)
	api.RenewCertificates.Handle(router, s.renewCertificates)
	api.AddSeed.Handle(router, s.addSeed)
	api.OtherBackups.Handle(router, s.otherBackups)
	api.ShowSettings.Handle(router, func(context.Context, wire.None) ([]config.Shown, error) { return s.Config.InForce(), nil })
	api.GetPlaces.Handle(router, func(context.Context, wire.None) (backup.Places, error) { return backup.PlacesIn(s.Config), nil })
	return router
}

// awaitServer waits out an ordinary start, and not a lost quorum.
func (s *Socket) awaitServer(ctx context.Context) (*Server, error) {
	const ordinaryStart = 30 * time.Second
	switch local, standing := s.Local.Get(), finding.Join(s.Env.Board.Current()); {
	case s.Role != roster.Server:
		return nil, finding.New(finding.NotAllowed, "this machine is an agent, and only servers can do that").WithFix("run the command on a server")
	case local == nil && finding.Is(standing, finding.DataMissing, finding.DiskFull):
		return nil, standing
	case local != nil && local.Record.Get().Removed != nil:
		return nil, local.Record.Get().Removed
	}
	ctx, cancel := context.WithTimeout(ctx, api.Timeout-time.Second)
	defer cancel()
	server, err := s.Server.Await(ctx, func(server *Server) bool { return server != nil })
	if err == nil {
		starting, cancel := context.WithDeadline(ctx, s.Started.Add(ordinaryStart))
		defer cancel()
		_, err = server.Gated.Await(starting, func(members *roster.State) bool { return members != nil })
	}
	if err != nil {
		return nil, finding.New(finding.QuorumLost, "this server has not opened the roster yet").WithFix("its status says what it is waiting for")
	}
	return server, nil
}

// ListenForAPI opens the socket by which the API server passes on what it has let through. serve returns when ctx ends.
func ListenForAPI(ctx context.Context, paths state.Paths, metrics http.Handler) (serve func(context.Context), err error) {
	listener, err := wire.ListenUnix(ctx, kube.OperationsSocket(paths))
	return func(ctx context.Context) {
		routes := http.NewServeMux()
		routes.Handle(contract.OperationsPath, api.LocalCaller(paths))
		routes.Handle("GET "+contract.MetricsPath, metrics)
		server := &http.Server{Handler: routes, ReadHeaderTimeout: protocol.CallTimeout, IdleTimeout: time.Minute}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		_ = server.Serve(listener)
	}, err
}
