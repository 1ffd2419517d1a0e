package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/spf13/pflag"

	"muster/internal/finding"
	"muster/internal/state"
)

// Values are settings as text, by key: what one program writes down for another to load.
type Values map[string][]string

func textsOf(items []value) (texts []string) {
	for _, item := range items {
		texts = append(texts, item.text)
	}
	return texts
}

func valuesOf(standing map[string]assignment) Values {
	values := Values{}
	for _, a := range standing {
		if items := a.items(); len(items) > 0 && a.setting.key != configKey {
			values[a.setting.key] = textsOf(items)
		}
	}
	return values
}

// Typed returns what the flags and the variables set, which Load has accepted.
// Paths are made absolute, since they will be read from another directory.
func Typed(flags *pflag.FlagSet, scope Scope, environ []string) Values {
	variables, _ := fromVariables(environ, scope)
	typed, _ := fromFlags(flags)
	standing, _ := merge(slices.Concat(variables, typed))
	values := valuesOf(standing)
	for key, texts := range values {
		texts[0] = lookup(key).portable(texts[0])
	}
	return values
}

// portable makes a path absolute, and leaves any other value as it is.
func (s *setting) portable(text string) string {
	if (s.placeholder == "FILE" || s.placeholder == "DIR") && (!s.takesNone() || !strings.EqualFold(text, None)) {
		text, _ = filepath.Abs(text)
	}
	return text
}

// ReadValues reads one config file. One that is absent sets nothing.
func ReadValues(path string) (Values, error) {
	text, err := readText(path, maxConfigFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(path, err)
	}
	assignments, problems := parseFile(path, text, 0)
	standing, _ := merge(assignments)
	return valuesOf(standing), finding.Join(problems)
}

// With returns v, with each of later's settings in the place of its own. A component's argument gives way only to one of its name, or to None.
func (v Values) With(later Values) Values {
	merged := Values{}
	maps.Copy(merged, v)
	for key, texts := range later {
		// A secret and its file are one setting.
		maps.DeleteFunc(merged, func(old string, _ []string) bool { return lookup(old).fileOf == key || lookup(key).fileOf == old })
		clears := slices.ContainsFunc(texts, func(text string) bool { return isNone(value{text: text}) })
		if lookup(key).shape == arguments && !clears {
			texts = append(slices.DeleteFunc(slices.Clone(merged[key]), func(old string) bool {
				return slices.ContainsFunc(texts, func(text string) bool { return ArgumentName(text) == ArgumentName(old) })
			}), texts...)
		}
		merged[key] = texts
	}
	return merged
}

// For returns those of the values that a node in that scope takes.
func (v Values) For(scope Scope) Values {
	taken := maps.Clone(v)
	maps.DeleteFunc(taken, func(key string, _ []string) bool { return !lookup(key).allowedIn(scope) })
	return taken
}

// DropIn renders the values as a file. Its lists add to those of earlier files, as flags do.
func (v Values) DropIn(comment string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "# %s\n", comment)
	for _, key := range slices.Sorted(maps.Keys(v)) {
		var content any = v[key]
		switch lookup(key).shape {
		case list, arguments:
			key += "+"
		case single, toggle:
			content = v[key][0]
		case group:
		}
		// JSON is YAML, and leaves nothing to be read as anything but text.
		encoded, _ := json.Marshal(content)
		fmt.Fprintf(&text, "%s: %s\n", key, encoded)
	}
	return text.String()
}

// Section is a block of settings inside another file.
type Section struct{ assignments []assignment }

// ParseSection reads a block by the config file's rules.
func ParseSection(path string, pairs []*ast.MappingValueNode) (Section, []*finding.Finding) {
	file := newYAMLFile(path, 0)
	file.readPairs(pairs)
	return Section{file.assignments}, file.problems
}

// Overlay checks and returns the settings of one node. Of those that are shared, an agent gets only what agents take.
func Overlay(scope Scope, shared, own Section) (Values, error) {
	assignments := slices.DeleteFunc(slices.Clone(shared.assignments), func(a assignment) bool { return !a.setting.allowedIn(scope) })
	for _, a := range own.assignments {
		a.level++
		assignments = append(assignments, a)
	}
	c, problems := build(assignments, scope, false)
	if _, err := unlessProblems(c, problems); err != nil {
		return nil, err
	}
	return *c.texts, nil
}

// LoadWith is Load with no flags or variables, as if the values were in the drop-in at path.
func LoadWith(scope Scope, path string, values Values) (*Config, error) {
	written, problems := fromFiles(value{text: DefaultFile})
	written = slices.DeleteFunc(written, func(a assignment) bool { return strings.HasPrefix(a.origin, path+":") })
	planned, mistakes := parseFile(path, values.DropIn(""), k3sVariableLevel)
	c, valueProblems := build(slices.Concat(written, planned), scope, false)
	c.recallFromDisk(scope, DefaultFile)
	// The token file of a node that has joined may since have been deleted.
	if !state.NewPaths(c.DataDir).HasJoined() {
		c, valueProblems = build(slices.Concat(written, planned), scope, true)
		c.recallFromDisk(scope, DefaultFile)
	}
	return unlessProblems(c, slices.Concat(problems, mistakes, valueProblems))
}

// Parse reads one setting, as `config set` is given it.
func Parse(key, text string) (*Config, error) {
	s := lookup(strings.ToLower(strings.TrimLeft(strings.TrimSpace(key), "-")))
	if s == nil {
		return nil, unknownKey(commandLine, key, nil)
	}
	if strings.TrimSpace(text) == "" {
		return nil, invalid(commandLine, "the value of %s is empty", s.key)
	}
	return unlessProblems(build([]assignment{{setting: s, values: []value{{text, commandLine}}, origin: commandLine}}, Server, false))
}

// IsKey reports whether a setting has that name.
func IsKey(name string) bool { return lookup(name) != nil }

// ReadAll reads a config file and its drop-ins as far as it can.
func ReadAll(path string) (Values, []*finding.Finding) {
	assignments, problems := fromFiles(value{text: path})
	standing, _ := merge(assignments)
	return valuesOf(standing), problems
}

// Add checks one more value of a setting, as a flag would give it, and stores it. One that asks for what Muster does anyway is left out.
func (v Values) Add(key, text string) error {
	if _, err := Parse(key, text); err != nil {
		return err
	}
	s := lookup(key)
	if s == nil || s.k3sOnly {
		return nil
	}
	if !s.shape.holdsMany() {
		delete(v, key)
	}
	v[key] = append(v[key], textsOf(assignment{setting: s, values: []value{{text: text}}}.items())...)
	return nil
}

// Show lists them for a person.
func (v Values) Show() []Shown {
	shown := []Shown{}
	for _, key := range slices.Sorted(maps.Keys(v)) {
		shown = append(shown, Shown{Key: key, Values: lookup(key).printable(v[key])})
	}
	return shown
}
