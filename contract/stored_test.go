package contract

import (
	"encoding/json"
	"testing"
)

func TestWhatOutlivesAnUpgradeKeepsItsForm(t *testing.T) {
	for want, value := range map[string]any{
		`["member:","user:","/muster/v1/","muster/load-balancer"]`:                                                              []string{MemberHolder, UserHolder, OperationsPath, ServiceLBAnnotation},
		`{"group":"g","version":"v","resource":"r","kind":"k","namespace":"s","name":"n"}`:                                      Object{"g", "v", "r", "k", "s", "n"},
		`{"version":1,"open":["a"],"busy":["b"]}`:                                                                               ServiceLBReport{1, []string{"a"}, []string{"b"}},
		`{"pattern":"p","replacement":"r"}`:                                                                                     Rewrite{"p", "r"},
		`{"username":"u","password":"p","identityToken":"t"}`:                                                                   Auth{"u", "p", "t"},
		`{"ca":{"path":"a","text":"A"},"cert":{"path":"c","text":"C"},"key":{"path":"k","text":"K"},"insecureSkipVerify":true}`: TLS{PEM{"a", "A"}, PEM{"c", "C"}, PEM{"k", "K"}, true},
	} {
		if got, err := json.Marshal(value); err != nil || string(got) != want {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}
