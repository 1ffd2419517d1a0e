package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func settingsTable() string {
	var table strings.Builder
	table.WriteString("| Flag | Variables | Roles | Several values | Default | Lasts | Meaning |\n|---|---|---|---|---|---|---|\n")
	for _, s := range settings {
		flag := "`" + strings.TrimSpace("--"+s.key+" "+s.placeholder) + "`"
		if s.short != "" {
			flag += ", `-" + s.short + "`"
		}
		roles, byDefault := "both", ""
		if s.serverOnly {
			roles = "server"
		}
		if s.byDefault != "" {
			byDefault = "`" + s.byDefault + "`"
		}
		several := map[shape]string{group: "group", list: "list", arguments: "arguments"}[s.shape]
		variables := strings.Join(append(s.variables(), words(s.k3sVariable)...), "`, `")
		fmt.Fprintf(&table, "| %s | `%s` | %s | %s | %s | %s | %s |\n", flag, variables, roles, several, byDefault, s.lasts(), s.help)
	}
	return table.String()
}

var update = flag.Bool("update", false, "rewrite the table in docs/configuration.md")

func TestDocsListEverySetting(t *testing.T) {
	docs, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`(?m)^\| Flag \| Variables.*\n(\|.*\n)+`).ReplaceAllLiteralString(string(docs), settingsTable())
	if *update {
		if err := os.WriteFile("../../docs/configuration.md", []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !strings.Contains(string(docs), settingsTable()+"\n") {
		t.Error("the table in docs/configuration.md is out of date: run go test ./internal/config -update")
	}
}

func TestNamesAreDeclaredOnce(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range allSettings {
		for _, name := range append(s.variables(), words(s.short+" "+s.k3sVariable)...) {
			if seen[name] {
				t.Errorf("%s is declared twice", name)
			}
			seen[name] = true
		}
	}
}
