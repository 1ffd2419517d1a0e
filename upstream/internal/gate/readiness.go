package gate

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/core"
)

// csiNodePending is a kubelet's reason until it has read its CSINode. If that fails, the reason is another.
const csiNodePending = "CSINode is not yet initialized"

// Admit keeps a Node Ready through its kubelet's restart. The kubelet's first report races with its reading of the
// CSINode, and if it wins, the Node's pods leave their Services until the next report, 10 s later.
func (nodeGuard) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	node, isNode := a.GetObject().(*core.Node)
	old, wasNode := a.GetOldObject().(*core.Node)
	if !isNode || !wasNode || a.GetSubresource() != "status" {
		return nil
	}
	now, before := readiness(node), readiness(old)
	if now != nil && before != nil && before.Status == core.ConditionTrue && strings.HasPrefix(now.Message, csiNodePending) {
		*now = *before
	}
	return nil
}

func readiness(node *core.Node) *core.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c core.NodeCondition) bool { return c.Type == core.NodeReady }); i >= 0 {
		return &node.Status.Conditions[i]
	}
	return nil
}
