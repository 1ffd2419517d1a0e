package logbook

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// Timeline notes when each step of a start was first reached.
type Timeline struct {
	mu    sync.Mutex
	steps []string
	at    map[string]time.Duration
}

// Note records a step, unless it has been reached before.
func (t *Timeline) Note(step string, at time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.at == nil {
		t.at = map[string]time.Duration{}
	}
	if _, noted := t.at[step]; !noted {
		t.steps, t.at[step] = append(t.steps, step), at
	}
}

// Text has a line for each step: its time, the time since the one before, and its name.
func (t *Timeline) Text() Block {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines strings.Builder
	var before time.Duration
	for _, step := range t.steps {
		fmt.Fprintf(&lines, "    %6.2f s  %+6.2f  %s\n", t.at[step].Seconds(), (t.at[step] - before).Seconds(), step)
		before = t.at[step]
	}
	return Block(lines.String())
}
