package fleet

import (
	"strings"
	"testing"

	"muster/internal/api"
	"muster/internal/finding"
)

func TestNoServerRestartsAtTheCostOfTheQuorum(t *testing.T) {
	// A bar parts the lists of several servers. The one to restart is a.
	for views, refused := range map[string]bool{
		"a":                        false,
		"a b":                      false,
		"a b c":                    false,
		"a b c:offline":            true,
		"a b c:broken":             true,
		"a b c | a b c:broken":     true,
		"a b c | a b c:unreached":  true,
		"a:broken b c":             false,
		"a b c agent:offline":      false,
		"a b c d e:broken":         false,
		"a b c d:offline e:broken": true,
	} {
		var lists []api.Members
		for view := range strings.SplitSeq(views, "|") {
			var list api.Members
			for word := range strings.FieldsSeq(view) {
				name, trait, _ := strings.Cut(word, ":")
				list.Members = append(list.Members, api.Member{Name: name, Voter: name != "agent", Online: trait != "offline", EtcdDown: trait == "broken"})
				if trait == "unreached" {
					list.VotersDown = append(list.VotersDown, name)
				}
			}
			lists = append(lists, list)
		}
		if err := checkRestart("a", lists); finding.Is(err, finding.QuorumAtRisk) != refused {
			t.Errorf("%q: %v", views, err)
		}
	}
}
