package config

import (
	"reflect"
	"strings"
	"testing"

	"muster/internal/finding"
)

const cleanFile = "token: rack/42\ndebug: true\ntls-san:\n  - a\n  - b\nwrite-kubeconfig-mode: 644\n"

func TestFilesThatEqualACleanOne(t *testing.T) {
	want := input{file: cleanFile}.mustLoad(t)
	want.origins, want.texts, want.items, want.memory, want.recalled = nil, nil, nil, nil, nil
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanFile) }
	for name, file := range map[string]string{
		"CRLF":            replace("\n", "\r\n"),
		"BOM":             "\ufeff" + cleanFile,
		"UTF-16":          utf16(t, replace("\n", "\r\n")),
		"comments":        "# caf\xe9\n" + replace("\n", " # why\n\n# more\n"),
		"trailing blanks": replace("\n", " \t\n"),
		"markers":         "%YAML 1.2\n---\n" + cleanFile + "...\n",
		"doubled marker":  "---\n# header\n---\n" + cleanFile + "---\n",
		"concatenated":    replace("debug", "---\ndebug"),
		"letter case":     replace("token", "Token", "tls-san", "TLS-SAN", "true", "True"),
		"space at colon":  replace(":", " :"),
		"tab at colon":    replace(": ", ":\t"),
		"flush list":      replace("  -", "-"),
		"indented":        "  " + replace("\n", "\n  "),
		"commas":          replace("\n  - a\n  - b", " a, b"),
		"leading zero":    replace("644", "0644"),
		"quoted":          replace("644", `"0644"`, "true", "'true'"),
		"tagged":          replace("644", "!!str 0644"),
		"block scalar":    replace("rack/42", "|\n  rack/42"),
		"JSON":            `{"token":"rack\/42","debug":true,"tls-san":["a","b"],"write-kubeconfig-mode":644}`,
	} {
		got, err := input{file: file}.load(t)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if got.origins, got.texts, got.items, got.memory, got.recalled = nil, nil, nil, nil, nil; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestEmptyFiles(t *testing.T) {
	for _, file := range []string{"", "\n", "\ufeff", "---", "---\n...\n", "# nothing", "{}", "null\n"} {
		if assignments := (input{file: file}).mustLoad(t).origins; len(assignments) != 1 {
			t.Errorf("%q sets more than the config file's name: %v", file, assignments)
		}
	}
}

func TestScalarsKeepTheirText(t *testing.T) {
	for _, text := range words("0123 1e3 1.10 0x1F 1_000 +5 True no .inf .NaN 2026-01-02 12:30 a#b a::b K10ab::server:cd 99999999999999999999999") {
		if got := (input{file: "token: " + text + "\n"}).mustLoad(t).Token.Reveal(); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestAliases(t *testing.T) {
	c := input{file: "node-ip: &ip 192.0.2.1\ntls-san: [*ip]\nkubelet-arg: &args [v=2]\nkube-proxy-arg: *args"}.mustLoad(t)
	if field(c, "TLSSANs") != "[192.0.2.1]" || field(c, "KubeProxyArgs") != "[v=2]" {
		t.Errorf("got %+v", c)
	}
}

func FuzzConfigFile(f *testing.F) {
	for _, seed := range []string{
		cleanFile, "tls-san+: &a [b]\nserver: *a", "token: !!str |\n  a", "? a\n: {b: c}", "node-taint: a=b:NoSchedule\nnode-label: a=b",
		"cluster-proxy: http://a:b@c:1\ncluster-cidr: fd00::/56\nnode-ip: 192.0.2.1\netcd-arg: a=b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		assignments, problems := parseFile("config.yaml", text, 0)
		// Local, so that no generated path is opened as a token file.
		_, more := build(assignments, Local, false)
		for _, problem := range append(problems, more...) {
			if problem.Code != finding.ConfigInvalid || !strings.HasPrefix(problem.Summary, "config.yaml") || problem.Fix == "" {
				t.Errorf("%q gave %s", text, problem.Text())
			}
		}
	})
}
