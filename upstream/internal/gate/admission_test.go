package gate

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
)

func TestNodeGuard(t *testing.T) {
	plugins := admission.NewPlugins()
	watching(t, `{"undeletable": {"s1": "it is the only server"}}`).Register(plugins)
	guard, err := plugins.InitPlugin(PluginName, nil, admission.PluginInitializers{})
	check(t, err)
	server := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "s1"}}
	for name, c := range map[string]struct {
		operation             admission.Operation
		resource, name, group string
		old                   runtime.Object
		refusal               string
	}{
		"a kubelet creates a Node":  {admission.Create, "nodes", "a1", user.NodesGroup, nil, "a kubelet may not"},
		"a kubelet creates a pod":   {admission.Create, "pods", "a1", user.NodesGroup, nil, ""},
		"a server creates a Node":   {admission.Create, "nodes", "s1", "muster:supervisors", nil, ""},
		"an agent's Node goes":      {admission.Delete, "nodes", "a1", "muster:admins", nil, ""},
		"the server's Node goes":    {admission.Delete, "nodes", "s1", "muster:admins", nil, "it is the only server"},
		"every Node goes":           {admission.Delete, "nodes", "", "muster:admins", server, "it is the only server"},
		"a pod of that name goes":   {admission.Delete, "pods", "s1", "muster:admins", server, ""},
		"the server's Node changes": {admission.Update, "nodes", "s1", user.NodesGroup, server, ""},
	} {
		var err error
		if guard.Handles(c.operation) {
			err = guard.(admission.ValidationInterface).Validate(t.Context(), admission.NewAttributesRecord(
				nil, c.old, schema.GroupVersionKind{}, "", c.name, schema.GroupVersionResource{Version: "v1", Resource: c.resource}, "",
				c.operation, nil, false, &user.DefaultInfo{Groups: []string{c.group}}), nil)
		}
		if (err == nil) != (c.refusal == "") || (err != nil && !apierrors.IsForbidden(err)) || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}
