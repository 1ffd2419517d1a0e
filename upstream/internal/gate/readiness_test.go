package gate

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/core"
)

func TestNodeStaysReadyWhileItsKubeletReadsTheCSINode(t *testing.T) {
	node := func(status core.ConditionStatus, message string) *core.Node {
		return &core.Node{Status: core.NodeStatus{Conditions: []core.NodeCondition{{Type: core.NodeDiskPressure}, {Type: core.NodeReady, Status: status, Message: message}}}}
	}
	for name, c := range map[string]struct {
		old     *core.Node
		message string
		want    core.ConditionStatus
	}{
		"a restart":                {node(core.ConditionTrue, ""), csiNodePending, core.ConditionTrue},
		"a restart with a warning": {node(core.ConditionTrue, ""), csiNodePending + ". WARNING: no swap", core.ConditionTrue},
		"another fault besides":    {node(core.ConditionTrue, ""), "[container runtime is down, " + csiNodePending + "]", core.ConditionFalse},
		"a CSINode that fails":     {node(core.ConditionTrue, ""), "failed to initialize CSINode: forbidden", core.ConditionFalse},
		"a node that was away":     {node(core.ConditionUnknown, ""), csiNodePending, core.ConditionFalse},
		"a new node":               {&core.Node{}, csiNodePending, core.ConditionFalse},
	} {
		reported := node(core.ConditionFalse, c.message)
		check(t, nodeGuard{}.Admit(t.Context(), admission.NewAttributesRecord(
			reported, c.old, schema.GroupVersionKind{}, "", "a1", schema.GroupVersionResource{Version: "v1", Resource: "nodes"}, "status", admission.Update, nil, false, nil), nil))
		if got := readiness(reported).Status; got != c.want {
			t.Errorf("%s: Ready is %s, want %s", name, got, c.want)
		}
	}
}
