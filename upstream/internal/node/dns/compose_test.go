package dns

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"

	"muster/contract"
)

const base = `.:10053 {
	bind 10.42.1.1
	cache 30
	kubernetes cluster.local in-addr.arpa {
		kubeconfig "/a folder/kubeconfig"
	}
	forward . 192.0.2.53:53
}
`

// composed gives the Corefile in one line. The arguments are keys and texts by turns.
func composed(t *testing.T, pairs ...string) (string, []contract.DNSProblem) {
	t.Helper()
	custom := entries{}
	for pair := range slices.Chunk(pairs, 2) {
		custom[pair[0]] = []byte(pair[1])
	}
	corefile, problems, err := compose(base, custom)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(corefile), " "), problems
}

var sound = []struct{ key, text, want string }{
	{"a.server", "corp.example:53 {\n errors\n loop\n forward . 192.0.2.9 [fd00::9]:5353 fd00::8 tls://192.0.2.8%dns.example\n}", "corp.example.:10053 { bind 10.42.1.1 errors forward . 192.0.2.9"},
	{"a.server", "A.example, dns://b.example:53,\n 10.0.0.0/15\n{ whoami }", "a.example.:10053 b.example.:10053 0.10.in-addr.arpa.:10053 1.10.in-addr.arpa.:10053 {"},
	{"a.server", "local { whoami }", ".:10053 cluster.local.:10053 {"},
	{"a.server", "a.example {\n hosts {\n 192.0.2.7 x.a.example\n }\n}", "hosts /dev/null { 192.0.2.7 x.a.example reload 0s }"},
	{"a.override", "hosts {\n 192.0.2.7 printer\n}", "192.0.2.7 printer fallthrough"},
	{"a.override", "forward corp.example 192.0.2.9 {\n tls\n}", ".:10053 { forward corp.example 192.0.2.9 { max_concurrent 1000 tls } bind"},
	{"a.override", "cache 5", "{ cache 5 bind 10.42.1.1 kubernetes"},
	{"a.override", "rewrite stop {\n name regex (.*)\\.old\\.$ {1}.new\n answer auto\n}\nlog", `name regex (.*)\.old\.$ {1}.new`},
	{"a.override", "template IN A example {\n answer \"{{ .Name }} 60 IN TXT \\\"a # b\\\"\"\n}", `answer "{{ .Name }} 60 IN TXT \"a # b\""`},
	{"a.override", "# nothing yet", `kubeconfig "/a folder/kubeconfig"`},
}

func TestSoundEntriesApplyHoweverTheyWereSaved(t *testing.T) {
	for _, c := range sound {
		clean, problems := composed(t, c.key, c.text)
		if len(problems) > 0 || !strings.Contains(clean, c.want) {
			t.Errorf("%q gives %v and\n%s\nwant %s", c.text, problems, clean, c.want)
		}
		for _, text := range []string{"\uFEFF" + c.text, strings.ReplaceAll(c.text+"\n", "\n", "\r\n"), "\n\t" + strings.ReplaceAll(c.text, "\n", "  \n\n")} {
			if got, problems := composed(t, strings.ToUpper(c.key), text); got != clean || len(problems) > 0 {
				t.Errorf("%q gives %v and\n%s\nwant\n%s", text, problems, got, clean)
			}
		}
	}
}

