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
	set := func(names ...string) func() (payload.Programs, error) {
		return sync.OnceValues(func() (payload.Programs, error) {
			defer n.reached("the program " + names[0] + " is unpacked")
			return payload.Unpack(root, names...)
		})
	}
	unpacked := programs{datastore: set(payload.Datastore), control: set(payload.Control), node: set(payload.NodeSet...)}
	if p.role == roster.Server {
		n.tasks.Go(func() { _, _ = unpacked.datastore() })
		n.tasks.Go(func() { _, _ = unpacked.control() })
	}
	if !p.noPods {
		n.tasks.Go(func() { _, _ = unpacked.node() })
	}
	return unpacked
}
