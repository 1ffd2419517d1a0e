package host

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"muster/internal/latest"
)

// How far, in percent, the heap may grow between collections. At rest it is mostly the buffers
// of sessions, which last long. In a rush of joins, a third of the time would go to passing over them.
const (
	calmGrowth = 30
	rushGrowth = 150
	// rushAllocation, in a second, is several times what a server with a thousand idle members allocates.
	rushAllocation = 12 << 20
	// calmAfter is the number of seconds without a rush that end one.
	calmAfter = 5
)

// PaceCollector runs until ctx ends.
func PaceCollector(ctx context.Context) {
	debug.SetGCPercent(calmGrowth)
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before uint64
	for calm := calmAfter; latest.Sleep(ctx, time.Second); {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-before > rushAllocation {
			calm = 0
			debug.SetGCPercent(rushGrowth)
		} else if calm++; calm == calmAfter {
			debug.SetGCPercent(calmGrowth)
			debug.FreeOSMemory()
		}
		before = now
	}
}
