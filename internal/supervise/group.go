package supervise

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"muster/internal/finding"
	"muster/internal/latest"
)

// Group is a set of children that stop in the reverse of the order in which they started.
type Group struct {
	Log    *slog.Logger
	Board  *finding.Board
	LogDir string
	// Echo copies the children's output into Log, besides their own files.
	Echo bool
	// Reached, if set, hears that a child has been started, and that it is ready.
	Reached func(step string)
	// Mend, if set, repairs the programs of a child that has failed twice in a row.
	Mend func() error

	mu       sync.Mutex
	children []*Child
}

// Start runs the process, and keeps it running until Stop. It does not wait: to
// order two children, wait for the first to be Ready.
func (g *Group) Start(process Process) *Child {
	ctx, stop := context.WithCancel(context.Background())
	child := &Child{process: process, group: g, stop: stop, stopped: make(chan struct{})}
	child.State.Set(Status{Name: process.Name})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.children = append(g.children, child)
	go child.keepRunning(ctx)
	return child
}

// Stop ends every child, last first, and waits for each.
func (g *Group) Stop() {
	for _, child := range slices.Backward(g.snapshot()) {
		child.Stop()
	}
}

// Statuses describes the children, in the order in which they started.
func (g *Group) Statuses() []Status {
	statuses := []Status{}
	for _, child := range g.snapshot() {
		statuses = append(statuses, child.State.Get())
	}
	return statuses
}

// Ready returns once each of the children has been ready, or has been stopped.
func (g *Group) Ready(ctx context.Context) error {
	for _, child := range g.snapshot() {
		if err := child.await(ctx, func(status Status) bool { return status.Ready }); err != nil {
			return err
		}
	}
	return nil
}

// Named returns nil if there is no such child.
func (g *Group) Named(name string) *Child {
	children := g.snapshot()
	if i := slices.IndexFunc(children, func(child *Child) bool { return child.process.Name == name }); i >= 0 {
		return children[i]
	}
	return nil
}

func (g *Group) snapshot() []*Child {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.children)
}

// Status is a child's condition. Its JSON form is part of `muster status`.
type Status struct {
	Name     string `json:"name"`
	PID      int    `json:"pid"`
	Ready    bool   `json:"ready"`
	Restarts int    `json:"restarts"`
	// Hung is set, and Ready is not, while the process exists and does not work.
	Hung bool `json:"hung,omitempty"`
}

// Child is one supervised process.
type Child struct {
	State latest.Value[Status]

	process Process
	group   *Group
	stop    context.CancelFunc
	stopped chan struct{}
	// endRun ends the present process, and leaves the child to start another.
	endRun atomic.Pointer[context.CancelFunc]
	// leaving is set by Stop.
	leaving atomic.Bool
}

// Status is State, to read.
func (c *Child) Status() latest.View[Status] { return &c.State }

// Ready waits until the child is ready, through as many restarts as that takes.
func (c *Child) Ready(ctx context.Context) error {
	_, err := c.State.Await(ctx, func(status Status) bool { return status.Ready })
	return err
}

// Restart ends the present process and starts another. That counts as no failure.
func (c *Child) Restart() {
	if end := c.endRun.Load(); end != nil {
		(*end)()
	}
}

// Cycle is Restart, and waits until a process that started afterwards is ready, or the child has been stopped.
func (c *Child) Cycle(ctx context.Context) error {
	before := c.State.Get().PID
	c.Restart()
	return c.await(ctx, func(status Status) bool { return status.Ready && status.PID != before })
}

// await also returns once the child has been stopped.
func (c *Child) await(ctx context.Context, ok func(Status) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready := make(chan error, 1)
	go func() {
		_, err := c.State.Await(ctx, ok)
		ready <- err
	}()
	select {
	case err := <-ready:
		return err
	case <-c.stopped:
		return nil
	}
}

// Stop ends the child, waits for it, and takes it out of its group.
func (c *Child) Stop() {
	c.leaving.Store(true)
	c.stop()
	<-c.stopped
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	c.group.children = slices.DeleteFunc(c.group.children, func(other *Child) bool { return other == c })
}
