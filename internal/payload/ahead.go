package payload

import "sync"

// Ahead is the programs of a node, on their way. Each function waits for its own.
type Ahead struct {
	// Datastore and Control return that program's path.
	Datastore, Control func() (string, error)
	Node               func() (Programs, error)
}

// UnpackAhead starts, among tasks, on the programs that a server and pods need. The rest are unpacked when they are asked for.
func UnpackAhead(tasks *sync.WaitGroup, root string, server, pods bool, reached func(step string)) Ahead {
	unpack := func(names ...string) (Programs, error) {
		defer reached("the program " + names[0] + " is unpacked")
		return Unpack(root, names...)
	}
	single := func(name string) func() (string, error) {
		return sync.OnceValues(func() (string, error) {
			programs, err := unpack(name)
			return programs.Path(name), err
		})
	}
	ahead := Ahead{Datastore: single(Datastore), Control: single(Control)}
	ahead.Node = sync.OnceValues(func() (Programs, error) {
		if server {
			// The API server takes longer to start than all that pods need, so its program has the cores first.
			_, _ = ahead.Control()
		}
		return unpack(NodeSet...)
	})
	if server {
		tasks.Go(func() { _, _ = ahead.Datastore() })
		tasks.Go(func() { _, _ = ahead.Control() })
	}
	if pods {
		tasks.Go(func() { _, _ = ahead.Node() })
	}
	return ahead
}
