package token_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/token"
)

// The shortest remnants of a generated token that are still recognised as such.
const (
	shortestStart  = len("muster1")
	shortestEnd    = 21
	shortestMiddle = 88
)

func example(role roster.Role, servers ...string) *token.Generated {
	generated := &token.Generated{
		Role: role, Secret: [16]byte([]byte("sixteen bytes ok")),
		Cluster: pki.Stamp{ClusterID: rostertest.ClusterID, Pin: pki.PublicKey("an authority").Pin(), Founded: rostertest.Epoch},
	}
	for _, server := range servers {
		generated.Servers = append(generated.Servers, testkit.Must(address.Parse(server)))
	}
	return generated
}

var (
	full     = example(roster.Agent, "192.0.2.10:6443", "[2001:db8::10]:7443", "kube.example.com:6443")
	examples = []*token.Generated{full, example(roster.Server)}
)

func wantGenerated(t *testing.T, text string, want *token.Generated) {
	t.Helper()
	got, err := token.Parse(text)
	testkit.OK(t, err)
	testkit.Equal(t, got, token.Token{Generated: want})
}

func wantMalformed(t *testing.T, text string) {
	t.Helper()
	got, err := token.Parse(text)
	if !finding.Is(err, finding.TokenMalformed) || got.Given() {
		t.Fatalf("%q: got %v, and the shared secret %q", text, err, got.Shared)
	}
}

func TestRoundTrip(t *testing.T) {
	generated := token.Generate(roster.Agent, full.Cluster, slices.Repeat(full.Servers, 4))
	testkit.Equal(t, len(generated.Servers), token.MaxServers)
	if generated.Secret == token.Generate(roster.Agent, full.Cluster, nil).Secret {
		t.Error("two tokens have the same secret")
	}
	for _, want := range append(examples, generated) {
		wantGenerated(t, want.Reveal(), want)
		if !regexp.MustCompile(`^[a-z0-9-]+$`).MatchString(want.Reveal()) {
			t.Errorf("%s would need quoting in a shell or in YAML", want.Reveal())
		}
	}
}

// People keep tokens in provisioning files for years, so the file must never be edited.
func TestFormat1AlwaysParses(t *testing.T) {
	wantGenerated(t, string(testkit.Must(os.ReadFile("testdata/format-1.txt"))), full)
}

func TestPastedForms(t *testing.T) {
	text := full.Reveal()
	wrapped := func(width int, between string) string {
		return regexp.MustCompile(fmt.Sprintf(".{%d}", width)).ReplaceAllString(text, "${0}"+between)
	}
	for name, pasted := range map[string]string{
		"double quotes": `"` + text + `"`, "single quotes": "'" + text + "'", "curly quotes": "“" + text + "”", "backquotes": "`" + text + "`",
		"spaces": " \t" + text + " \u00a0", "CRLF": text + "\r\n", "byte order mark": "\ufeff" + text,
		"upper case": strings.ToUpper(text), "capitalised": "M" + text[1:],
		"wrapped": wrapped(72, "\r\n  "), "narrow column": wrapped(10, "\n"), "continued": wrapped(60, "\\\n"), "zero-width spaces": wrapped(20, "\u200b"),
	} {
		t.Run(name, func(t *testing.T) { wantGenerated(t, pasted, full) })
	}
}

func TestEverySingleCharacterDamageIsMalformed(t *testing.T) {
	for _, generated := range examples {
		text := generated.Reveal()
		for i := range len(text) + 1 {
			for _, wrong := range "abcdefghijklmnopqrstuvwxyz0123456789-_./é" {
				wantMalformed(t, text[:i]+string(wrong)+text[i:])
				if i < len(text) && rune(text[i]) != wrong {
					wantMalformed(t, text[:i]+string(wrong)+text[i+1:])
				}
			}
			if i < len(text) {
				wantMalformed(t, text[:i]+text[i+1:])
			}
		}
	}
}

