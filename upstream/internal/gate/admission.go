package gate

import (
	"context"
	"errors"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
)

// PluginName is the gate's name among the admission plugins.
const PluginName = "MusterRoster"

// Register adds the plugin that keeps Nodes in step with the roster: kubelets
// may not create them, and the Node of a server that is needed cannot be deleted.
func (g *Gate) Register(plugins *admission.Plugins) {
	plugins.Register(PluginName, func(io.Reader) (admission.Interface, error) {
		return nodeGuard{admission.NewHandler(admission.Create, admission.Update, admission.Delete), g}, nil
	})
}

type nodeGuard struct {
	*admission.Handler
	gate *Gate
}

func (n nodeGuard) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetResource().GroupResource() != (schema.GroupResource{Resource: "nodes"}) || a.GetSubresource() != "" || a.GetOperation() == admission.Update {
		return nil
	}
	if a.GetOperation() == admission.Create {
		if slices.Contains(a.GetUserInfo().GetGroups(), user.NodesGroup) {
			return admission.NewForbidden(a, errors.New("servers create Nodes from the roster; a kubelet may not"))
		}
		return nil
	}
	name := a.GetName()
	// In a deletion of the whole collection, only the object itself has the name.
	if node, ok := a.GetOldObject().(interface{ GetName() string }); ok {
		name = node.GetName()
	}
	if reason, stays := n.gate.current.Load().Undeletable[name]; stays {
		return admission.NewForbidden(a, errors.New(reason))
	}
	return nil
}
