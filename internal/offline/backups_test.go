package offline

import (
	"testing"
	"testing/synctest"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestAListSaysWhenTheRunningNodeHasHadNoSay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := state.Paths{Data: t.TempDir(), Run: t.TempDir()}
		list := func() []*finding.Finding {
			return finding.Errors(listBackups(t.Context(), &config.Config{DataDir: node.Data}, node).Findings)
		}
		presence := testkit.Must(node.ShowPresence())
		testkit.Code(t, finding.Join(list()), finding.NotRunning)
		presence.Release()
		testkit.Equal(t, len(list()), 0)
	})
}