func TestEveryTruncationIsMalformed(t *testing.T) {
	for _, generated := range examples {
		text := generated.Reveal()
		for length := shortestStart; length < len(text); length++ {
			wantMalformed(t, text[:length])
		}
		for length := shortestEnd; length < len(text); length++ {
			wantMalformed(t, text[len(text)-length:])
		}
		for start := range len(text) - shortestMiddle {
			wantMalformed(t, text[start:start+shortestMiddle])
		}
	}
}

func TestIntactTokensThatCannotBeUsed(t *testing.T) {
	body := strings.Split(full.Reveal(), "-")[2]
	for text, want := range map[string]finding.Code{
		"muster2-agent-" + body:      finding.VersionSkew,
		"muster1-admin-" + body:      finding.TokenMalformed,
		"muster1-agent-" + body[:40]: finding.TokenMalformed,
		"muster1-agent-x-" + body:    finding.TokenMalformed,
	} {
		_, err := token.Parse(fmt.Sprintf("%s-%08x", text, crc32.ChecksumIEEE([]byte(text))))
		testkit.Code(t, err, want)
		testkit.Omits(t, finding.From(err).Text(), body[:8])
	}
	for _, text := range []string{" ", "\r\n", `""`, strings.Repeat("1", token.MaxLength+1), full.Reveal() + full.Reveal()} {
		wantMalformed(t, text)
	}
}

func TestSharedSecretsStaySharedSecrets(t *testing.T) {
	secrets := []string{
		"x", "rack/42", "user:pass", "Two Words", "muster", "muster-cluster", "my-agent-secret", `back\slash`, "it's", "пароль",
		"3f2b8c1e-5d4a-4e6f-9a7b-2c3d4e5f6a7b", "abcdef.0123456789abcdef",
		"K10" + strings.Repeat("0f1e2d3c", 8) + "::server:" + strings.Repeat("9a8b7c6d", 4),
		"correct-horse-battery-staple",
		"it was the best of clusters it was the worst of clusters it was the age of pods it was the age of nodes and of etcd",
	}
	random := rand.NewChaCha8([32]byte{})
	for range 100 {
		raw := make([]byte, 64)
		testkit.Must(random.Read(raw))
		secrets = append(secrets, hex.EncodeToString(raw), base64.StdEncoding.EncodeToString(raw[:48]), base64.URLEncoding.EncodeToString(raw[:32]))
	}
	for _, secret := range secrets {
		for _, pasted := range []string{secret, " " + secret + "\r\n", `"` + secret + `"`} {
			if got, err := token.Parse(pasted); err != nil || got != (token.Token{Shared: secret}) {
				t.Errorf("%q: got %q, %v", pasted, got.Shared, err)
			}
		}
	}
}

func TestNoTokenIsNoError(t *testing.T) {
	testkit.Equal(t, testkit.Must(token.Parse("")).Given(), false)
}

func TestTokenIsNotPrinted(t *testing.T) {
	secret := token.Token{Shared: "rack/42"}
	testkit.Omits(t, fmt.Sprintf("%v %+v %s %q", secret, &secret, secret, secret), "rack/42")
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{full.Reveal(), full.Reveal()[:40], "rack/42", `" "`, "muster1-agent--00000000"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := token.Parse(text)
		switch {
		case err != nil:
			if parsed.Given() || !finding.Is(err, finding.TokenMalformed, finding.VersionSkew) {
				t.Fatalf("refused with %v, and given is %t", err, parsed.Given())
			}
		case parsed.Generated != nil:
			if again, err := token.Parse(parsed.Generated.Reveal()); err != nil || !reflect.DeepEqual(again, parsed) {
				t.Fatalf("it does not survive a round trip: %v", err)
			}
		case parsed.Given() != (text != ""), strings.Contains(strings.ToLower(parsed.Shared), "muster1-agent-"):
			t.Fatalf("taken for the shared secret %q", parsed.Shared)
		}
	})
}
