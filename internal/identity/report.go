package identity

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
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
	// Ways, if set, returns this node's over the mesh.
	Ways func(context.Context) []podnet.Way

	meter    host.Meter
	seenFrom latest.Value[netip.Addr]
}

// SeenFrom is where a server last saw this node's connection come from.
func (r *Reporter) SeenFrom() latest.View[netip.Addr] { return &r.seenFrom }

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
	if r.Ways != nil {
		ways := r.Ways(ctx)
		request.Vitals.Ways = ways[:min(len(ways), join.MostWays)]
	}
	servers, seenFrom := r.Servers(), netip.Addr{}
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if reply, err := protocol.Report.Ask(ctx, servers[name], request); err == nil && skew == nil {
			skew = clock.Skew(r.Node.Self.Name, clock.Now(), name, reply.Time)
			if !seenFrom.IsGlobalUnicast() || slices.Contains(r.Node.Self.Addresses, seenFrom) {
				seenFrom = reply.From
			}
		}
	}
	if seenFrom != r.seenFrom.Get() {
		r.seenFrom.Set(seenFrom)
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
