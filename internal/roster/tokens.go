package roster

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
)

// The IDs of the two shared secrets.
const (
	SharedForAll    = "shared"
	SharedForAgents = "shared-agent"
)

// MaxTokens bounds the stored tokens, dead ones included.
const MaxTokens = 10000

// Token is the cluster's record of a generated token or a shared secret. It can
// check the secret, and cannot give it away.
type Token struct {
	ID string `json:"id"`
	// Role is empty for the shared secret that admits both.
	Role     Role      `json:"role,omitempty"`
	Verifier []byte    `json:"verifier"`
	Created  time.Time `json:"created"`
	Expires  time.Time `json:"expires,omitzero"`
	Revoked  time.Time `json:"revoked,omitzero"`
	// Kubeadm is set on a bootstrap token, which the API server checks against its Secret.
	Kubeadm bool `json:"kubeadm,omitempty"`
	// MaxUses of zero means any number.
	MaxUses int `json:"maxUses,omitempty"`
	// Uses counts the confirmed joins.
	Uses int `json:"uses"`
}

// DefaultUses is how many machines a token admits if nobody says. One that has
// made a server must not make another, since it yields all of the cluster's keys.
func DefaultUses(role Role) int {
	if role == Server {
		return 1
	}
	return 0
}

// TokenFor returns the record of a generated secret, with only its ID and verifier set.
func TokenFor(secret []byte) Token {
	const idBytes = 5
	verifier := sha256.Sum256(secret)
	return Token{ID: hex.EncodeToString(verifier[:idBytes]), Verifier: verifier[:]}
}

// TokenID returns the ID of the generated token with this secret, or "".
func (s *State) TokenID(secret []byte) string {
	wanted := TokenFor(secret)
	if token := s.Tokens[wanted.ID]; token != nil && subtle.ConstantTimeCompare(token.Verifier, wanted.Verifier) == 1 {
		return token.ID
	}
	return ""
}

// AddToken stores a token. At the limit, dead tokens make room.
func (s *State) AddToken(token Token) error {
	for id, old := range s.Tokens {
		if len(s.Tokens) >= MaxTokens && old.Dead(token.Created) != nil {
			delete(s.Tokens, id)
		}
	}
	if len(s.Tokens) >= MaxTokens {
		return finding.New(finding.NotAllowed, "the cluster has %d live tokens, which is the limit", MaxTokens).WithFix("revoke some")
	}
	s.Tokens[token.ID] = &token
	return nil
}

// RevokeToken ends a token, and the unconfirmed joins that rest on it.
func (s *State) RevokeToken(id string, now time.Time) error {
	if s.Tokens[id] == nil {
		return finding.New(finding.NotFound, "the cluster has no such token").WithFix("check the ID against the list of tokens")
	}
	s.editToken(id, func(t *Token) {
		if t.Revoked.IsZero() {
			t.Revoked = now
		}
	})
	for _, member := range s.In(Reserved) {
		if member.Token == id {
			delete(s.Members, member.ID)
		}
	}
	return nil
}

func (s *State) editToken(id string, change func(*Token)) {
	if token := s.Tokens[id]; token != nil {
		changed := *token
		change(&changed)
		s.Tokens[id] = &changed
	}
}

// Dead returns the finding that says why a token admits nobody, or nil.
func (t *Token) Dead(now time.Time) *finding.Finding {
	switch {
	case !t.Revoked.IsZero():
		return finding.New(finding.TokenRevoked, "token %s was revoked at %s", t.ID, clock.Stamp(t.Revoked))
	case !t.Expires.IsZero() && !now.Before(t.Expires):
		return finding.New(finding.TokenExpired, "token %s expired at %s", t.ID, clock.Stamp(t.Expires))
	case t.MaxUses > 0 && t.Uses >= t.MaxUses:
		return t.usedUp()
	}
	return nil
}

func (t *Token) usedUp() *finding.Finding {
	return finding.New(finding.TokenUsedUp, "token %s has no use left", t.ID).With("allowed", "%d", t.MaxUses)
}

// NewTokenFix is the fix for every token that will not do for a role.
func NewTokenFix(refusal *finding.Finding, role Role) *finding.Finding {
	words := []string{"muster", "token", "create"}
	if role == Server {
		words = append(words, "--role", "server")
	}
	return refusal.WithFix("on a server, run %s, and use the token that it prints", finding.Command(words...))
}

// WrongRole is the refusal of a token that admits only the role has.
func WrongRole(has, wanted Role) *finding.Finding {
	return NewTokenFix(finding.New(finding.TokenWrongRole, "the token admits %ss, and this machine asks to join as %s", has, wanted.WithArticle()), wanted)
}

// WithArticle returns "a server" or "an agent".
func (r Role) WithArticle() string {
	if r == Agent {
		return "an agent"
	}
	return "a server"
}

// CheckToken returns the finding that says why a token does not admit the role, or nil.
func (s *State) CheckToken(id string, role Role, now time.Time) error {
	token := s.Tokens[id]
	if token == nil {
		return NewTokenFix(finding.New(finding.TokenUnknown, "the cluster does not know this token"), role)
	}
	if dead := token.Dead(now); dead != nil {
		return NewTokenFix(dead, role)
	}
	if token.Role != "" && token.Role != role {
		return WrongRole(token.Role, role)
	}
	return nil
}

// takeTokenUse checks that the token admits one more node. A join under way
// holds a use; an abandoned one gives it up.
func (s *State) takeTokenUse(id string, role Role, now time.Time, presence Presence) error {
	if err := s.CheckToken(id, role, now); err != nil {
		return err
	}
	token := s.Tokens[id]
	holdsUse := func(m *Member) bool { return m.Token == id }
	if token.MaxUses == 0 || token.Uses+s.countReserved(holdsUse) < token.MaxUses || s.dropAbandoned(presence, holdsUse) {
		return nil
	}
	return NewTokenFix(token.usedUp(), role)
}
