package protocol

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

const name Request[wire.None, string] = "name"

func answering(reply string, after time.Duration, err error) wire.Router {
	router := wire.Router{}
	name.Handle(router, func(ctx context.Context, _ wire.None) (string, error) {
		latest.Sleep(ctx, after)
		return reply, cmp.Or(ctx.Err(), err)
	})
	return router
}

func TestWhoseAnswerCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, old := t.Context(), wire.Router{}
		well, slow := answering("well", 0, nil), answering("slow", time.Minute, nil)
		troubled, refusing := answering("", 0, finding.New(finding.QuorumLost, "lost")), answering("", 0, finding.New(finding.PeerUnreachable, "cut"))

		testkit.Equal(t, name.AskAll(ctx, looptest.Callers(slow, troubled, old, well)(), wire.None{}), []string{"well"})
		testkit.Equal(t, testkit.Must(name.AskAny(ctx, looptest.Callers(slow, troubled, old, well)(), wire.None{})), "well")
		testkit.Code(t, testkit.Err(name.AskAny(ctx, looptest.Callers(refusing, well)(), wire.None{})), finding.PeerUnreachable)
		testkit.Code(t, testkit.Err(name.AskFirst(ctx, looptest.Callers(old, well)(), wire.None{})), finding.VersionSkew)
		testkit.Equal(t, testkit.Err(name.AskFirst(ctx, nil, wire.None{})), ErrNoLink)
		testkit.Code(t, ErrNoLink, finding.ConnectionLost)
	})
}
