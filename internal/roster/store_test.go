package roster_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func addToken(id string) func(*roster.State) error {
	return func(s *roster.State) error { return s.AddToken(roster.Token{ID: id}) }
}

func TestTokenUsesAreExactWhenServersRace(t *testing.T) {
	const servers, machines, uses = 3, 40, 7
	w := newWorld()
	w.Tokens["t"] = &roster.Token{ID: "t", MaxUses: uses}
	for i := range machines {
		w.online[id(fmt.Sprint(i))] = true
	}
	_, backend := rostertest.Stored(w.State)
	var stores [servers]*roster.Store
	for i := range stores {
		stores[i] = roster.NewStore(backend)
	}
	outcomes := make([]error, machines)
	var racing sync.WaitGroup
	for i := range machines {
		racing.Go(func() {
			name := fmt.Sprint(i)
			outcomes[i] = stores[i%servers].Update(t.Context(), func(s *roster.State) error {
				// Yielding lets another server commit in between, even on one core.
				runtime.Gosched()
				return testkit.Err(s.Reserve(key(name), "t", rostertest.Agent(name), w.now, w.online))
			})
			if outcomes[i] == nil {
				outcomes[i] = stores[(i+1)%servers].Update(t.Context(), func(s *roster.State) error {
					return testkit.Err(s.Confirm(key(name), w.now, w.online))
				})
			}
		})
	}
	racing.Wait()
	refusals := finding.All(errors.Join(outcomes...))
	testkit.Equal(t, len(refusals), machines-uses)
	for _, refusal := range refusals {
		testkit.Code(t, refusal, finding.TokenUsedUp)
	}
	final := testkit.Must(stores[0].Current(t.Context()))
	testkit.Equal(t, final.Tokens["t"].Uses, uses)
	testkit.Equal(t, len(final.In(roster.Active)), uses+1)
}

func TestChangeRunsAgainAfterAnotherServersCommit(t *testing.T) {
	store, backend := rostertest.Stored(newWorld().State)
	var sawTheirs []bool
	testkit.OK(t, store.Update(t.Context(), func(s *roster.State) error {
		if sawTheirs = append(sawTheirs, s.Tokens["theirs"] != nil); len(sawTheirs) == 1 {
			testkit.OK(t, roster.NewStore(backend).Update(t.Context(), addToken("theirs")))
		}
		return addToken("ours")(s)
	}))
	testkit.Equal(t, sawTheirs, []bool{false, true})
	testkit.Equal(t, len(store.Latest.Get().Tokens), 3)
}

func TestFailedAndEmptyChangesWriteNothing(t *testing.T) {
	store, backend := rostertest.Stored(newWorld().State)
	before := store.Latest.Get()
	testkit.Code(t, store.Update(t.Context(), func(s *roster.State) error {
		clear(s.Members)
		return s.RevokeToken("absent", rostertest.Epoch)
	}), finding.NotFound)
	testkit.OK(t, store.Update(t.Context(), func(s *roster.State) error {
		s.Edit(id(founder), func(*roster.Member) {})
		s.Adjust(roster.Settings{})
		return nil
	}))
	testkit.Equal(t, testkit.Must(backend.Revision(t.Context())), before.Revision)
	testkit.Equal(t, len(store.Latest.Get().Members), 1)
}

func TestCatchingUpKeepsThePointersOfUnchangedRecords(t *testing.T) {
	store, backend := rostertest.Stored(newWorld().State)
	before := store.Latest.Get()
	testkit.OK(t, roster.NewStore(backend).Update(t.Context(), func(s *roster.State) error {
		delete(s.Tokens, openToken)
		return nil
	}))
	after := testkit.Must(store.Current(t.Context()))
	testkit.Equal(t, len(after.Tokens), 0)
	if after.Cluster != before.Cluster || after.Members[id(founder)] != before.Members[id(founder)] {
		t.Error("watchers would be sent records that have not changed")
	}
}

func TestOutageIsQuorumLostAndPasses(t *testing.T) {
	store, backend := rostertest.Stored(newWorld().State)
	backend.SetOutage(errors.New("no leader"))
	testkit.Code(t, store.Update(t.Context(), addToken("t")), finding.QuorumLost)
	testkit.Code(t, testkit.Err(store.Current(t.Context())), finding.QuorumLost)
	testkit.Equal(t, len(store.Latest.Get().Members), 1)
	backend.SetOutage(nil)
	testkit.OK(t, store.Update(t.Context(), addToken("t")))
}

