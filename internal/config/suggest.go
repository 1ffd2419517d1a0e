package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

const maxSuggestedWord = 256

// Suggest returns the candidate that word most likely misspells, whatever the
// letter case, or "" if nothing is close. The first of equals wins.
func Suggest(word string, candidates []string) string {
	if word == "" || len(word) > maxSuggestedWord {
		return ""
	}
	best, fewest := "", slipsAllowed(word)+1
	for _, candidate := range candidates {
		if slips := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); slips < fewest {
			best, fewest = candidate, slips
		}
	}
	return best
}

// slipsAllowed grows with the word, since two edits turn any short word into another.
func slipsAllowed(word string) int {
	switch {
	case len(word) <= 4:
		return 1
	case len(word) <= 11:
		return 2
	}
	return 3
}
