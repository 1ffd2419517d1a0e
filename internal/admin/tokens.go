package admin

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/clock"
	"muster/internal/controlplane"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/token"
	"muster/internal/wire"
)

// Tokens makes, lists and revokes them.
type Tokens struct {
	Node   *plan.Node
	Roster *roster.Store
	Ring   *keys.Ring
	API    *kube.Client
}

func (t *Tokens) handle(router wire.Router) {
	api.CreateToken.Handle(router, t.create)
	api.ListTokens.Handle(router, t.list)
	api.RevokeToken.Handle(router, t.revoke)
	api.HoldsSecrets.Handle(router, t.holdsSecrets)
}

// endpoints returns where a new machine may look for the cluster: this server, its endpoints, then the other servers.
func (t *Tokens) endpoints(members *roster.State) []address.Endpoint {
	_, others := join.View{Peers: members.Peers()}.Endpoints(nil, t.Node.Self.ID)
	return address.Distinct(t.Node.Self.Endpoints(), members.Cluster.Entrances(t.Node.Self.Port), others)
}

func (t *Tokens) create(ctx context.Context, request api.TokenRequest) (api.NewToken, error) {
	if request.Role != roster.Agent && request.Role != roster.Server || request.Lifetime < 0 || request.Uses != nil && *request.Uses < 0 {
		return api.NewToken{}, finding.New(finding.ConfigInvalid, "a token needs the role agent or server, and no limit below zero")
	}
	if request.Kubeadm {
		return t.createForKubeadm(ctx, request)
	}
	stamp := pki.StampOf(t.Ring.Signing().Get().Authorities[pki.ServerCA].Certificate)
	generated := token.Generate(request.Role, stamp, t.endpoints(t.Roster.Latest.Get()))
	record := request.Record(generated.Secret[:])
	err := t.Roster.Change(ctx, func(members *roster.State) error { return members.AddToken(record) })
	words := string(request.Role) + " --token " + generated.Reveal()
	return api.NewToken{Token: api.DescribeToken(&record), Text: generated.Reveal(), JoinCommand: "muster " + words, InstallCommand: "muster install " + words}, err
}

func (t *Tokens) createForKubeadm(ctx context.Context, request api.TokenRequest) (api.NewToken, error) {
	if request.Role != roster.Agent {
		return api.NewToken{}, finding.New(finding.ConfigInvalid, "kubeadm can join only as a worker").WithFix("leave out --role")
	}
	const idLength, secretLength = 6, 16
	random := strings.ToLower(rand.Text())
	secret := random[idLength : idLength+secretLength]
	record := request.Record([]byte(secret))
	record.ID = random[:idLength]
	if err := t.Roster.Change(ctx, func(members *roster.State) error {
		members.Adjust(roster.Settings{Enabled: []string{roster.Kubeadm}})
		return members.AddToken(record)
	}); err != nil {
		return api.NewToken{}, err
	}
	members := t.Roster.Latest.Get()
	// kubeadm checks the API's certificate against the address, so a server without an API will not do.
	entrances := members.Cluster.Entrances(t.Node.Self.Port)
	for _, server := range append([]*roster.Member{{Peer: t.Node.Self}}, members.Servers()...) {
		if !server.NoAPI {
			entrances = append(entrances, server.Endpoints()...)
		}
	}
	if len(entrances) == 0 {
		return api.NewToken{}, finding.New(finding.NotAllowed, "no server runs the Kubernetes API, which kubeadm joins through").WithFix("add a server that does")
	}
	if err := t.API.AddBootstrapToken(ctx, record, secret); err != nil {
		return api.NewToken{}, finding.New(finding.APIFailing, "the API has not stored the token").With("error", "%.600v", err).WithFix("remove the cause that the error names, and try again")
	}
	text, pin := record.ID+"."+secret, pki.PinOf(t.Ring.Signing().Get().Authorities[pki.ServerCA].Certificate)
	return api.NewToken{Token: api.DescribeToken(&record), Text: text, JoinCommand: shellescape.QuoteCommand([]string{
		"kubeadm", "join", entrances[0].String(), "--token", text, "--discovery-token-ca-cert-hash", pin.String(),
	})}, nil
}

func (t *Tokens) list(ctx context.Context, _ wire.None) (api.Tokens, error) {
	list := api.Tokens{Tokens: []api.Token{}}
	members, err := t.Roster.Current(ctx)
	if err != nil {
		return list, err
	}
	for _, record := range slices.SortedFunc(maps.Values(members.Tokens), func(a, b *roster.Token) int { return a.Created.Compare(b.Created) }) {
		list.Tokens = append(list.Tokens, api.DescribeToken(record))
	}
	return list, nil
}

// revoke takes a token's ID, or the whole token.
func (t *Tokens) revoke(ctx context.Context, which string) (revoked api.Token, err error) {
	parsed, err := token.Parse(which)
	if err != nil {
		return revoked, err
	}
	// A bootstrap token is its ID, a dot and its secret.
	id, _, _ := strings.Cut(strings.ToLower(parsed.Shared), ".")
	if parsed.Generated != nil {
		id = roster.TokenFor(parsed.Generated.Secret[:]).ID
	}
	err = t.Roster.Change(ctx, func(members *roster.State) error {
		err := members.RevokeToken(id, clock.Now())
		if err == nil {
			revoked = api.DescribeToken(members.Tokens[id])
		}
		return err
	})
	return revoked, err
}

func (t *Tokens) holdsSecrets(_ context.Context, secrets map[string]string) (bool, error) {
	return controlplane.CompareSecrets(t.Roster.Latest.Get(), secrets)
}
