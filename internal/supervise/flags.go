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
