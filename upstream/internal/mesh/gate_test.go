package mesh

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAReaderIsHeldBackOnlyByPacketsThatAreInside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, buffers := newGate(), [][]byte{{0}}
		await := g.reader()
		read := func(count int, queued bool) time.Duration {
			began := time.Now()
			for range count {
				if queued {
					buffers[0] = []byte{0}
				}
				await(buffers)
			}
			return time.Since(began)
		}
		garbage, filling := read(10*mostInside, false), read(mostInside, true)
		time.AfterFunc(time.Millisecond, func() { g.leave(1) })
		if behindOne, behindDropped := read(1, true), read(1, true); garbage+filling != 0 || behindOne != time.Millisecond || behindDropped != stalled {
			t.Errorf("it waited %v, %v, %v and %v", garbage, filling, behindOne, behindDropped)
		}
	})
}
