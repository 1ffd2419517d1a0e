package node

import (
	"sync"

	"muster/internal/payload"
	"muster/internal/roster"
)

// programs are unpacked in the background. Each function waits for its set.
type programs struct {
	datastore, control, node func() (payload.Programs, error)
}

// unpack starts on the programs that the plan needs, while the node founds or joins.
func (n *node) unpack(p *plan) programs {
	root := p.paths.Programs()
	set := func(after func() (payload.Programs, error), names ...string) func() (payload.Programs, error) {
		return sync.OnceValues(func() (payload.Programs, error) {
			if after != nil && p.role == roster.Server {
				_, _ = after()
			}
			defer n.reached("the program " + names[0] + " is unpacked")
			return payload.Unpack(root, names...)
		})
	}
	unpacked := programs{datastore: set(nil, payload.Datastore), control: set(nil, payload.Control)}
	// The API server takes longer to start than all that pods need, so its program has the cores first.
	unpacked.node = set(unpacked.control, payload.NodeSet...)
	if p.role == roster.Server {
		n.tasks.Go(func() { _, _ = unpacked.datastore() })
		n.tasks.Go(func() { _, _ = unpacked.control() })
	}
	if !p.noPods {
		n.tasks.Go(func() { _, _ = unpacked.node() })
	}
	return unpacked
}
