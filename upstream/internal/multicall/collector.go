package multicall

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// Go's default lets a heap double between collections. That is right under
	// load, and wastes half the heap on a node that is doing nothing.
	busyGrowth = 100
	idleGrowth = 30
	// busyAllocation, in one period, is several times what an idle API server allocates.
	busyAllocation = 32 << 20
	period         = 10 * time.Second
)

// paceCollector keeps the heap tight while the process is idle, and hands back
// what its start, or a busy spell, has left behind.
func paceCollector() {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before uint64
	wasBusy := true
	for range time.Tick(period) {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		busy := now-before > busyAllocation
		switch {
		case busy && !wasBusy:
			debug.SetGCPercent(busyGrowth)
		case !busy && wasBusy:
			debug.SetGCPercent(idleGrowth)
			debug.FreeOSMemory()
		}
		before, wasBusy = now, busy
	}
}
