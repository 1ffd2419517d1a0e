package admin

import (
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/keys"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestSocketSaysWhyItCannotActAsAServer(t *testing.T) {
	removed := finding.New(finding.NodeRemoved, "removed")
	for name, c := range map[string]struct {
		prepare func(*Socket, plantest.Member)
		want    finding.Code
	}{
		"an agent":        {func(s *Socket, _ plantest.Member) { s.Role = roster.Agent }, finding.NotAllowed},
		"with no disk":    {func(s *Socket, _ plantest.Member) { s.Env.Board.Set("state", finding.New(finding.DataMissing, "gone")) }, finding.DataMissing},
		"not started yet": {func(*Socket, plantest.Member) {}, finding.QuorumLost},
		"with no quorum": {func(s *Socket, _ plantest.Member) {
			s.Server = holding(&Server{Gated: &latest.Value[*roster.State]{}})
		}, finding.QuorumLost},
		"removed": {func(s *Socket, m plantest.Member) {
			s.Local = holding(&Local{Record: state.NewRecord(m.Node.Paths, state.Membership{Removed: removed})})
		}, finding.NodeRemoved},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				env, ctx := looptest.Env(t)
				socket := &Socket{Env: env, Role: roster.Server, Started: time.Now(), Local: holding[*Local](nil), Server: holding[*Server](nil)}
				c.prepare(socket, plantest.First(t, "a"))
				node := looptest.Answering(socket.operations())
				testkit.Code(t, node.Call(ctx, string(api.ListTokens), nil, nil), c.want)
				testkit.Code(t, node.Call(ctx, "from-the-future", nil, nil), finding.VersionSkew)
			})
		})
	}
}

func holding[T any](value T) *latest.Value[T] {
	held := &latest.Value[T]{}
	held.Set(value)
	return held
}

func TestServerPerformsOperationsWithNoProcessBehindIt(t *testing.T) {
	m := plantest.First(t, "a")
	env, ctx := looptest.Env(t)
	ring := &keys.Ring{Env: env, Node: m.Node, Record: m.Record, Keeper: m.Keeper, Trust: keys.NewTrust(m.Record), Others: looptest.Callers()}
	testkit.OK(t, ring.Load(ctx))
	node := looptest.Answering((&Server{Tokens: &Tokens{Node: m.Node, Roster: m.Roster, Ring: ring}}).operations())

	var made api.NewToken
	var list api.Tokens
	testkit.OK(t, node.Call(ctx, string(api.CreateToken), api.TokenRequest{Role: roster.Server}, &made))
	testkit.OK(t, node.Call(ctx, string(api.RevokeToken), " "+made.Text+"\r\n", nil))
	testkit.OK(t, node.Call(ctx, string(api.ListTokens), nil, &list))
	testkit.Equal(t, []any{list.Tokens[0].ID, list.Tokens[0].State, list.Tokens[0].MaxUses}, []any{made.ID, "revoked", 1})
	testkit.Omits(t, testkit.JSON(list)+testkit.JSON(m.Roster.Latest.Get().Tokens), made.Text)
}
