package loop_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestOnlyAFailureIsTriedAgainSoon(t *testing.T) {
	for name, c := range map[string]struct {
		outcome error
		// steps are those in a minute of a loop that is due every 25 s. early says whether the outcome is a finding at once.
		steps       int64
		early, late bool
	}{
		"all is well":        {nil, 3, false, false},
		"a standing warning": {finding.New(finding.DiskSlow, "slow").AsWarning(), 3, true, true},
		"a diagnosed error":  {finding.New(finding.DiskFull, "full"), 34, true, true},
		"any other error":    {io.ErrUnexpectedEOF, 34, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				env, _ := looptest.Env(t)
				var steps atomic.Int64
				stop := testkit.Go(t, func(ctx context.Context) {
					env.Keep(ctx, loop.New("step", 25*time.Second, func(context.Context) error {
						steps.Add(1)
						return c.outcome
					}))
				})
				looptest.Pass(time.Second)
				testkit.Equal(t, len(looptest.Codes(env)) > 0, c.early)
				looptest.Pass(59 * time.Second)
				testkit.Equal(t, len(looptest.Codes(env)) > 0, c.late)
				testkit.Equal(t, steps.Load(), c.steps)
				stop()
				testkit.Equal(t, looptest.Codes(env), nil)
			})
		})
	}
}

func TestRushOfChangesIsHandledInBatchesAndNoneIsMissed(t *testing.T) {
	for name, c := range map[string]struct {
		pace   time.Duration
		listed int
		want   []int
	}{
		"a small cluster":                {time.Millisecond, 10, []int{0, 1, 2, 3, 4, 5}},
		"many members":                   {time.Second, 0, []int{0, 3, 5}},
		"a step that reads many objects": {time.Millisecond, 1000, []int{0, 3, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				env, _ := looptest.Env(t)
				env.Pace = func() time.Duration { return c.pace }
				var value latest.Value[int]
				var seen []int
				stop := testkit.Go(t, func(ctx context.Context) {
					env.Keep(ctx, loop.New("step", time.Hour, func(ctx context.Context) error {
						loop.Listed(ctx, c.listed)
						seen = append(seen, value.Get())
						return nil
					}, &value))
				})
				for i := range 5 {
					looptest.Pass(300 * time.Millisecond)
					value.Set(i + 1)
				}
				looptest.Pass(time.Minute)
				stop()
				testkit.Equal(t, seen, c.want)
			})
		})
	}
}

func TestAWatchIsAFindingOnlyWhileItCannotBeKeptOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, _ := looptest.Env(t)
		var lasts atomic.Int64
		testkit.Go(t, func(ctx context.Context) {
			env.Keep(ctx, env.Watch("watch", func(ctx context.Context) error {
				latest.Sleep(ctx, time.Duration(lasts.Load()))
				return io.ErrUnexpectedEOF
			}))
		})
		for _, phase := range []struct {
			lasts    time.Duration
			findings int
		}{{20 * time.Second, 0}, {time.Second, 1}, {time.Hour, 0}} {
			lasts.Store(int64(phase.lasts))
			looptest.Pass(time.Minute)
			testkit.Equal(t, len(env.Board.Current()), phase.findings)
		}
	})
}

func TestLeadersWorkEndsWithTheLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lead latest.Value[roster.Lead]
		var begun, working atomic.Int64
		testkit.Go(t, func(ctx context.Context) {
			loop.WhileLeading(ctx, &lead, func(leading context.Context) {
				begun.Add(1)
				working.Add(1)
				<-leading.Done()
				working.Add(-1)
			})
		})
		for _, step := range []struct {
			lead           roster.Lead
			begun, working int64
		}{
			{roster.Lead{Leader: "other", Term: 1}, 0, 0}, {roster.Lead{Leader: "self", Term: 2, Own: true}, 1, 1}, {roster.Lead{Leader: "self", Term: 2, Own: true}, 1, 1},
			// Another has led in between, unseen.
			{roster.Lead{Leader: "self", Term: 4, Own: true}, 2, 1}, {roster.Lead{Term: 4}, 2, 0},
		} {
			lead.Set(step.lead)
			synctest.Wait()
			testkit.Equal(t, []int64{begun.Load(), working.Load()}, []int64{step.begun, step.working})
		}
	})
}

func TestStepIsTakenWhenItSaysThatItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, _ := looptest.Env(t)
		began := time.Now()
		var taken []time.Duration
		step, due := loop.WhenDue(func(context.Context) (time.Time, error) {
			if taken = append(taken, time.Since(began)); len(taken) > 1 {
				return time.Time{}, nil
			}
			return time.Now().Add(7 * time.Second), nil
		})
		stop := testkit.Go(t, func(ctx context.Context) { env.Keep(ctx, loop.New("step", time.Hour, step, due)) })
		looptest.Pass(time.Minute)
		stop()
		testkit.Equal(t, taken, []time.Duration{0, 7 * time.Second})
	})
}

func TestUntilShowsWhatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, ctx := looptest.Env(t)
		var mounted, passed atomic.Bool
		go func() {
			passed.Store(nil == env.Until(ctx, "disk", func(context.Context) error {
				return map[bool]error{false: finding.New(finding.DataMissing, "not there")}[mounted.Load()]
			}))
		}()
		looptest.Pass(time.Minute)
		testkit.Equal(t, looptest.Codes(env), []finding.Code{finding.DataMissing})
		mounted.Store(true)
		looptest.Pass(loop.LongestRetry)
		testkit.Equal(t, passed.Load() && looptest.Codes(env) == nil, true)
	})
}

func TestSymptomKeepsItsCode(t *testing.T) {
	for want, outcome := range map[finding.Code]error{
		finding.ServerBusy: loop.SymptomOf(finding.New(finding.ServerBusy, "queued"), roster.Unavailable),
		finding.QuorumLost: loop.SymptomOf(io.ErrUnexpectedEOF, roster.Unavailable),
	} {
		synctest.Test(t, func(t *testing.T) {
			env, _ := looptest.Env(t)
			testkit.Go(t, func(ctx context.Context) {
				env.Keep(ctx, loop.New("step", time.Hour, func(context.Context) error { return outcome }))
			})
			looptest.Pass(loop.Patience - time.Second)
			testkit.Equal(t, looptest.Codes(env), nil)
			looptest.Pass(loop.Patience)
			testkit.Equal(t, looptest.Codes(env), []finding.Code{want})
		})
	}
}

func TestAWarningThatIsASymptomShowsOnceItHasLasted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, _ := looptest.Env(t)
		steps := 0
		testkit.Go(t, func(ctx context.Context) {
			env.Keep(ctx, loop.New("step", time.Minute, func(context.Context) error {
				steps++
				return loop.Symptom(finding.New(finding.VolumeStuck, "stuck"))
			}))
		})
		looptest.Pass(time.Second)
		testkit.Equal(t, looptest.Codes(env), nil)
		looptest.Pass(2 * time.Minute)
		testkit.Equal(t, looptest.Codes(env), []finding.Code{finding.VolumeStuck})
		testkit.Equal(t, steps, 3)
	})
}
