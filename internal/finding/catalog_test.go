package finding_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
)

var update = flag.Bool("update", false, "rewrite docs/findings.md from the catalog")

func TestEveryCodeIsDeclaredOnceAndInFull(t *testing.T) {
	constants := regexp.MustCompile(`Code = "(.*)"`).FindAllSubmatch(testkit.Must(os.ReadFile("codes.go")), -1)
	testkit.Equal(t, len(finding.Catalog), len(constants))
	for _, constant := range constants {
		declared, known := finding.Lookup(finding.Code(constant[1]))
		if !known || declared.Kind == "" || declared.Severity == "" || declared.Meaning == "" || (declared.Fix == "" && declared.Code != finding.Unknown) {
			t.Errorf("%s is not declared in full", constant[1])
		}
	}
}

// Codes that hid one another in a circle would leave a broken node with no finding at all.
func TestSomeCauseAlwaysShows(t *testing.T) {
	var follow func(code finding.Code, depth int)
	follow = func(code finding.Code, depth int) {
		declared, known := finding.Lookup(code)
		if !known || depth > len(finding.Catalog) {
			t.Fatalf("%s is hidden, and is undeclared or hides its own cause", code)
		}
		for _, hidden := range declared.Hides {
			follow(hidden, depth+1)
		}
	}
	for _, declared := range finding.Catalog {
		follow(declared.Code, 0)
	}
}

const introduction = `# Findings

Muster reports whatever is wrong as a finding: a code that keeps its meaning for good, the evidence, the machine
that saw it, and the fix. 'muster explain CODE' prints the entries below, and '-o json' gives findings in this form:

    {"findings": [{"code", "severity", "summary", "evidence": [{"label", "value"}], "fix", "observedBy"}]}

An error makes a command exit non-zero, and a warning does not. The severity and the fix given here are the usual
ones; a finding often has a fix that is exact for its case. While an error stands, the symptoms that it hides are
not shown.

This page is made from the catalog in 'internal/finding' by 'go test ./internal/finding -update'.
`

func page() string {
	var kinds []string
	entries := map[string]string{}
	for _, declared := range finding.Catalog {
		if entries[declared.Kind] == "" {
			kinds = append(kinds, declared.Kind)
		}
		entry := fmt.Sprintf("\n### %s\n\n%s\n\n- Severity: %s\n", declared.Code, declared.Meaning, declared.Severity)
		if declared.Fix != "" {
			entry += "- Fix: " + declared.Fix + "\n"
		}
		var links []string
		for _, hidden := range declared.Hides {
			links = append(links, fmt.Sprintf("[%s](#%[1]s)", hidden))
		}
		if len(links) > 0 {
			entry += "- Hides: " + strings.Join(links, ", ") + "\n"
		}
		entries[declared.Kind] += entry
	}
	var text strings.Builder
	text.WriteString(strings.ReplaceAll(introduction, "'", "`"))
	for _, kind := range kinds {
		text.WriteString("\n## " + kind + "\n" + entries[kind])
	}
	return text.String()
}

func TestDocsMatchTheCatalog(t *testing.T) {
	const path = "../../docs/findings.md"
	if *update {
		testkit.OK(t, os.WriteFile(path, []byte(page()), 0o644))
	}
	if string(testkit.Must(os.ReadFile(path))) != page() {
		t.Error("docs/findings.md is stale: run `go test ./internal/finding -update`")
	}
}
