package roster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestValidNames(t *testing.T) {
	for _, name := range []string{"a", "pi-4", "7", "node.example.com", strings.Repeat("a", 63)} {
		testkit.OK(t, roster.CheckName(name))
		withID := roster.WithID(name, "0123456789abcdef")
		testkit.OK(t, roster.CheckName(withID))
		testkit.Contains(t, withID, "-012345")
	}
	testkit.Equal(t, roster.WithID(strings.Repeat("a", 55)+".b", "0123456789abcdef"), strings.Repeat("a", 55)+"-012345")
}

func TestInvalidNameComesWithOneThatWouldDo(t *testing.T) {
	for name, suggestion := range map[string]string{
		"": "node-1", "Pi_4": "pi-4", "-edge-": "edge", "a..b": "a-b", "192.0.2.1": "192-0-2-1", "2001:db8::1": "2001-db8-1",
		"узел": "node-1", "a\nb": "a-b", strings.Repeat("a", 62) + "-b": strings.Repeat("a", 62),
	} {
		err := roster.CheckName(name)
		testkit.Code(t, err, finding.NameInvalid)
		testkit.Equal(t, finding.From(err).Fix, "add --node-name "+suggestion)
		testkit.OK(t, roster.CheckName(suggestion))
	}
}

func TestLabelsThatAnAgentMayGiveItself(t *testing.T) {
	for label, want := range map[string]finding.Code{
		"rack":                                  "",
		"example.com/gpu":                       "",
		"notkubernetes.io/x":                    "",
		"node-role.kubernetes.io/worker":        "",
		"node.kubernetes.io/instance-type":      "",
		"topology.kubernetes.io/zone":           "",
		"node-role.kubernetes.io/control-plane": finding.NotAllowed,
		"node-role.kubernetes.io/Master":        finding.NotAllowed,
		"node-role.kubernetes.io/etcd":          finding.NotAllowed,
		"node-restriction.kubernetes.io/pci":    finding.NotAllowed,
		"a.node-restriction.kubernetes.io/pci":  finding.NotAllowed,
		"kubernetes.io/hostname":                finding.NotAllowed,
		"sigs.k8s.io/x":                         finding.NotAllowed,
		"KUBERNETES.IO/hostname":                finding.ConfigInvalid,
		"two words":                             finding.ConfigInvalid,
	} {
		t.Run(label, func(t *testing.T) {
			labels := map[string]string{label: "true"}
			testkit.Code(t, roster.CheckLabels(roster.Agent, labels, nil), want)
			if want == finding.NotAllowed {
				testkit.OK(t, roster.CheckLabels(roster.Server, labels, nil))
			}
		})
	}
}

func TestLabelsAndTaintsAreBounded(t *testing.T) {
	labels := map[string]string{}
	for i := range 65 {
		labels[fmt.Sprint("l", i)] = ""
	}
	testkit.Code(t, roster.CheckLabels(roster.Server, labels, nil), finding.ConfigInvalid)
	testkit.Code(t, roster.CheckLabels(roster.Server, nil, slices.Repeat([]string{"a:NoSchedule"}, 33)), finding.ConfigInvalid)
}

func TestTaints(t *testing.T) {
	for text, want := range map[string]roster.Taint{
		"gpu:NoSchedule":            {Key: "gpu", Effect: "NoSchedule"},
		"example.com/a=b:NoExecute": {Key: "example.com/a", Value: "b", Effect: "NoExecute"},
	} {
		got, ok := roster.ParseTaint(text)
		testkit.Equal(t, got, want)
		testkit.Equal(t, ok, true)
	}
	for _, text := range []string{"", "gpu", "gpu:noschedule", ":NoSchedule", "a=b c:NoSchedule", "a:NoSchedule:b"} {
		testkit.Code(t, roster.CheckLabels(roster.Agent, nil, []string{text}), finding.ConfigInvalid)
	}
}
