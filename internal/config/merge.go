package config

import (
	"cmp"
	"slices"
	"strings"

	"muster/internal/finding"
)

// level orders sources; the higher wins. Files count up from zero, in the order read.
type level int

const (
	k3sVariableLevel level = maxDropIns + 1 + iota
	variableLevel
	flagLevel
)

// value is text as the user typed it, and where.
type value struct{ text, origin string }

// assignment is what one source says about one setting.
type assignment struct {
	setting *setting
	values  []value
	origin  string
	level   level
	appends bool // written as key+
}

// items splits the values at commas, where the setting allows, and drops blanks.
// It stops once it is over the limit, as aliases can repeat a long value often.
func (a assignment) items() (items []value) {
	for _, v := range a.values {
		if len(items) > maxItems {
			break
		}
		texts := []string{v.text}
		if a.setting.shape == group || a.setting.shape == list {
			texts = strings.Split(v.text, ",")
		}
		for _, text := range texts {
			if text = strings.TrimSpace(text); text != "" {
				items = append(items, value{text, v.origin})
			}
		}
	}
	return items
}

func (a assignment) addsTo(earlier assignment) bool {
	repeatable := a.setting.shape == list || a.setting.shape == arguments
	return a.appends || repeatable && a.level == flagLevel && earlier.level < k3sVariableLevel
}

// merge returns the assignment that stands for each key. A secret and its file
// are one setting in two forms, so they compete under the secret's key.
func merge(assignments []assignment) (standing map[string]assignment, problems []*finding.Finding) {
	standing = map[string]assignment{}
	byLevel := func(a, b assignment) int { return cmp.Compare(a.level, b.level) }
	for _, a := range slices.SortedStableFunc(slices.Values(assignments), byLevel) {
		key := cmp.Or(a.setting.fileOf, a.setting.key)
		earlier, found := standing[key]
		switch {
		case found && earlier.level == a.level:
			problems = append(problems, invalid(a.origin, "%s and %s are both given", earlier.setting.key, a.setting.key).
				With("also at", "%s", earlier.origin).WithFix("remove one of the two"))
		case found && a.addsTo(earlier):
			a.values = slices.Concat(earlier.values, a.values)
		}
		standing[key] = a
	}
	return standing, problems
}
