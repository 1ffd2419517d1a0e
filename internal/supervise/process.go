// Package supervise runs upstream's components as children: started in order,
// restarted with backoff, and stopped in reverse.
package supervise

import (
	"context"
	"os"
)

// Process describes one child.
type Process struct {
	// Name labels its log file, its lines in the shared log and its findings. It
	// is also the child's argv[0], which selects the component in a multi-call program.
	Name string
	Path string
	Args []string
	// Env is added to a minimal environment. Of the supervisor's own variables a
	// child inherits PATH alone, so no token or proxy setting leaks into it.
	Env []string
	Dir string
	// Files become descriptors 3, 4 and so on.
	Files []*os.File
	// Prepare, if set, runs before every start, on the thread that the child inherits from. An error counts as a failed start.
	Prepare func(context.Context) error
	// LateArgs, if set, is called after Prepare, for arguments that only it could find out.
	LateArgs func() []string
	// Ready, if set, is called after every start until it returns nil. It may
	// block until the child is ready, and must return when its context ends.
	Ready func(context.Context) error
	// Lasting is for a child that outlives the supervisor, and Stop too. It names the socket on which the child listens, by which a later run adopts it.
	Lasting string
	// Relieves is for a child that, once ready, outlives the supervisor, Stop and Restart. It is never adopted: each that is started ends the last by itself.
	Relieves bool
	// KillUntilReady is for a child that does harm if it is asked to stop while it starts.
	KillUntilReady bool
	// Works, if set, has a child that is ready do a little of its job. It must not depend on any other
	// component, since a child that keeps failing it is killed.
	Works func(context.Context) error
}
