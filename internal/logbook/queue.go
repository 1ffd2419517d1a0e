package logbook

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const (
	// mostQueued lines wait for a console or a disk that does not take them. Later ones are counted, and dropped.
	mostQueued = 4096
	// flushPatience is how long the end of a run waits for them.
	flushPatience = 2 * time.Second
)

// queue is a writer that never waits, so that a terminal under Ctrl-S or a full pipe stops no loop.
type queue struct {
	lines           chan string
	dropped         atomic.Int64
	closing, closed chan struct{}
}

func newQueue(out io.Writer) *queue {
	q := &queue{lines: make(chan string, mostQueued), closing: make(chan struct{}), closed: make(chan struct{})}
	go q.drain(out)
	return q
}

func (q *queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- string(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *queue) drain(out io.Writer) {
	defer close(q.closed)
	for open := true; open || len(q.lines) > 0; {
		select {
		case line := <-q.lines:
			fmt.Fprint(out, line)
		case <-q.closing:
			open = false
		}
		if len(q.lines) == 0 && q.dropped.Load() > 0 {
			fmt.Fprintf(out, "… %d lines are missing here, since this output did not take them in time\n", q.dropped.Swap(0))
		}
	}
}

// close reports whether all has been written.
func (q *queue) close() bool {
	close(q.closing)
	select {
	case <-q.closed:
		return true
	case <-time.After(flushPatience):
		return false
	}
}
