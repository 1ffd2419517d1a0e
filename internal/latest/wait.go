package latest

import (
	"context"
	"reflect"
	"time"
)

// Sleep waits for the duration, or until one of the channels is ready. It
// reports whether ctx is still live.
func Sleep(ctx context.Context, duration time.Duration, wake ...<-chan struct{}) bool {
	// Under synctest, Go 1.26's race detector can crash on a timer that is due as it is first awaited.
	if duration <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(duration)
	defer timer.Stop()
	cases := []reflect.SelectCase{receive(timer.C), receive(ctx.Done())}
	for _, channel := range wake {
		cases = append(cases, receive(channel))
	}
	reflect.Select(cases)
	return ctx.Err() == nil
}

func receive(channel any) reflect.SelectCase {
	return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(channel)}
}
