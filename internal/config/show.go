package config

import (
	"slices"
	"strings"

	"muster/internal/finding"
)

// Shown is one setting, for a person. It never holds a secret.
type Shown struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
	Origin string   `json:"origin"`
}

// Show lists the settings that were given, and those that have a default.
func (c *Config) Show() (shown []Shown) {
	for _, s := range settings {
		if texts, given := (*c.texts)[s.key]; given {
			shown = append(shown, Shown{s.key, s.printable(texts), c.Origin(s.key)})
		} else if s.byDefault != "" {
			shown = append(shown, Shown{s.key, []string{s.byDefault}, "default"})
		}
	}
	return shown
}

func (s *setting) printable(texts []string) []string {
	texts = slices.Clone(texts)
	for i, text := range texts {
		if name, _, named := strings.Cut(text, "="); s.shape == arguments && named {
			texts[i] = name + "=(hidden)"
		} else if endpoint, err := parseServer(text); s.key == "server" && err == nil {
			texts[i] = endpoint.String()
		} else if s.private && s.shape != arguments || s.fileOf != "" && !strings.HasPrefix(text, "/") {
			texts[i] = "(hidden)"
		}
	}
	return texts
}

// Verdict is what becomes of one setting of a file.
type Verdict struct {
	Key    string `json:"key"`
	Origin string `json:"origin"`
	// Result is "carries over", "not needed" or "refused".
	Result string `json:"result"`
}

// Check reads a config file and its drop-ins, be they Muster's or k3s's, as a node in that scope would. Of the files that they
// name it opens only the tokens', if asked to. The Config is nil if there are problems.
func Check(path string, scope Scope, readTokenFiles bool) (_ *Config, verdicts []Verdict, problems []*finding.Finding) {
	file := value{path, commandLine}
	if path == DefaultFile {
		file.origin = ""
	}
	assignments, problems := fromFiles(file)
	for _, a := range assignments {
		verdict := Verdict{a.setting.key, a.origin, "carries over"}
		if _, mistakes := build([]assignment{a}, scope, readTokenFiles); len(mistakes) > 0 {
			verdict.Result = "refused"
		} else if a.setting.k3sOnly {
			verdict.Result = "not needed"
		}
		verdicts = append(verdicts, verdict)
	}
	c, mistakes := build(assignments, scope, readTokenFiles)
	if problems = append(problems, mistakes...); len(problems) > 0 {
		return nil, verdicts, problems
	}
	c.recallFromDisk(scope, DefaultFile)
	return c, verdicts, nil
}
