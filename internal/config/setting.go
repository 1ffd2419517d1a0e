package config

import (
	"slices"
	"strings"
)

// shape is how many values a setting holds, and how its sources combine.
type shape int

const (
	single shape = iota
	toggle
	// group is several items that make one answer, such as a dual-stack pair.
	// A flag replaces the file's.
	group
	// list is independent items. A flag adds to the file's.
	list
	// arguments is a list whose items may contain commas.
	arguments
)

func (s shape) holdsMany() bool { return s >= group }

// setting declares a flag, its variable and its key in the config file.
type setting struct {
	key         string
	short       string
	placeholder string
	help        string
	byDefault   string
	shape       shape

	serverOnly bool
	// alsoFlagOf lists the scopes beyond Server and Agent that offer the flag.
	alsoFlagOf []Scope
	// otherVariable is a second name of the same standing as the usual one.
	otherVariable string
	// k3sVariable is read where Muster's own variables are unset.
	k3sVariable string

	// private values are never quoted in a finding.
	private bool
	// neverBlank settings would do harm by falling back to their default when
	// a template leaves them empty.
	neverBlank bool
	// fileOf is the key of the secret that this setting supplies from a file.
	fileOf string
	// k3sOnly settings are recognised, and left out of help and suggestions.
	k3sOnly bool

	// apply checks one item and stores it. Its error does not quote the item.
	apply func(c *Config, text string) error
}

const (
	configKey      = "config"
	variablePrefix = "MUSTER_"
)

var allSettings = slices.Concat(settings, k3sSettings())

func lookup(key string) *setting {
	i := slices.IndexFunc(allSettings, func(s *setting) bool { return s.key == key })
	if i < 0 {
		return nil
	}
	return allSettings[i]
}

func (s *setting) variables() []string {
	names := []string{variablePrefix + strings.ToUpper(strings.ReplaceAll(s.key, "-", "_"))}
	if s.otherVariable != "" {
		names = append(names, s.otherVariable)
	}
	return names
}

func (s *setting) allowedIn(scope Scope) bool { return !s.serverOnly || scope != Agent }
