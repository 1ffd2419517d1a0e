package api

import (
	"encoding/json"
	"testing"

	"muster/internal/testkit"
)

func TestAServerTokenIsForOneUseUnlessAskedOtherwise(t *testing.T) {
	for asked, want := range map[string]int{
		`{"Role": "server"}`: 1, `{"Role": "server", "Uses": 3}`: 3, `{"Role": "server", "Uses": 0}`: 0,
		`{"Role": "agent"}`: 0, `{"Role": "agent", "Uses": 1}`: 1,
	} {
		var request TokenRequest
		testkit.OK(t, json.Unmarshal([]byte(asked), &request))
		if got := request.Record([]byte("a secret")).MaxUses; got != want {
			t.Errorf("%s admits %d, want %d", asked, got, want)
		}
	}
}
