package kube

import (
	"encoding/json"
	"testing"

	"muster/internal/roster"
	"muster/internal/testkit"
)

type marks = map[string]string

func TestOnlyWhatTheNodeHasChangedIsApplied(t *testing.T) {
	for name, c := range map[string]struct {
		present, own, wanted marks
		described            bool
		onNode, nowOwn       marks
		others               []string
	}{
		"added, changed and removed":         {marks{"a": "1", "b": "1"}, marks{"a": "1", "b": "1"}, marks{"a": "2", "c": ""}, true, marks{"a": "2", "c": ""}, marks{"a": "2", "c": ""}, nil},
		"removed by somebody else":           {marks{}, marks{"a": "1"}, marks{"a": "1"}, true, marks{}, marks{"a": "1"}, nil},
		"changed by somebody else":           {marks{"a": "x", "b": "x"}, marks{"a": "1", "b": "1"}, marks{"a": "2"}, true, marks{"a": "x", "b": "x"}, marks{}, []string{"a"}},
		"asking does not make another's own": {marks{"a": "1"}, nil, marks{"a": "1"}, true, marks{"a": "1"}, marks{}, nil},
		"flags of an old join":               {marks{"a": "1", "b": "1"}, marks{"a": "1", "b": "1"}, marks{"b": "2"}, false, marks{"a": "1", "b": "2"}, marks{"b": "2"}, nil},
	} {
		onNode, nowOwn, others := reconcile(c.present, c.own, c.wanted, c.described)
		testkit.Equal(t, []any{name, onNode, nowOwn, others}, []any{name, c.onNode, c.nowOwn, c.others})
	}
}

func TestAgentGetsNoReservedLabelAndKeepsOthersTaints(t *testing.T) {
	const reserved = "node-restriction.kubernetes.io/vault"
	member := &roster.Member{Peer: roster.Peer{Role: roster.Agent}, Described: true, Taints: []string{"old:NoSchedule", "gpu=1:NoSchedule"}}
	var node markedNode
	testkit.OK(t, json.Unmarshal([]byte(`{"metadata": {"resourceVersion": "7"}, "spec": {"taints": [
		{"key": "old", "effect": "NoSchedule"}, {"key": "gpu", "value": "1", "effect": "NoSchedule"}, {"key": "held", "effect": "NoExecute", "timeAdded": "then"}]}}`), &node))
	patch, labels, taints, reply := planMarks(member, node, Description{Labels: marks{reserved: "1", "rack": "2"}, Taints: []string{"gpu=2:NoSchedule", "held:NoExecute"}, ProviderID: "cloud://1"})
	testkit.Equal(t, testkit.JSON(patch), `{"metadata":{"labels":{"rack":"2"},"resourceVersion":"7"},"spec":{"providerID":"cloud://1","taints":`+
		`[{"effect":"NoExecute","key":"held","timeAdded":"then"},{"effect":"NoSchedule","key":"gpu","value":"2"}]}}`)
	testkit.Equal(t, []any{labels, taints, reply}, []any{marks{"rack": "2"}, []string{"gpu=2:NoSchedule"}, Described{Reserved: []string{reserved + "=1"}}})
}
