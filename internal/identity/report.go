package identity

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/wire"
)

// Reporter tells every server how this node is, and compares clocks with them on the way.
type Reporter struct {
	Env   *loop.Env
	Node  *plan.Node
	Ready latest.View[bool]
	// Servers returns those in reach by their names, and Links signals when they change.
	Servers func() map[string]wire.Caller
	Links   latest.Signal
	// CertificateEnd returns that of the first of the node's certificates to end.
	CertificateEnd func() time.Time

	meter host.Meter
}

// Run returns when ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { r.followClock(ctx) })
	r.Env.Keep(ctx, loop.New("report", loop.CheckInterval, r.report, r.Links, r.Env.Board, r.Ready))
}

func (r *Reporter) report(ctx context.Context) (skew error) {
	findings := r.Env.Board.Current()
	request := protocol.ReportRequest{
		Findings: findings[:min(len(findings), protocol.MostFindings)],
		Vitals:   &join.Vitals{Ready: r.Ready.Get(), CertificateEnd: r.CertificateEnd(), Usage: r.meter.Read()},
	}
	servers := r.Servers()
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if reply, err := protocol.Report.Ask(ctx, servers[name], request); err == nil && skew == nil {
			skew = clock.Skew(r.Node.Self.Name, clock.Now(), name, reply.Time)
		}
	}
	return skew
}

// followClock begins a new run when the clock is set back. Until then the
// components' own certificates and pods' tokens would be from the future.
func (r *Reporter) followClock(ctx context.Context) {
	for wall, steady := clock.Now(), time.Now(); latest.Sleep(ctx, loop.HealthInterval); wall, steady = clock.Now(), time.Now() {
		if step := clock.Now().Sub(wall) - time.Since(steady); step < -clock.Tolerance {
			// The next run starts with no findings, so this is the last chance to log that a skew has cleared.
			r.Env.Board.Set("report", r.report(ctx))
			r.Env.Log.Info("the clock was set back by " + clock.Span(-step) + "; restarting this node's components")
			r.Env.End(loop.ErrRestart)
			return
		}
	}
}
