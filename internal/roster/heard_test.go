package roster_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

type countedLoads struct {
	*rostertest.Backend
	loads int
}

func (c *countedLoads) Load(ctx context.Context) (roster.Snapshot, error) {
	c.loads++
	return c.Backend.Load(ctx)
}

func TestStoreReadsTheWholeRosterOnlyAfterAMissedCommit(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			random, lossy := rand.New(rand.NewPCG(seed, 0)), seed%2 == 1
			backend := &countedLoads{Backend: &rostertest.Backend{}}
			other, ours, missed := roster.NewStore(backend.Backend), roster.NewStore(backend), 0
			backend.Hearers = append(backend.Hearers, func(commit roster.Commit) {
				if lossy && random.IntN(10) == 0 {
					missed++
				} else {
					ours.Hear(commit)
				}
			})
			for step := range 100 {
				id, writer, removes := fmt.Sprint(random.IntN(8)), []*roster.Store{other, other, ours}[random.IntN(3)], random.IntN(3) == 0
				testkit.OK(t, writer.Update(t.Context(), func(s *roster.State) error {
					if s.Members[id] = (&roster.Member{Hardware: fmt.Sprint(step)}); removes {
						delete(s.Members, id)
					}
					return nil
				}))
				if random.IntN(4) == 0 {
					testkit.Equal(t, testkit.Must(ours.Current(t.Context())), testkit.Must(roster.NewStore(backend.Backend).Current(t.Context())))
				}
			}
			if backend.loads > 1+missed {
				t.Errorf("seed %d: %d loads, with %d commits missed", seed, backend.loads, missed)
			}
		})
	}
}
