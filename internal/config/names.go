package config

import (
	"maps"
	"slices"
	"strings"
)

// ArgumentNames leaves out the values, which may be secrets.
func ArgumentNames(arguments Values) string {
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(arguments)) {
		var names []string
		for _, argument := range arguments[key] {
			names = append(names, ArgumentName(argument))
		}
		settings = append(settings, key+" "+strings.Join(slices.Compact(names), ", "))
	}
	return strings.Join(settings, "; ")
}
