package roster

import "testing"

func TestFieldsOfANewerBuildOutliveAChange(t *testing.T) {
	for _, c := range []struct{ changed, stored, understood, want string }{
		{`{"b":2,"a":1}`, `{"a":0}`, `{"a":0}`, `{"b":2,"a":1}`},
		{`{"a":1}`, `{"a":0,"cleared":true,"new":[1]}`, `{"a":0,"cleared":true}`, `{"a":1,"new":[1]}`},
		{`{"in":{"a":1}}`, `{"in":{"a":0,"new":2}}`, `{"in":{"a":0}}`, `{"in":{"a":1,"new":2}}`},
		{`{"a":1}`, ``, `null`, `{"a":1}`},
	} {
		if got := string(WithUnknown([]byte(c.changed), []byte(c.stored), []byte(c.understood))); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
