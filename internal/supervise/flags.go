package supervise

import (
	"maps"
	"slices"
	"strings"
)

// Flags renders a component's defaults under the user's own name=value pairs.
// A name that the user gives drops the default; repeats are all passed on.
func Flags(defaults map[string]string, own []string) []string {
	defaults = maps.Clone(defaults)
	var args []string
	for _, pair := range own {
		name, _, _ := strings.Cut(pair, "=")
		delete(defaults, name)
		args = append(args, "--"+pair)
	}
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		args = append(args, "--"+name+"="+defaults[name])
	}
	return args
}

// Value returns that of the last of the name=value pairs with the name.
func Value(pairs []string, name string) (value string, given bool) {
	for _, pair := range pairs {
		if rest, has := strings.CutPrefix(pair, name+"="); has {
			value, given = rest, true
		}
	}
	return value, given
}

// Without returns the pairs that have none of the names.
func Without(pairs []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(pairs), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(names, name)
	})
}
