package roster

import (
	"bytes"
	"encoding/json"
)

// WithUnknown returns a changed record together with those fields of the stored one that
// this build does not know. During an upgrade, older servers rewrite what newer ones wrote.
// understood is the stored record as this build encodes it.
func WithUnknown(changed, stored, understood json.RawMessage) json.RawMessage {
	if len(stored) == 0 || bytes.Equal(stored, understood) {
		return changed
	}
	var now, before, known map[string]json.RawMessage
	if json.Unmarshal(changed, &now) != nil || json.Unmarshal(stored, &before) != nil || json.Unmarshal(understood, &known) != nil || now == nil {
		return changed
	}
	kept := false
	for name, value := range before {
		if known[name] == nil && now[name] == nil {
			now[name], kept = value, true
		} else if known[name] != nil && now[name] != nil {
			merged := WithUnknown(now[name], value, known[name])
			now[name], kept = merged, kept || len(merged) != len(now[name])
		}
	}
	if !kept {
		return changed
	}
	merged, _ := json.Marshal(now)
	return merged
}
