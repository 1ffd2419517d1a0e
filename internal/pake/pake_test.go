package pake

import (
	"bytes"
	_ "embed"
	"errors"
	"runtime"
	"strings"
	"testing"

	"muster/internal/finding"
)

// fixture is a verifier of secret in the first format. Clusters store such
// verifiers, so it must never be made again to get a test to pass.
//
//go:embed testdata/verifier-v1.json
var fixture []byte

const secret = "rack/42"

var binding = []byte("one TLS session")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func begin(t testing.TB, verifier []byte, secret string, serverBinding []byte) (client *Client, server *Server, first, second []byte) {
	t.Helper()
	client, first, err := Start(secret, binding)
	must(t, err)
	server, second, err = Respond(verifier, serverBinding, first)
	must(t, err)
	return client, server, first, second
}

func TestStoredVerifierStillWorksAndOnlyOncePerExchange(t *testing.T) {
	client, server, first, second := begin(t, fixture, secret, binding)
	third, err := client.Finish(second)
	must(t, err)
	must(t, server.Finish(third))
	if _, err := client.Finish(second); err == nil || server.Finish(third) == nil {
		t.Error("an exchange finished twice")
	}
	replayed, _, err := Respond(fixture, binding, first)
	must(t, err)
	if err := replayed.Finish(third); !errors.Is(err, ErrMismatch) {
		t.Errorf("a replay gave %v", err)
	}
}

func TestRegister(t *testing.T) {
	for _, secret := range []string{secret, "with: spaces é\xff", strings.Repeat("x", MaxSecret)} {
		verifier, err := Register(secret)
		must(t, err)
		if !Matches(verifier, secret) || Matches(verifier, secret[1:]) || Matches(nil, secret) {
			t.Errorf("%.20q is not the one secret that matches", secret)
		}
		if bytes.Contains(verifier, []byte(secret)) || bytes.Equal(verifier, fixture) {
			t.Error("the verifier gives its secret away")
		}
	}
}

func TestMismatches(t *testing.T) {
	for name, test := range map[string]struct {
		verifier, binding []byte
		secret            string
	}{
		"wrong secret": {fixture, binding, "rack/43"},
		"relayed":      {fixture, []byte("another TLS session"), secret},
		"no verifier":  {nil, binding, secret},
	} {
		client, _, _, second := begin(t, test.verifier, test.secret, test.binding)
		if third, err := client.Finish(second); third != nil || !errors.Is(err, ErrMismatch) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDecoyAnswersLikeAVerifier(t *testing.T) {
	const evaluatedElement = 32
	_, _, first, genuine := begin(t, fixture, secret, binding)
	for _, verifier := range [][]byte{fixture, nil} {
		_, one, err := Respond(verifier, binding, first)
		must(t, err)
		_, two, err := Respond(verifier, binding, first)
		must(t, err)
		if len(one) != len(genuine) || !bytes.Equal(one[:evaluatedElement], two[:evaluatedElement]) || bytes.Equal(one, two) {
			t.Errorf("with a verifier of %d bytes, the answers are\n%x\n%x", len(verifier), one, two)
		}
	}
}

func TestOnlyTheClientStretches(t *testing.T) {
	mebibytes := func(f func()) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f()
		runtime.ReadMemStats(&after)
		return (after.TotalAlloc - before.TotalAlloc) >> 20
	}
	if used := mebibytes(func() { begin(t, fixture, secret, binding); begin(t, nil, secret, binding) }); used > 0 {
		t.Errorf("responding takes %d MiB", used)
	}
	if used := mebibytes(func() { Matches(fixture, secret) }); used != 19 {
		t.Errorf("an exchange takes %d MiB", used)
	}
}

func TestBadInputs(t *testing.T) {
	for _, secret := range []string{"", strings.Repeat("x", MaxSecret+1)} {
		if _, err := Register(secret); !finding.Is(err, finding.TokenMalformed) {
			t.Errorf("a secret of %d bytes gave %v", len(secret), err)
		}
	}
	_, _, first, _ := begin(t, fixture, secret, binding)
	if _, _, err := Start(secret, nil); err == nil {
		t.Error("a client started with no binding")
	}
	if _, _, err := Respond(fixture, nil, first); err == nil {
		t.Error("a server responded with no binding")
	}
	for verifier, code := range map[string]finding.Code{
		string(fixture[:100]): finding.StateDamaged, `{"version":1}`: finding.StateDamaged, `{"version":2}`: finding.VersionSkew,
	} {
		if _, _, err := Respond([]byte(verifier), binding, first); !finding.Is(err, code) {
			t.Errorf("got %v, want %s", err, code)
		}
	}
}

// No input can be right, since every exchange has fresh nonces.
func FuzzGarbageNeverAuthenticates(f *testing.F) {
	client, _, first, second := begin(f, fixture, secret, binding)
	third, err := client.Finish(second)
	must(f, err)
	for _, seed := range [][]byte{first, second, third, fixture} {
		f.Add(seed)
		f.Add(make([]byte, len(seed)))
	}
	f.Fuzz(func(t *testing.T, garbage []byte) {
		client, server, first, _ := begin(t, fixture, secret, binding)
		if _, err := client.Finish(garbage); err == nil || server.Finish(garbage) == nil {
			t.Error("garbage finished an exchange")
		}
		for _, inputs := range [][2][]byte{{garbage, first}, {fixture, garbage}} {
			if server, _, err := Respond(inputs[0], binding, inputs[1]); err == nil && server.Finish(third) == nil {
				t.Error("an old third message finished an exchange")
			}
		}
	})
}
