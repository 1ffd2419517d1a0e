package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/roster"
)

// stockKubelets answers the certificate requests of kubelets that kubeadm set up.
func (c *Controllers) stockKubelets() []loop.Loop {
	var requests latest.Value[map[string]kube.SigningRequest]
	return []loop.Loop{
		c.watch("watch of certificate requests", func(ctx context.Context) error {
			if err := c.awaitAddon(ctx, roster.Kubeadm); err != nil {
				return err
			}
			return c.Client.WatchSigningRequests(ctx, &requests)
		}),
		c.withAPI("stock kubelets", func(ctx context.Context) (err error) {
			if !c.runs(roster.Kubeadm) {
				return nil
			}
			for _, member := range c.Roster.Latest.Get().In(roster.Active) {
				if member.Kubeadm {
					err = errors.Join(err, c.nodes().Describe(ctx, member))
				}
			}
			for _, pending := range requests.Get() {
				if request, ok := pending.Kubelet(); ok {
					err = errors.Join(err, c.answerKubelet(ctx, pending, request))
				}
			}
			return err
		}, &requests),
	}
}

func (c *Controllers) answerKubelet(ctx context.Context, pending kube.SigningRequest, request kube.KubeletRequest) error {
	members := c.Roster.Latest.Get().In(roster.Active)
	i := slices.IndexFunc(members, func(m *roster.Member) bool { return m.Kubeadm && pki.MemberHolder(m.ID) == request.Holder })
	var member *roster.Member
	switch {
	case i >= 0:
		member = members[i]
	case request.Token == "":
		return nil
	default:
		err := c.Roster.Change(ctx, func(members *roster.State) (err error) {
			member, err = members.AdmitKubeadm(request.Key, request.Token, request.Name, clock.Now(), c.Presence)
			return err
		})
		if roster.Delayed(err) {
			return err
		}
		c.Attempts.Note(join.Attempt{Name: request.Name, Role: roster.Agent, Token: request.Token}, err)
		if err != nil {
			return c.Client.Deny(ctx, pending, finding.From(err))
		}
	}
	if request.Credential == kube.KubeletServing && !member.Located() {
		return fmt.Errorf("%s has not reported its address yet", member.Name)
	}
	certificates, err := c.Sign(ctx, member.ID, kube.Requests{request.Credential: request.Key})
	if err != nil {
		return err
	}
	return c.Client.Grant(ctx, pending, certificates[request.Credential])
}
