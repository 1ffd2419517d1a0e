package controlplane

import (
	"context"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/quorum"
	"muster/internal/roster"
	"muster/internal/supervise"
)

// Health decides whether nodes may use this server's API. With no other server to send them to, a process that is up is the best there is.
type Health struct {
	Env  *loop.Env
	Node *plan.Node
	View latest.View[join.View]
	Lead latest.View[roster.Lead]
	// Answers returns nil if the API server says that it is ready.
	Answers func(context.Context) error

	// ready is written by Run alone. Others have their say through withdrawn.
	ready, withdrawn latest.Value[bool]
}

// Ready is set while they may.
func (h *Health) Ready() latest.View[bool] { return &h.ready }

// Withdraw returns once nodes have been told to use other servers.
func (h *Health) Withdraw(ctx context.Context) error {
	h.withdrawn.Set(true)
	_, err := h.ready.Await(ctx, func(ready bool) bool { return !ready })
	return err
}

// Offer undoes Withdraw.
func (h *Health) Offer() { h.withdrawn.Set(false) }

// Run watches the API server until ctx ends.
func (h *Health) Run(ctx context.Context, apiServer latest.View[supervise.Status]) {
	defer h.ready.Set(false)
	h.Env.Keep(ctx, loop.New("API's health", loop.HealthInterval, func(ctx context.Context) error {
		h.check(ctx, apiServer)
		return nil
	}, apiServer, &h.withdrawn))
}

func (h *Health) check(ctx context.Context, apiServer latest.View[supervise.Status]) {
	offered, cancel := latest.Until(ctx, &h.withdrawn, latest.True)
	defer cancel()
	runs := func() bool { return apiServer.Get().Ready && !h.withdrawn.Get() }
	answers := runs() && (len(h.View.Get().Servers(h.Node.Self.ID)) == 0 || h.answers(offered, apiServer))
	latest.Change(&h.ready, answers && runs())
	// With no leader in etcd every API server fails its check, and the quorum is the finding.
	if answers || !runs() || h.Lead.Get().Leader == "" {
		h.Env.Board.Set("API", nil)
	} else {
		h.Env.Board.Set("API", finding.New(finding.ComponentFailing, "kube-apiserver runs but fails its health check, so nodes use other servers").
			WithFix("%s", finding.ReadLog("kube-apiserver")))
	}
}

func (h *Health) answers(ctx context.Context, apiServer latest.View[supervise.Status]) bool {
	ctx, cancel := context.WithTimeout(ctx, quorum.SickAfter)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, loop.HealthInterval)
		err := h.Answers(attempt)
		cancelAttempt()
		if err == nil {
			return true
		}
		if !apiServer.Get().Ready || !latest.Sleep(ctx, loop.FirstRetry) {
			return false
		}
	}
}
