package dns

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"
)

const probeInterval = 5 * time.Second

// loopGuard takes the place of CoreDNS's loop plugin, which ends the process and
// so takes cluster names down with the outside ones. After a forwarded query has
// failed, the guard asks each upstream for a name of its own invention. An
// upstream through which that name comes back is listed in the report file.
type loopGuard struct {
	next      plugin.Handler
	report    string
	upstreams []string
	probeName string

	suspicious atomic.Bool // there is reason to probe
	returned   atomic.Bool // the latest probe came back
	allLoop    atomic.Bool
}

// registerLoopGuard adds the directive "loop REPORT-FILE UPSTREAM...". It keeps
// the stock name, which fixes its place just ahead of forward.
func registerLoopGuard() {
	plugin.Register("loop", func(c *caddy.Controller) error {
		c.Next()
		args := c.RemainingArgs()
		if len(args) < 2 {
			return plugin.Error("loop", c.ArgErr())
		}
		guard := newLoopGuard(args[0], args[1:])
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
			guard.next = next
			return guard
		})
		ctx, cancel := context.WithCancel(context.Background())
		c.OnStartup(func() error {
			go guard.watch(ctx)
			return nil
		})
		c.OnShutdown(func() error {
			cancel()
			return nil
		})
		return nil
	})
}

func newLoopGuard(report string, upstreams []string) *loopGuard {
	return &loopGuard{report: report, upstreams: upstreams, probeName: rand.Text() + ".loop-probe."}
}

// Name implements plugin.Handler.
func (g *loopGuard) Name() string { return "loop" }

// ServeDNS implements plugin.Handler.
func (g *loopGuard) ServeDNS(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
	if strings.EqualFold(query.Question[0].Name, g.probeName) {
		g.returned.Store(true)
		return dns.RcodeServerFailure, nil // an answer that nothing on the way caches for long
	}
	if g.allLoop.Load() {
		return dns.RcodeServerFailure, nil
	}
	code, err := plugin.NextOrFailure(g.Name(), g.next, ctx, w, query)
	if err != nil {
		g.suspicious.Store(true)
	}
	return code, err
}

func (g *loopGuard) watch(ctx context.Context) {
	g.publish(nil)
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if g.suspicious.Swap(false) {
				g.probe(ctx)
			}
		}
	}
}

func (g *loopGuard) probe(ctx context.Context) {
	var looping []string
	for _, upstream := range g.upstreams {
		g.returned.Store(false)
		// The answer says nothing; what counts is whether the question arrives here.
		_, _ = dns.ExchangeContext(ctx, new(dns.Msg).SetQuestion(g.probeName, dns.TypeHINFO), upstream)
		if g.returned.Load() {
			looping = append(looping, upstream)
			g.suspicious.Store(true) // keep probing, to notice the repair
		}
	}
	if ctx.Err() == nil {
		g.allLoop.Store(len(looping) == len(g.upstreams))
		g.publish(looping)
	}
}

func (g *loopGuard) publish(looping []string) {
	var err error
	if len(looping) == 0 {
		err = os.Remove(g.report)
	} else if err = os.WriteFile(g.report+".new", []byte(strings.Join(looping, ", ")), 0o600); err == nil {
		err = os.Rename(g.report+".new", g.report)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Errorf("cannot update the report of forwarding loops: %v", err)
	}
}