func TestAQueueIsNotMistakenForAnOutage(t *testing.T) {
	for slow, want := range map[rostertest.Slow]finding.Code{
		{Commits: time.Second, Losing: true}:               finding.ServerBusy,
		{Loads: 4 * time.Second, Commits: 4 * time.Second}: finding.ServerBusy,
		{Commits: time.Hour}:                               finding.QuorumLost,
		{Loads: time.Hour}:                                 finding.QuorumLost,
	} {
		synctest.Test(t, func(t *testing.T) {
			_, slow.Backend = rostertest.Stored(newWorld().State)
			ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
			defer cancel()
			err := roster.NewStore(&slow).Update(ctx, addToken("t"))
			testkit.Code(t, err, want)
			testkit.Equal(t, roster.Delayed(err), true)
		})
	}
}

func TestSlowTransactionHoldsUpNoReaderAndNoImpatientWriter(t *testing.T) {
	store, _ := rostertest.Stored(newWorld().State)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.OK(t, store.Update(t.Context(), func(*roster.State) error {
		testkit.Code(t, store.Update(ended, addToken("t")), finding.QuorumLost)
		return testkit.Err(store.Current(testkit.Context(t)))
	}))
}

// inOneBatch holds the store busy until all of the changes wait, and returns their outcomes.
func inOneBatch(t *testing.T, store *roster.Store, changes ...func(*roster.State) error) []error {
	outcomes, release := make([]error, len(changes)), make(chan struct{})
	go func() { _ = store.Update(t.Context(), func(*roster.State) error { <-release; return nil }) }()
	for i, change := range changes {
		synctest.Wait()
		go func() { outcomes[i] = store.Update(t.Context(), change) }()
	}
	synctest.Wait()
	close(release)
	synctest.Wait()
	return outcomes
}

func TestWaitingChangesShareACommitAndFailAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := rostertest.Stored(newWorld().State)
		before := store.Latest.Get().Revision
		outcomes := inOneBatch(t, store, addToken("a"), func(s *roster.State) error {
			clear(s.Tokens)
			return s.RevokeToken("absent", rostertest.Epoch)
		}, func(s *roster.State) error { return s.RevokeToken("a", rostertest.Epoch) })
		testkit.OK(t, errors.Join(outcomes[0], outcomes[2]))
		testkit.Code(t, outcomes[1], finding.NotFound)
		testkit.Equal(t, store.Latest.Get().Revision, before+1)
		testkit.Equal(t, store.Latest.Get().Tokens["a"].Revoked, rostertest.Epoch)
	})
}

func TestAChangeThatSharesACopyIsAppliedOnce(t *testing.T) {
	use := func(s *roster.State) error {
		used := *s.Tokens[openToken]
		used.Uses++
		s.Tokens[openToken] = &used
		return nil
	}
	spoil := func(s *roster.State) error { return errors.Join(use(s), errors.New("refused")) }
	for name, changes := range map[string][]func(*roster.State) error{
		"none fails": {use, use}, "the first fails": {spoil, use, use}, "the last fails": {use, use, spoil}, "two fail": {use, spoil, use, spoil},
	} {
		synctest.Test(t, func(t *testing.T) {
			store, _ := rostertest.Stored(newWorld().State)
			before := store.Latest.Get().Tokens[openToken].Uses
			inOneBatch(t, store, changes...)
			if got := store.Latest.Get().Tokens[openToken].Uses - before; got != 2 {
				t.Errorf("when %s, two uses count as %d", name, got)
			}
		})
	}
}

func TestLargeChangesAreCommittedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := rostertest.Stored(newWorld().State)
		before := store.Latest.Get().Revision
		large := func(id string) func(*roster.State) error {
			return func(s *roster.State) error { return s.AddToken(roster.Token{ID: id, Verifier: make([]byte, 500_000)}) }
		}
		testkit.OK(t, errors.Join(inOneBatch(t, store, large("a"), large("b"))...))
		testkit.Equal(t, store.Latest.Get().Revision, before+2)
	})
}

func TestARefusalAfterALostRaceRestsOnTheNewestRoster(t *testing.T) {
	store, backend := rostertest.Stored(newWorld().State)
	rival, runs := roster.NewStore(backend), 0
	testkit.OK(t, store.Update(t.Context(), func(s *roster.State) error {
		switch runs++; runs {
		case 1:
			testkit.OK(t, rival.Update(t.Context(), addToken("first")))
			return addToken("ours")(s)
		case 2:
			testkit.OK(t, rival.Update(t.Context(), addToken("second")))
		}
		return s.RevokeToken("second", rostertest.Epoch)
	}))
	testkit.Equal(t, runs, 3)
}
