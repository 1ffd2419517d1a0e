package node

import (
	"context"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/supervise"
)

const (
	healthInterval = 2 * time.Second
	// sickAfter is longer than an election, during which every API server fails its check.
	sickAfter = 5 * time.Second
)

// checkQuorum says how the cluster stands. Servers that start together get a moment to find one another.
func (s *server) checkQuorum(context.Context) error {
	quorum := s.quorum()
	if s.remembered().Joining || (len(quorum.Missing) > 0 && (time.Since(s.started) < meshGrace || s.etcdIsStarting())) {
		return nil
	}
	if quorum.Lost() && quorum.Voters == 1 && !s.self.NoEtcd {
		return quorum.Explain(finding.New(finding.QuorumLost, "etcd does not work on the cluster's only voter, so the API is down")).
			WithFix("read %s, and check this server's disk", s.paths.InData("logs", "etcd.log"))
	}
	// With a path cut, a server can lack a majority of its own and still follow a leader that has one.
	if quorum.Lost() && s.leader.Get() == "" {
		return quorum.Explain(finding.New(finding.QuorumLost, "this server cannot reach a majority of the servers with a working etcd, so the API is down here")).
			WithFix("start the missing servers, or restore the network between them, and the cluster resumes by itself; if they are gone for good, run %s on one that is left",
				finding.Command("muster", "recover"))
	}
	return quorum.Warning().OrNil()
}

// standing is what this server tells every caller about itself.
func (s *server) standing() join.Standing {
	down := s.etcdIsDown()
	return join.Standing{Generation: s.keeper.View.Get().Cluster.Generation, Quorum: s.hasQuorum() && !down, EtcdDown: down}
}

// checkAPI decides whether nodes may use this server's API. With no other server
// to send them to, a process that is up is the best there is.
func (s *server) checkAPI(ctx context.Context, apiServer *supervise.Child) {
	ready := apiServer.State.Get().Ready
	if ready && len(s.keeper.View.Get().Servers(s.self.ID)) > 0 {
		ready = s.apiAnswers(ctx, apiServer)
	}
	if ready != s.apiReady.Get() {
		s.apiReady.Set(ready)
	}
	// With no leader in etcd every API server fails its check, and the quorum is the finding.
	if ready || !apiServer.State.Get().Ready || s.leader.Get() == "" {
		s.board.Set("API", nil)
	} else {
		s.board.Set("API", finding.New(finding.ComponentFailing, "kube-apiserver runs but fails its health check, so nodes use other servers").
			WithFix("read %s", s.paths.InData("logs", "kube-apiserver.log")))
	}
}

func (s *server) apiAnswers(ctx context.Context, apiServer *supervise.Child) bool {
	ctx, cancel := context.WithTimeout(ctx, sickAfter)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, healthInterval)
		err := s.api.Ready(attempt)
		cancelAttempt()
		if err == nil {
			return true
		}
		if !apiServer.State.Get().Ready || !latest.Sleep(ctx, firstRepairRetry) {
			return false
		}
	}
}
