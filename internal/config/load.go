package config

import (
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"muster/internal/finding"
)

const (
	maxItems    = 256
	maxValue    = 4 << 10
	maxProblems = 20
)

// Load combines parsed flags, the environment (as os.Environ gives it) and the
// config files. It reads files and changes nothing. Its error joins a finding
// for each mistake; finding.All takes them apart.
func Load(flags *pflag.FlagSet, scope Scope, environ []string) (*Config, error) {
	return load(flags, scope, environ, scope < Local)
}

// LoadWithoutTokenFiles is Load for a node that has joined, and whose token file may since have been deleted.
func LoadWithoutTokenFiles(flags *pflag.FlagSet, scope Scope, environ []string) (*Config, error) {
	return load(flags, scope, environ, false)
}

func load(flags *pflag.FlagSet, scope Scope, environ []string, readTokenFiles bool) (*Config, error) {
	variables, variableProblems := fromVariables(environ, scope)
	typed, flagProblems := fromFlags(flags)
	assignments := slices.Concat(variables, typed)

	// Conflicts are reported by the second merge, which sees the files too.
	standing, _ := merge(assignments)
	file := value{text: DefaultFile}
	if named := standing[configKey].items(); len(named) > 0 {
		file = named[0]
	}
	written, fileProblems := fromFiles(file)

	assignments, mistakes := withoutBackupMistakes(slices.Concat(written, assignments), scope)
	c, valueProblems := build(assignments, scope, readTokenFiles)
	c.BackupMistakes = mistakes
	absolute, _ := filepath.Abs(file.text)
	c.recallFromDisk(scope, absolute)
	return unlessProblems(c, slices.Concat(flagProblems, variableProblems, fileProblems, valueProblems))
}

func unlessProblems(c *Config, problems []*finding.Finding) (*Config, error) {
	if len(problems) > 0 {
		return nil, finding.Join(problems[:min(len(problems), maxProblems)])
	}
	return c, nil
}

func build(assignments []assignment, scope Scope, readTokenFiles bool) (*Config, []*finding.Finding) {
	standing, problems := merge(assignments)
	c := &Config{origins: map[string]string{}, texts: &Values{}, items: &map[string][]value{}}
	for _, s := range allSettings {
		a, given := standing[s.key]
		items := a.items()
		switch {
		case given && !s.allowedIn(scope):
			problems = append(problems, invalid(a.origin, "%s is a setting of servers, and this is an agent", a.setting.key).
				WithFix("remove it here, and set it on the servers"))
		case given && len(items) == 0 && s.neverBlank:
			problems = append(problems, invalid(a.origin, "%s has no value", a.setting.key).
				WithFix("give it a value or remove it; put the value in quotes if it starts with a symbol such as # or &"))
		case len(items) > maxItems:
			problems = append(problems, invalid(a.origin, "%s has more than %d items", s.key, maxItems))
		case len(items) > 0:
			c.origins[s.key], c.origins[a.setting.key] = a.origin, a.origin
			(*c.texts)[a.setting.key], (*c.items)[s.key] = textsOf(items), slices.Clone(items)
			if s.takesNone() {
				if items = slices.DeleteFunc(items, isNone); len(items) == 0 && s.byDefault != "" {
					items = []value{{s.byDefault, "default"}}
				}
			}
			if readTokenFiles || a.setting.fileOf == "" {
				problems = append(problems, c.apply(a.setting, items)...)
			}
		case s.byDefault != "":
			problems = append(problems, c.apply(s, []value{{s.byDefault, "default"}})...)
		}
	}
	return c, problems
}

func (c *Config) apply(s *setting, items []value) (problems []*finding.Finding) {
	for _, item := range items {
		if len(item.text) > maxValue {
			problems = append(problems, invalid(item.origin, "the value of %s is longer than %d bytes", s.key, maxValue))
		} else if err := s.apply(c, item.text); err != nil {
			problems = append(problems, badValue(s, item, err))
		}
	}
	return slices.CompactFunc(problems, func(a, b *finding.Finding) bool { return a.Text() == b.Text() })
}
