package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/token"
	"muster/internal/wire"
)

// The operations of a cluster's administrator. Only servers perform them.
const (
	CreateToken   Operation[TokenRequest, NewToken] = "token-create"
	ListTokens    Operation[wire.None, Tokens]      = "token-list"
	RevokeToken   Operation[string, Token]          = "token-revoke"
	RemoveMember  Operation[string, Member]         = "node-remove"
	ReplaceMember Operation[string, Member]         = "node-replace"
	ListJoins     Operation[wire.None, Joins]       = "joins"
)

// What a person is told before a member, which %s stands for, is removed or replaced.
const (
	RemovalConsequence     = "This removes %s: its credentials end at once, and its Node and pods are deleted without being drained."
	ReplacementConsequence = "The next machine that joins as %s takes its place: the old one is then removed, with its Node, labels and pods."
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

func (r TokenRequest) record(secret []byte) roster.Token {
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

// Joins lists this server's recent attempts, oldest first.
type Joins struct {
	Joins []join.Attempt `json:"joins"`
}

func describeToken(record *roster.Token) Token {
	described := Token{record.ID, cmp.Or(string(record.Role), "any"), record.Created, record.Expires, record.MaxUses, record.Uses, "valid"}
	if dead := record.Dead(clock.Now()); dead != nil {
		described.State = strings.TrimPrefix(string(dead.Code), "token-")
	}
	return described
}

// tokenEndpoints returns where a new machine may look for the cluster: this server, its endpoints, then the other servers.
func (s *server) tokenEndpoints(members *roster.State) []address.Endpoint {
	_, others := join.View{Peers: members.Peers()}.Endpoints(nil, s.self.ID)
	return address.Distinct(s.self.Endpoints(), members.Cluster.Entrances(s.self.Port), others)
}

func (s *server) createToken(ctx context.Context, request TokenRequest) (NewToken, error) {
	if request.Role != roster.Agent && request.Role != roster.Server || request.Lifetime < 0 || request.Uses != nil && *request.Uses < 0 {
		return NewToken{}, finding.New(finding.ConfigInvalid, "a token needs the role agent or server, and no limit below zero")
	}
	if request.Kubeadm {
		return s.createKubeadmToken(ctx, request)
	}
	stamp := pki.StampOf(s.signing.Get().Authorities[pki.ServerCA].Certificate)
	generated := token.Generate(request.Role, stamp, s.tokenEndpoints(s.roster.Latest.Get()))
	record := request.record(generated.Secret[:])
	err := s.update(ctx, func(members *roster.State) error { return members.AddToken(record) })
	words := string(request.Role) + " --token " + generated.Reveal()
	return NewToken{describeToken(&record), generated.Reveal(), "muster " + words, "muster install " + words}, err
}

func (s *server) listTokens(ctx context.Context, _ wire.None) (Tokens, error) {
	list := Tokens{Tokens: []Token{}}
	members, err := s.roster.Current(ctx)
	if err != nil {
		return list, err
	}
	for _, record := range slices.SortedFunc(maps.Values(members.Tokens), func(a, b *roster.Token) int { return a.Created.Compare(b.Created) }) {
		list.Tokens = append(list.Tokens, describeToken(record))
	}
	return list, nil
}

// revokeToken takes a token's ID, or the whole token.
func (s *server) revokeToken(ctx context.Context, which string) (revoked Token, err error) {
	parsed, err := token.Parse(which)
	if err != nil {
		return revoked, err
	}
	// A bootstrap token is its ID, a dot and its secret.
	id, _, _ := strings.Cut(strings.ToLower(parsed.Shared), ".")
	if parsed.Generated != nil {
		id = roster.TokenFor(parsed.Generated.Secret[:]).ID
	}
	err = s.update(ctx, func(members *roster.State) error {
		err := members.RevokeToken(id, clock.Now())
		if err == nil {
			revoked = describeToken(members.Tokens[id])
		}
		return err
	})
	return revoked, err
}

func (s *server) changeMember(ctx context.Context, name string, change func(*roster.State, *roster.Member) error) (changed Member, err error) {
	if member, err := s.roster.Latest.Get().Find(name); err == nil && member.Role == roster.Server {
		s.recount(ctx)
	}
	err = s.update(ctx, func(members *roster.State) error {
		member, err := members.Find(name)
		if err != nil {
			return err
		}
		changed = describe(member.Peer, false)
		return change(members, member)
	})
	return changed, err
}

// removeMember returns once the member's credentials are dead. It also gives its
// Node a moment to go, so that the next command does not find it.
func (s *server) removeMember(ctx context.Context, name string) (Member, error) {
	removed, err := s.changeMember(ctx, name, func(members *roster.State, member *roster.Member) error {
		return members.Remove(member.ID, "an administrator removed it, on "+s.self.Name, clock.Now(), s.presence)
	})
	// A server that removes itself will not be there to see the end.
	if err != nil || removed.ID == s.self.ID {
		return removed, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, _ = s.gated.Await(ctx, func(members *roster.State) bool {
		member := members.Members[removed.ID]
		return member == nil || (member.Removal != nil && member.Removal.Cleaned)
	})
	if member := s.roster.Latest.Get().Members[removed.ID]; member != nil && member.Phase == roster.Active && member.Leaving == "" {
		return removed, s.quorum().Explain(finding.New(finding.QuorumAtRisk, "%q stays after all: etcd's leader found that the others would have no majority", member.Name)).
			WithFix("bring the missing servers back, or remove them first")
	}
	return removed, nil
}

func (s *server) replaceMember(ctx context.Context, name string) (Member, error) {
	running := false
	if member, err := s.roster.Latest.Get().Find(name); err == nil {
		_, elsewhere := s.seenElsewhere(member.ID, "")
		running = s.presence.Verify(member.ID) || elsewhere
	}
	return s.changeMember(ctx, name, func(members *roster.State, member *roster.Member) error {
		return members.AllowReplacement(member, running, s.presence)
	})
}

func (s *server) listJoins(context.Context, wire.None) (Joins, error) {
	return Joins{s.attempts.List()}, nil
}