var broken = []struct {
	key, text string
	line      int
	reason    string
}{
	{"b.db", "log", 0, "must end in"},
	{"b.override", "l\x00o\x00g\x00", 0, "not UTF-8"},
	{"b.override", "log\nfile zone.db", 2, `"file" is not among`},
	{"b.override", "Log", 1, `"Log" is not among`},
	{"b.override", "import other", 1, `"import" is not among`},
	{"b.override", "prometheus :9153", 1, "not among"},
	{"b.override", "bind 0.0.0.0", 1, "not among"},
	{"b.override", "log {\n import other\n}", 2, "host's files"},
	{"b.override", "rewrite name a {$HOME}", 1, "environment"},
	{"b.override", "log . {\n class {%HOME%}\n}", 2, "environment"},
	{"b.override", "hosts some-file", 1, "from the host"},
	{"b.override", "hosts {\n 192.0.2.300 typo\n}", 2, "an IP address and its names"},
	{"b.override", "forward . resolv.conf", 1, "as a file"},
	{"b.override", "forward . 192.0.2.9 dns://cafe:53", 1, "as a file"},
	{"b.override", "forward . 192.0.2.9 {\n tls ca.pem\n}", 2, "tls would read"},
	{"b.override", "forward . 192.0.2.9 {\n max_fails 2 tls ca.pem\n}", 2, "tls would read"},
	{"b.override", "loadbalance weighted weights", 1, "weighted"},
	{"b.override", "template IN A {\n answer \"$INCLUDE zone.db\"\n}", 2, "include a file"},
	{"b.override", "template IN A {\n rcode NOERROR authority \"{{ .Group.x }} zone.db\"\n}", 2, "include a file"},
	{"b.override", "\n\nforward . 192.0.2.9 {\n\n policy best\n}", 5, "unknown policy"},
	{"b.override", "cache\ncache", 2, "only once"},
	{"b.override", "log\nlog \"oops\nlog", 2, "quote"},
	{"b.override", "log {\n class all", 1, "never closed"},
	{"b.override", "log\n}\nb.example {", 2, "closes nothing"},
	{"b.override", "log {\n a {\n b\n }\n}", 2, "too deeply"},
	{"b.server", "log", 1, ".override"},
	{"b.server", "forward . 192.0.2.9 {\n force_tcp\n}", 1, ".override"},
	{"b.server", "b.example:5353 { whoami }", 1, "another port"},
	{"b.server", "tls://b.example { whoami }", 1, "another port"},
	{"b.server", "(snippet) { whoami }", 1, "not the name of a zone"},
	{"b.server", ".:53 { whoami }", 1, "main block"},
	{"b.server", "cluster.local { whoami }", 1, "cluster's own"},
	{"b.server", "b.example { whoami }\nFirst.example:53 { whoami }", 2, "taken by a.server"},
}

func TestBrokenEntryIsNamedAndTheRestApply(t *testing.T) {
	others := []string{"a.server", "first.example { whoami }", "c.override", "log"}
	want, _ := composed(t, others...)
	for _, c := range broken {
		got, problems := composed(t, append([]string{c.key, c.text}, others...)...)
		if got != want || len(problems) != 1 || problems[0].Key != c.key || problems[0].Line != c.line || !strings.Contains(problems[0].Reason, c.reason) {
			t.Errorf("%q gives %+v and\n%s\nwant line %d and %q", c.text, problems, got, c.line, c.reason)
		}
	}
}

func TestEntriesAreLimited(t *testing.T) {
	var pairs []string
	for i := range maxEntries + 2 {
		pairs = append(pairs, fmt.Sprintf("%03d.override", i), "log")
	}
	if got, problems := composed(t, pairs...); len(problems) != 1 || strings.Count(got, " log") != maxEntries {
		t.Errorf("got %+v and\n%s", problems, got)
	}
}

func FuzzCompose(f *testing.F) {
	for _, c := range sound {
		f.Add(c.key, c.text)
	}
	for _, c := range broken {
		f.Add(c.key, c.text)
	}
	f.Fuzz(wantOnlyVettedPlugins)
}

func TestJumbledEntriesGiveOnlyVettedPlugins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"{", "}", " {\n", "\n}", "\n", " ", " ", "\r", `"`, `\`, "#", ",", "\uFEFF", "\u00a0", `""`, "import", "file", "log", "a.example"}
	for range 3000 {
		c := sound[random.IntN(len(sound))]
		for range 1 + random.IntN(3) {
			at := random.IntN(len(c.text) + 1)
			c.text = c.text[:at] + pieces[random.IntN(len(pieces))] + c.text[at:]
		}
		wantOnlyVettedPlugins(t, c.key, c.text)
	}
}

// wantOnlyVettedPlugins has CoreDNS's own parser read the result.
func wantOnlyVettedPlugins(t *testing.T, key, text string) {
	corefile, _, err := compose(base, entries{key: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	statements, flaw := parse(corefile)
	if flaw != nil || render(statements).String() != corefile {
		t.Fatalf("%+v: this does not read back:\n%s", flaw, corefile)
	}
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(corefile), nil)
	if err != nil || len(blocks) != len(statements) {
		t.Fatalf("%v: CoreDNS sees %d blocks in\n%s", err, len(blocks), corefile)
	}
	for i, block := range blocks {
		if slices.ContainsFunc(block.Keys, func(key string) bool { return !strings.HasSuffix(key, ".:10053") }) {
			t.Errorf("the keys are %q", block.Keys)
		}
		for name := range block.Tokens {
			if _, allowed := plugins[name]; !allowed && name != "bind" && (name != "kubernetes" || i > 0) {
				t.Errorf("CoreDNS sees %q in\n%s", name, corefile)
			}
		}
	}
}
