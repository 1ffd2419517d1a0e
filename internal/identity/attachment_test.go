package identity

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/wire"
)

func startAttachment(t *testing.T, role roster.Role) (plantest.Member, *Attachment, context.Context) {
	m := plantest.First(t, "a b")
	m.Node.Self.Role = role
	env, run := looptest.Env(t)
	a := &Attachment{Env: env, Node: m.Node, Record: m.Record, Keeper: m.Keeper, TakeKeys: func(roster.Cluster) error { return nil }, KeepsData: &latest.Value[bool]{}}
	testkit.Go(t, a.Run)
	synctest.Wait()
	return m, a, run
}

func TestRemovedServerStopsServingThoughItsDiskIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _, run := startAttachment(t, roster.Server)
		m.BreakDisk(t)
		m.Keeper.Trouble.Set(finding.New(finding.NodeRemoved, "removed"))
		synctest.Wait()
		heard, ended := errors.AsType[Removal](context.Cause(run))
		testkit.Equal(t, ended && heard.MemberID == "a" && errors.Is(heard, loop.ErrRestart), true)
	})
}

func TestCloneRunsNoPodsUntilItIsLetInAndARemovedNodeNeverAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, a, _ := startAttachment(t, roster.Agent)
		hear := func(verdict error) bool {
			m.Keeper.Links.Set(map[bool][]join.Link{true: {{ServerID: "b"}}}[verdict == nil])
			m.Keeper.Trouble.Set(verdict)
			synctest.Wait()
			return a.Excluded().Get()
		}
		testkit.Equal(t, hear(finding.New(finding.NoRoute, "no route")), false)
		testkit.Equal(t, hear(finding.New(finding.NodeCloned, "cloned")), true)
		testkit.Equal(t, hear(nil), false)
		testkit.Equal(t, hear(finding.New(finding.NodeRemoved, "removed")), true)
		testkit.Equal(t, hear(nil), true)
		testkit.Equal(t, testkit.Must(m.Node.Paths.LoadMembership()).Removed.Code, finding.NodeRemoved)
	})
}

func TestViewIsOnDiskBeforeASwitchedAddOnRestartsTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _, run := startAttachment(t, roster.Agent)
		disable := func(addon string) {
			view := m.Keeper.View.Get()
			view.Cluster.Settings.Disabled = []string{addon}
			m.Keeper.View.Set(view)
			synctest.Wait()
			testkit.Equal(t, testkit.Must(m.Node.Paths.LoadMembership()).Cluster.Settings.Disabled, []string{addon})
		}
		disable(roster.HelmController)
		testkit.OK(t, context.Cause(run))
		disable(roster.CoreDNS)
		testkit.Equal(t, context.Cause(run), loop.ErrRestart)
	})
}

func TestServerThatIsMissingIsNamedUntilItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, a, _ := startAttachment(t, roster.Agent)
		m.Keeper.Missing.Set(map[string]error{"b": finding.New(finding.ConnectionRefused, "refused")})
		synctest.Wait()
		testkit.Contains(t, a.Env.Board.Current()[0].Text(), "muster node remove b")
		m.Keeper.Missing.Set(nil)
		synctest.Wait()
		testkit.Equal(t, looptest.Codes(a.Env), nil)
	})
}

func TestServersHearOfAFindingAtOnceAndTellTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, server := plantest.First(t, "a"), wire.Router{}
		env, _ := looptest.Env(t)
		var heard latest.Value[protocol.ReportRequest]
		var ahead latest.Value[time.Duration]
		protocol.Report.Handle(server, func(_ context.Context, report protocol.ReportRequest) (protocol.ReportReply, error) {
			heard.Set(report)
			return protocol.ReportReply{Time: time.Now().Add(ahead.Get())}, nil
		})
		testkit.Go(t, (&Reporter{
			Env: env, Node: m.Node, Ready: &latest.Value[bool]{}, Links: &m.Keeper.Links, CertificateEnd: time.Now,
			Servers: func() map[string]wire.Caller { return map[string]wire.Caller{"s1": looptest.Answering(server)} },
		}).Run)
		env.Board.Set("disk", finding.New(finding.DiskFull, "full"))
		synctest.Wait()
		testkit.Equal(t, heard.Get().Findings[0].Code, finding.DiskFull)
		ahead.Set(time.Hour)
		looptest.Pass(loop.CheckInterval)
		testkit.Equal(t, heard.Get().Findings[0].Code, finding.ClockSkew)
	})
}

func TestLANIsAskedOnlyWhileTheNodeIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, moved := plantest.First(t, "a b"), testkit.Must(address.Parse("192.0.2.77"))
		env, _ := looptest.Env(t)
		testkit.Go(t, (&Lookout{
			Env: env, Node: m.Node, Keeper: m.Keeper, Excluded: &latest.Value[bool]{}, Find: func(context.Context) []address.Endpoint { return []address.Endpoint{moved} },
		}).Run)
		looptest.Pass(3 * time.Hour)
		testkit.Equal(t, m.Keeper.Hints.Get(), nil)
		m.Keeper.Trouble.Set(finding.New(finding.NoRoute, "no route"))
		synctest.Wait()
		testkit.Equal(t, m.Keeper.Hints.Get(), []address.Endpoint{moved})
	})
}

func TestSpentTokensAreDeletedOnceAndWhereTheStateIsIsNoted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a")
		env, _ := looptest.Env(t)
		var spent latest.Value[bool]
		var tries atomic.Int64
		testkit.Go(t, (&Machine{Env: env, Node: m.Node, Record: m.Record, TokensSpent: spent.Get, Spending: &spent, ForgetTokens: func(context.Context, *config.Config) error {
			return map[int64]error{1: fs.ErrPermission}[tries.Add(1)]
		}}).Run)
		looptest.Pass(time.Minute)
		testkit.Equal(t, tries.Load(), 0)
		testkit.Equal(t, m.Node.Paths.LoadHomes()[0].Path, m.Node.Paths.Data)
		spent.Set(true)
		looptest.Pass(time.Minute)
		testkit.Equal(t, tries.Load(), 2)
	})
}
