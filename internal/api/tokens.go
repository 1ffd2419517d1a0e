package api

import (
	"cmp"
	"strings"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
)

// TokenRequest describes a token to make. Zero means no limit.
type TokenRequest struct {
	Role     roster.Role
	Lifetime time.Duration
	// Uses is the default for the role if it is absent.
	Uses *int
	// Kubeadm asks for a bootstrap token, and turns on what kubeadm needs.
	Kubeadm bool
}

// Record returns what the roster keeps of the token.
func (r TokenRequest) Record(secret []byte) roster.Token {
	record := roster.TokenFor(secret)
	record.Role, record.MaxUses, record.Kubeadm, record.Created = r.Role, roster.DefaultUses(r.Role), r.Kubeadm, clock.Now()
	if r.Uses != nil {
		record.MaxUses = *r.Uses
	}
	if r.Lifetime > 0 {
		record.Expires = record.Created.Add(r.Lifetime)
	}
	return record
}

// Token describes a token, without its secret.
type Token struct {
	ID string `json:"id"`
	// Role is "any" for the shared secret that admits both.
	Role    string    `json:"role"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	MaxUses int       `json:"maxUses,omitempty"`
	Uses    int       `json:"uses"`
	// State is "valid", "expired", "revoked" or "used-up".
	State string `json:"state"`
}

// NewToken is the one time that a token's secret is shown.
type NewToken struct {
	Token
	Text        string `json:"token"`
	JoinCommand string `json:"joinCommand"`
	// InstallCommand joins too, and makes the node a service. kubeadm has none.
	InstallCommand string `json:"installCommand,omitempty"`
}

// Tokens lists tokens, oldest first.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// DescribeToken leaves out its verifier.
func DescribeToken(record *roster.Token) Token {
	described := Token{record.ID, cmp.Or(string(record.Role), "any"), record.Created, record.Expires, record.MaxUses, record.Uses, "valid"}
	if dead := record.Dead(clock.Now()); dead != nil {
		described.State = strings.TrimPrefix(string(dead.Code), "token-")
	}
	return described
}

// Joins lists this server's recent attempts, oldest first.
type Joins struct {
	Joins []join.Attempt `json:"joins"`
}

// History is newest first.
type History struct {
	Events []Event `json:"events"`
}

// Event is a join, a removal, or tries to join that failed in the same way.
type Event struct {
	At time.Time `json:"at"`
	// Kind is "joined", "removed", "refused" or "unfinished".
	Kind string      `json:"kind"`
	Name string      `json:"name"`
	Role roster.Role `json:"role"`
	// Source is where the tries came from, or a member's own address.
	Source string `json:"source"`
	Token  string `json:"token,omitempty"`
	Tries  int    `json:"tries,omitempty"`
	// Reason is that of a removal, and Finding that of a refusal.
	Reason  string           `json:"reason,omitempty"`
	Finding *finding.Finding `json:"finding,omitempty"`
}

// Arrival is how far the latest machine has got with a token.
type Arrival struct {
	Token Token `json:"token"`
	// Name is empty until a machine has tried.
	Name   string         `json:"name"`
	Stages []ArrivalStage `json:"stages"`
	// Findings hold the machine up.
	Findings []*finding.Finding `json:"findings"`
	// Strangers were refused since the token was made, and did not show it. A damaged or an old token looks like this.
	Strangers []Event `json:"strangers"`
}

// ArrivalStage is one step of a join.
type ArrivalStage struct {
	Name string `json:"name"`
	Done bool   `json:"done"`
}
