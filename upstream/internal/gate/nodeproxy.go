package gate

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/kubernetes/pkg/apis/core"
)

// ProxyByAddress makes nodes/proxy work. Kubelets are dialled by their Node's name, which finds the
// tunnel. But that subresource refuses a name unless DNS has it, so it alone is shown an address.
func (g *Gate) ProxyByAddress(stock generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return wrappedStorage{stock, core.Resource("nodes"), func(nodes storage.Interface) storage.Interface { return proxiedNodes{nodes, g} }}
}

type proxiedNodes struct {
	storage.Interface
	gate *Gate
}

func (p proxiedNodes) Get(ctx context.Context, key string, options storage.GetOptions, into runtime.Object) error {
	err := p.Interface.Get(ctx, key, options, into)
	info, _ := request.RequestInfoFrom(ctx)
	if node, ok := into.(*core.Node); ok && info != nil && info.Resource == "nodes" && info.Subresource == "proxy" {
		if address := p.gate.current.Load().Addresses[node.Name]; address != "" {
			node.Status.Addresses = []core.NodeAddress{{Type: core.NodeHostName, Address: address}, {Type: core.NodeInternalIP, Address: address}}
		}
	}
	return err
}
