package latest_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/latest"
	"muster/internal/testkit"
)

func fired(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func TestChangedFiresAtTheNextSet(t *testing.T) {
	var value latest.Value[int]
	first, second := value.Changed(), value.Changed()
	testkit.Equal(t, fired(first), false)
	value.Set(1)
	testkit.Equal(t, []bool{fired(first), fired(second), fired(value.Changed())}, []bool{true, true, false})
}

func TestReaderNeverMissesTheLastValue(t *testing.T) {
	const writers = 200
	var value latest.Value[int]
	var writing sync.WaitGroup
	for range writers {
		writing.Go(func() { value.Update(func(n int) int { return n + 1 }) })
	}
	testkit.Await(t, &value, func(n int) bool { return n == writers })
	writing.Wait()
}

func TestAwaitPrefersTheValueToAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var value latest.Value[bool]
	testkit.Equal(t, testkit.Err(value.Await(ctx, latest.True)), context.Canceled)
	value.Set(true)
	testkit.OK(t, testkit.Err(value.Await(ctx, latest.True)))
}

func TestSleepEndsAtWhateverComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, wake := time.Now(), make(chan struct{})
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		time.AfterFunc(2*time.Second, func() { close(wake) })
		testkit.Equal(t, latest.Sleep(ctx, time.Second, wake), true)
		testkit.Equal(t, time.Since(start), time.Second)
		testkit.Equal(t, latest.Sleep(ctx, time.Hour, nil, wake), true)
		testkit.Equal(t, time.Since(start), 2*time.Second)
		testkit.Equal(t, latest.Sleep(ctx, time.Hour), false)
		testkit.Equal(t, time.Since(start), 3*time.Second)
	})
}
