package node

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// controlTimeout bounds one request on the control socket, including the wait for a server that is starting.
const controlTimeout = 60 * time.Second

// Operation is one thing that the command line can ask of a running node.
type Operation[Request, Reply any] string

func (o Operation[Request, Reply]) timeout() time.Duration {
	if slices.Contains([]string{string(CreateBackup), string(takeBackup), string(verifyListed)}, string(o)) {
		return longestBackup
	}
	return controlTimeout
}

// Call performs the operation on the node that runs on this machine.
func (o Operation[Request, Reply]) Call(ctx context.Context, paths state.Paths, request Request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout()+time.Second)
	defer cancel()
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", paths.ControlSocket())
	if errors.Is(err, fs.ErrPermission) {
		return reply, finding.New(finding.HostUnsupported, "only root may talk to this machine's Muster").WithFix("run the command again with sudo")
	}
	if err == nil {
		defer conn.Close()
		err = wire.Conn{Conn: conn, Limit: wire.ReplyLimit}.Call(ctx, string(o), request, &reply)
	}
	if _, diagnosed := errors.AsType[*finding.Finding](err); err != nil && !diagnosed {
		return reply, finding.New(finding.NotRunning, "Muster is not running on this machine").With("socket", "%s does not answer", paths.ControlSocket())
	}
	return reply, err
}

func (o Operation[Request, Reply]) handle(router wire.Router, serve func(context.Context, Request) (Reply, error)) {
	router[string(o)] = wire.Unary(func(ctx context.Context, request Request) (Reply, error) {
		ctx, cancel := context.WithTimeout(ctx, o.timeout())
		defer cancel()
		return serve(ctx, request)
	})
}

// onServer registers an operation that needs the roster.
func (o Operation[Request, Reply]) onServer(n *node, router wire.Router, serve func(*server, context.Context, Request) (Reply, error)) {
	o.handle(router, func(ctx context.Context, request Request) (reply Reply, err error) {
		if n.options.Role != roster.Server {
			return reply, finding.New(finding.NotAllowed, "this machine is an agent, and only servers can do that").WithFix("run the command on a server")
		}
		if standing := finding.Join(n.board.Current()); n.member.Get() == nil && finding.Is(standing, finding.DataMissing) {
			return reply, standing
		}
		if m := n.member.Get(); m != nil && m.remembered().Removed != nil {
			return reply, m.remembered().Removed
		}
		s, err := n.server.Await(ctx, func(s *server) bool { return s != nil })
		if err != nil || s.awaitRosterBriefly(ctx) != nil {
			return reply, finding.New(finding.QuorumLost, "this server has not opened the roster yet").WithFix("its status says what it is waiting for")
		}
		return serve(s, ctx, request)
	})
}

// The operations on a node's own life.
const (
	stopNode    Operation[wire.None, wire.None] = "stop"
	restartNode Operation[wire.None, wire.None] = "restart"
)

func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	// The lock is held, so a socket that is there already is a dead run's.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return (&net.ListenConfig{}).Listen(ctx, "unix", path)
}

func (n *node) serveControl(ctx context.Context) error {
	listener, err := listenUnix(ctx, n.paths.ControlSocket())
	if err != nil {
		return err
	}
	router, started := wire.Router{}, n.config
	for operation, cause := range map[Operation[wire.None, wire.None]]error{stopNode: errStop, restartNode: errRestart} {
		router[string(operation)] = func(_ context.Context, conn wire.Conn, _ wire.Message) error {
			defer n.end(cause)
			return conn.Send(wire.TypeOK, nil)
		}
	}
	GetStatus.handle(router, n.status)
	ListMembers.handle(router, n.listMembers)
	showSettings.handle(router, func(context.Context, wire.None) ([]config.Shown, error) { return settingsInForce(started), nil })
	ProbePeers.handle(router, n.probePeers)
	ProbeCluster.onServer(n, router, (*server).probeCluster)
	ListJoins.onServer(n, router, (*server).listJoins)
	GetHistory.onServer(n, router, (*server).history)
	GetArrival.onServer(n, router, (*server).arrival)
	RemoveMember.onServer(n, router, (*server).removeMember)
	ReplaceMember.onServer(n, router, (*server).replaceMember)
	CreateToken.onServer(n, router, (*server).createToken)
	ListTokens.onServer(n, router, (*server).listTokens)
	holdsSecrets.onServer(n, router, (*server).holdsSecrets)
	RevokeToken.onServer(n, router, (*server).revokeToken)
	MakeKubeconfig.onServer(n, router, (*server).makeKubeconfig)
	ListKubeconfigs.onServer(n, router, (*server).listKubeconfigs)
	RevokeKubeconfigs.onServer(n, router, (*server).revokeKubeconfigs)
	ListCertificates.handle(router, n.listCertificates)
	RenewCertificates.handle(router, n.renewCertificates)
	RotateAuthorities.onServer(n, router, (*server).rotateAuthorities)
	RotateEncryption.onServer(n, router, (*server).rotateEncryption)
	AuthoritiesProgress.onServer(n, router, (*server).authoritiesProgress)
	EncryptionProgress.onServer(n, router, (*server).encryptionProgress)
	EncryptionStatus.onServer(n, router, (*server).encryptionStatus)
	SetSetting.onServer(n, router, (*server).setSetting)
	Readmit.onServer(n, router, (*server).readmit)
	supersede.onServer(n, router, (*server).supersede)
	AddEndpoint.onServer(n, router, (*server).addEndpoint)
	RemoveEndpoint.onServer(n, router, (*server).removeEndpoint)
	ListEndpoints.onServer(n, router, (*server).listEndpoints)
	n.backupOperations(router)
	n.volumeOperations(router)
	addSeed.handle(router, n.addSeed)
	n.tasks.Go(func() { router.Serve(ctx, listener) })
	return nil
}
