package multicall

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// How far, in percent, the heap may grow between collections.
const (
	// Go's default is right under load, and wastes half the heap on a node that is doing nothing.
	busyGrowth = 100
	idleGrowth = 10
	// Most of what a start keeps is kept for good. Go never moves it, so the
	// gaps that garbage leaves in between are never handed back.
	startGrowth = 40
)

const (
	// busyAllocation, within window seconds, is several times what an idle API server allocates.
	busyAllocation = 32 << 20
	window         = 10
	// longestStart, in seconds, is for a process that never comes to rest.
	longestStart = 30
)

// pacer chooses the growth. Its zero value is for a process that has just started.
type pacer struct {
	// totals holds the bytes allocated by each of the last seconds.
	totals  [window]uint64
	seconds int
	rested  bool
}

// next is called once a second, with all that has been allocated so far.
func (p *pacer) next(total uint64) (growth int) {
	oldest := &p.totals[p.seconds%window]
	busy := total-*oldest > busyAllocation
	*oldest = total
	p.seconds++
	switch {
	case !busy && p.seconds >= window:
		p.rested = true
		return idleGrowth
	case !p.rested && p.seconds < longestStart:
		return startGrowth
	}
	return busyGrowth
}

// paceCollector keeps the heap tight while the process is idle, and hands back
// what its start, or a busy spell, has left behind.
func paceCollector() {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var pace pacer
	growth := startGrowth
	debug.SetGCPercent(growth)
	for range time.Tick(time.Second) {
		metrics.Read(allocated)
		if next := pace.next(allocated[0].Value.Uint64()); next != growth {
			growth = next
			debug.SetGCPercent(growth)
			if growth == idleGrowth {
				debug.FreeOSMemory()
			}
		}
	}
}
