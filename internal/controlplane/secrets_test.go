package controlplane

import (
	"testing"

	"muster/internal/finding"
	"muster/internal/pake"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestWhichSharedSecretsAreNew(t *testing.T) {
	const all, agents = roster.SharedForAll, roster.SharedForAgents
	members := roster.NewState()
	members.Tokens[all] = &roster.Token{ID: all, Verifier: testkit.Must(pake.Register("for all"))}
	for name, c := range map[string]struct {
		secrets       map[string]string
		held, refused bool
	}{
		"the same":                     {map[string]string{all: "for all"}, true, false},
		"a changed one":                {map[string]string{all: "another"}, false, false},
		"one more":                     {map[string]string{all: "for all", agents: "for agents"}, false, false},
		"agents get that of servers":   {map[string]string{agents: "for all"}, false, true},
		"and servers then get another": {map[string]string{agents: "for all", all: "another"}, false, false},
	} {
		if held, err := CompareSecrets(members, c.secrets); held != c.held || finding.Is(err, finding.ConfigInvalid) != c.refused {
			t.Errorf("%s: held is %v, with %v", name, held, err)
		}
	}
}
