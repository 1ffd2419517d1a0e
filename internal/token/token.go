// Package token writes and reads what a person pastes to enrol a node: a
// generated token, or a shared secret.
package token

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strings"
	"time"
	"unicode"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/pattern"
	"muster/internal/pki"
	"muster/internal/roster"
)

const (
	prefix = "muster1"
	// MaxLength bounds both kinds of token.
	MaxLength = 4096
	// MaxServers is how many addresses a token carries.
	MaxServers = 8
	quotes     = "\"'`“”‘’"
)

var encoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Generated is a token that a server made.
type Generated struct {
	Role    roster.Role
	Cluster pki.Stamp
	Servers []address.Endpoint
	Secret  [16]byte
}

// header is the fixed part of a generated token's body. The servers follow it,
// as text with commas between.
type header struct {
	Secret    [16]byte
	ClusterID [8]byte
	Pin       pki.Pin
	Founded   uint32
}

// Generate makes a token with a new secret.
func Generate(role roster.Role, cluster pki.Stamp, servers []address.Endpoint) *Generated {
	generated := &Generated{Role: role, Cluster: cluster, Servers: servers[:min(len(servers), MaxServers)]}
	_, _ = rand.Read(generated.Secret[:])
	return generated
}

// Reveal returns the token as one word: muster1-ROLE-BODY-CHECKSUM.
func (g *Generated) Reveal() string {
	fixed := header{Secret: g.Secret, Pin: g.Cluster.Pin, Founded: uint32(g.Cluster.Founded.Unix())}
	clusterID, _ := hex.DecodeString(g.Cluster.ClusterID)
	copy(fixed.ClusterID[:], clusterID)
	body, _ := binary.Append(nil, binary.BigEndian, fixed)
	servers := make([]string, len(g.Servers))
	for i, server := range g.Servers {
		servers[i] = server.String()
	}
	body = append(body, strings.Join(servers, ",")...)
	return withChecksum(prefix + "-" + string(g.Role) + "-" + encoding.EncodeToString(body))
}

func withChecksum(text string) string {
	return fmt.Sprintf("%s-%08x", text, crc32.ChecksumIEEE([]byte(text)))
}

// Token is one of the two kinds, or neither if none was given.
type Token struct {
	Generated *Generated
	Shared    string
}

// String keeps a token out of logs.
func (Token) String() string { return "[token]" }

// Given reports whether there is a token at all.
func (t Token) Given() bool { return t.Generated != nil || t.Shared != "" }

// generatedTraces matches what is left of a generated token after its start, its
// end or both were lost or mistyped. Such text must never count as a shared
// secret, which on a server would found a second cluster.
var generatedTraces = pattern.Lazy(`^muster1(-|$)|muster\d+-(agent|server)-|-(agent|server)-[a-z2-7]{12}|[a-z2-7]{12}-[0-9a-f]{8}$|[a-z2-7]{80}`)

// Parse reads a token as people paste it: with quotes, spaces, line breaks or
// changed letter case.
func Parse(text string) (Token, error) {
	if len(text) > MaxLength {
		return Token{}, finding.New(finding.TokenMalformed, "the token has %d bytes, and the limit is %d", len(text), MaxLength)
	}
	word := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(quotes+`\`, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
	if generatedTraces().MatchString(word) && !isOrdinarySecret(text, word) {
		generated, err := parseGenerated(word)
		return Token{Generated: generated}, err
	}
	shared := strings.TrimSpace(strings.NewReplacer("\r", "", "\n", "").Replace(text))
	if runes := []rune(shared); len(runes) >= 2 && strings.ContainsRune(quotes, runes[0]) && strings.ContainsRune(quotes, runes[len(runes)-1]) {
		shared = strings.TrimSpace(string(runes[1 : len(runes)-1]))
	}
	if shared == "" && text != "" {
		return Token{}, finding.New(finding.TokenMalformed, "the token is blank")
	}
	return Token{Shared: shared}, nil
}

// isOrdinarySecret spares a long passphrase, which looks like a token's body
// only once its spaces are gone.
func isOrdinarySecret(text, word string) bool {
	const longestWord = 24
	for field := range strings.FieldsSeq(text) {
		if len(field) > longestWord {
			return false
		}
	}
	return !strings.Contains(word, "-") && !strings.HasPrefix(word, prefix)
}

func parseGenerated(word string) (*Generated, error) {
	malformed := func(reason string) error {
		return finding.New(finding.TokenMalformed, "this looks like a generated token, but %s", reason).
			With("length", "%d characters", len(word))
	}
	parts := strings.Split(word, "-")
	intact := len(parts) > 1 && word == withChecksum(strings.Join(parts[:len(parts)-1], "-"))
	switch {
	case intact && parts[0] != prefix:
		return nil, finding.New(finding.VersionSkew, "the token was made by a newer Muster").WithFix("upgrade Muster on this machine")
	case parts[0] != prefix:
		return nil, malformed("it does not start with " + prefix + "-")
	case len(parts) < 4:
		return nil, malformed("it is cut short")
	case !intact || len(parts) > 4:
		return nil, malformed("its checksum does not match: part of it is mistyped or missing")
	}
	var fixed header
	role, roleErr := roster.ParseRole(parts[1])
	body, bodyErr := encoding.DecodeString(parts[2])
	used, headerErr := binary.Decode(body, binary.BigEndian, &fixed)
	if roleErr != nil || bodyErr != nil || headerErr != nil {
		return nil, malformed("its content cannot be read")
	}
	generated := &Generated{Role: role, Secret: fixed.Secret, Cluster: pki.Stamp{
		ClusterID: hex.EncodeToString(fixed.ClusterID[:]), Pin: fixed.Pin, Founded: time.Unix(int64(fixed.Founded), 0).UTC(),
	}}
	for text := range strings.FieldsFuncSeq(string(body[used:]), func(r rune) bool { return r == ',' }) {
		server, err := address.Parse(text)
		if err != nil || len(generated.Servers) == MaxServers {
			return nil, malformed("its server addresses cannot be read")
		}
		generated.Servers = append(generated.Servers, server)
	}
	return generated, nil
}
