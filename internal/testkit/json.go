package testkit

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// HasJSON fails the test unless got says all that want does. Its objects may
// have more fields, which is how a format grows. The fields named in varying
// must be there and of the same type, and may have any value.
func HasJSON(t testing.TB, got, want string, varying ...string) {
	t.Helper()
	var gotValue, wantValue any
	OK(t, json.Unmarshal([]byte(got), &gotValue))
	OK(t, json.Unmarshal([]byte(want), &wantValue))
	if path := firstMismatch(gotValue, wantValue, varying); path != "" {
		t.Errorf("mismatch at %s\ngot  %s\nwant %s", path, got, want)
	}
}

func firstMismatch(got, want any, varying []string) (path string) {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for name, field := range want {
			if slices.Contains(varying, name) && fmt.Sprintf("%T", object[name]) == fmt.Sprintf("%T", field) {
				continue
			}
			if path := firstMismatch(object[name], field, varying); path != "" {
				return "." + name + path
			}
		}
	case []any:
		list, _ := got.([]any)
		if len(list) != len(want) {
			return ": the length"
		}
		for i := range want {
			if path := firstMismatch(list[i], want[i], varying); path != "" {
				return fmt.Sprintf("[%d]%s", i, path)
			}
		}
	default:
		if got != want {
			return ": the value"
		}
	}
	return ""
}
