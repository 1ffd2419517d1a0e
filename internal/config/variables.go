package config

import (
	"maps"
	"slices"
	"strings"

	"muster/internal/finding"
)

func fromVariables(environ []string, scope Scope) (assignments []assignment, problems []*finding.Finding) {
	// An empty variable is an unset one: that is how unit files and scripts clear them.
	unread := map[string]string{}
	for _, entry := range environ {
		name, text, _ := strings.Cut(entry, "=")
		unread[name] = text
	}
	maps.DeleteFunc(unread, func(_, text string) bool { return strings.TrimSpace(text) == "" })

	for _, s := range allSettings {
		// K3S_* variables were not written for Muster, so those of the other role pass.
		if text, set := unread[s.k3sVariable]; set && s.k3sVariable != "" && s.allowedIn(scope) {
			assignments = append(assignments, variableAssignment(s, s.k3sVariable, text, k3sVariableLevel))
		}
		var firstName, firstText string
		for _, name := range s.variables() {
			text, set := unread[name]
			delete(unread, name)
			switch {
			case set && firstName == "":
				firstName, firstText = name, text
				assignments = append(assignments, variableAssignment(s, name, text, variableLevel))
			case set && text != firstText:
				problems = append(problems, invalid(name, "it differs from %s, another name for the same setting", firstName).
					WithFix("unset one of the two"))
			}
		}
	}
	return assignments, append(problems, nearMisses(slices.Sorted(maps.Keys(unread)))...)
}

func variableAssignment(s *setting, name, text string, at level) assignment {
	texts := []string{text}
	if s.shape.holdsMany() {
		texts = strings.Split(text, "\n")
	}
	a := assignment{setting: s, origin: name, level: at}
	for _, text := range texts {
		a.values = append(a.values, value{text, name})
	}
	return a
}

// nearMisses refuses only what looks like a slip. Other programs use the prefix
// too: Kubernetes sets MUSTER_SERVICE_HOST for a Service named muster.
func nearMisses(unknown []string) (problems []*finding.Finding) {
	var suffixes []string
	for _, s := range settings {
		for _, name := range s.variables() {
			suffixes = append(suffixes, strings.TrimPrefix(name, variablePrefix))
		}
	}
	for _, name := range unknown {
		if suffix, ours := strings.CutPrefix(name, variablePrefix); ours {
			if meant := Suggest(suffix, suffixes); meant != "" {
				problems = append(problems, invalid(name, "unknown variable").WithFix("did you mean %s%s?", variablePrefix, meant))
			}
		}
	}
	return problems
}
