package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
)

func (s *server) createKubeadmToken(ctx context.Context, request TokenRequest) (NewToken, error) {
	if request.Role != roster.Agent {
		return NewToken{}, finding.New(finding.ConfigInvalid, "kubeadm can join only as a worker").WithFix("leave out --role")
	}
	const idLength, secretLength = 6, 16
	random := strings.ToLower(rand.Text())
	secret := random[idLength : idLength+secretLength]
	record := request.record([]byte(secret))
	record.ID = random[:idLength]
	if err := s.update(ctx, func(members *roster.State) error {
		members.Adjust(roster.Settings{Enabled: []string{roster.Kubeadm}})
		return members.AddToken(record)
	}); err != nil {
		return NewToken{}, err
	}
	members := s.roster.Latest.Get()
	// kubeadm checks the API's certificate against the address, so a server without an API will not do.
	entrances := members.Cluster.Entrances(s.self.Port)
	for _, server := range append([]*roster.Member{{Peer: s.self}}, members.Servers()...) {
		if !server.NoAPI {
			entrances = append(entrances, server.Endpoints()...)
		}
	}
	if err := s.anyAPI.AddBootstrapToken(ctx, record, secret); err != nil || len(entrances) == 0 {
		return NewToken{}, errors.Join(errors.New("the API has not stored the token"), err)
	}
	text, pin := record.ID+"."+secret, pki.PinOf(s.signing.Get().Authorities[pki.ServerCA].Certificate)
	return NewToken{Token: describeToken(&record), Text: text, JoinCommand: shellescape.QuoteCommand([]string{
		"kubeadm", "join", entrances[0].String(), "--token", text, "--discovery-token-ca-cert-hash", pin.String(),
	})}, nil
}

// keepStockKubelets has etcd's leader answer the certificate requests of kubelets that kubeadm set up.
func (s *server) keepStockKubelets(ctx context.Context, nodes kube.Nodes) {
	var requests latest.Value[map[string]kube.SigningRequest]
	enabled := func(members *roster.State) bool { return members.Cluster.Settings.Runs(roster.Kubeadm) }
	s.watchAPI(ctx, "watch of certificate requests", func(ctx context.Context) error {
		if _, err := s.roster.Latest.Await(ctx, enabled); err != nil {
			return err
		}
		return s.anyAPI.WatchSigningRequests(ctx, &requests)
	})
	s.withAPI(ctx, "stock kubelets", time.Minute, s.asLeader(func() {}, func(ctx context.Context) (err error) {
		if !enabled(s.roster.Latest.Get()) {
			return nil
		}
		for _, member := range s.roster.Latest.Get().In(roster.Active) {
			if member.Kubeadm {
				err = errors.Join(err, nodes.Describe(ctx, member))
			}
		}
		for _, pending := range requests.Get() {
			if request, ok := pending.Kubelet(); ok {
				err = errors.Join(err, s.answerKubelet(ctx, pending, request))
			}
		}
		return err
	}), &requests, &s.leader)
}

func (s *server) answerKubelet(ctx context.Context, pending kube.SigningRequest, request kube.KubeletRequest) error {
	members := s.roster.Latest.Get().In(roster.Active)
	i := slices.IndexFunc(members, func(m *roster.Member) bool { return m.Kubeadm && pki.MemberHolder(m.ID) == request.Holder })
	var member *roster.Member
	switch {
	case i >= 0:
		member = members[i]
	case request.Token == "":
		return nil
	default:
		err := s.update(ctx, func(members *roster.State) (err error) {
			member, err = members.AdmitKubeadm(request.Key, request.Token, request.Name, clock.Now(), s.presence)
			return err
		})
		if roster.Delayed(err) {
			return err
		}
		s.attempts.Note(join.Attempt{Name: request.Name, Role: roster.Agent, Token: request.Token}, err)
		if err != nil {
			return s.anyAPI.Deny(ctx, pending, finding.From(err))
		}
	}
	if request.Credential == kube.KubeletServing && !member.Located() {
		return fmt.Errorf("%s has not reported its address yet", member.Name)
	}
	certificates, err := s.sign(ctx, member.ID, kube.Requests{request.Credential: request.Key})
	if err != nil {
		return err
	}
	return s.anyAPI.Grant(ctx, pending, certificates[request.Credential])
}
