package roster_test

import (
	"fmt"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestCheckToken(t *testing.T) {
	now := rostertest.Epoch
	for name, c := range map[string]struct {
		token *roster.Token
		role  roster.Role
		want  finding.Code
	}{
		"unknown":                  {nil, roster.Agent, finding.TokenUnknown},
		"about to expire":          {&roster.Token{Expires: now.Add(time.Nanosecond)}, roster.Agent, ""},
		"expired":                  {&roster.Token{Expires: now}, roster.Agent, finding.TokenExpired},
		"revoked, and expired too": {&roster.Token{Revoked: now, Expires: now}, roster.Agent, finding.TokenRevoked},
		"one use left":             {&roster.Token{MaxUses: 2, Uses: 1}, roster.Agent, ""},
		"used up":                  {&roster.Token{MaxUses: 2, Uses: 2}, roster.Agent, finding.TokenUsedUp},
		"an agent's, for a server": {&roster.Token{Role: roster.Agent}, roster.Server, finding.TokenWrongRole},
		"a server's, for an agent": {&roster.Token{Role: roster.Server}, roster.Agent, finding.TokenWrongRole},
		"for both roles":           {&roster.Token{Uses: 1000}, roster.Server, ""},
	} {
		t.Run(name, func(t *testing.T) {
			state := roster.NewState()
			state.Tokens["t"] = c.token
			err := state.CheckToken("t", c.role, now)
			testkit.Code(t, err, c.want)
			if err != nil {
				fix := map[roster.Role]string{roster.Agent: "muster token create", roster.Server: "muster token create --role server"}
				testkit.Equal(t, finding.From(err).Commands(), []string{fix[c.role]})
			}
		})
	}
}

func TestTokenIsFoundByItsWholeVerifier(t *testing.T) {
	state, secret := roster.NewState(), []byte("sixteen bytes ok")
	token := roster.TokenFor(secret)
	testkit.OK(t, state.AddToken(token))
	testkit.Equal(t, state.TokenID(secret), token.ID)
	testkit.Equal(t, state.TokenID(nil), "")
	testkit.Equal(t, state.TokenID(token.Verifier), "")
	state.Tokens[token.ID].Verifier[31]++
	testkit.Equal(t, state.TokenID(secret), "")
}

func TestRevocationEndsUnconfirmedJoinsOnly(t *testing.T) {
	w := newWorld()
	w.join(t, "joined", rostertest.Agent("joined"))
	testkit.OK(t, w.reserve("joining", openToken, rostertest.Agent("joining")))
	testkit.OK(t, w.RevokeToken(openToken, w.now))
	testkit.OK(t, w.RevokeToken(openToken, w.now.Add(time.Hour)))
	testkit.Equal(t, w.Tokens[openToken].Revoked, w.now)
	testkit.OK(t, w.attach("joined"))
	testkit.Code(t, w.attach("joining"), finding.NodeUnknown)
	testkit.Code(t, w.RevokeToken("absent", w.now), finding.NotFound)
}

func TestDeadTokensMakeRoomAtTheLimit(t *testing.T) {
	state := roster.NewState()
	for i := range roster.MaxTokens {
		state.Tokens[fmt.Sprint(i)] = &roster.Token{}
	}
	testkit.Code(t, state.AddToken(roster.Token{ID: "new"}), finding.NotAllowed)
	testkit.OK(t, state.RevokeToken("7", rostertest.Epoch))
	testkit.OK(t, state.AddToken(roster.Token{ID: "new"}))
	testkit.Equal(t, state.Tokens["7"], nil)
	testkit.Equal(t, len(state.Tokens), roster.MaxTokens)
}
