package doctor_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// rehearsal is a join that would succeed, for a test to spoil.
type rehearsal struct {
	cluster     *jointest.Cluster
	client      join.Client
	enrolment   join.Enrolment
	application roster.Application
	applyErr    error
	host        []*finding.Finding
}

// marks draws the stages: name, route, tcp, tls, cluster; clock, version, token, node-name, ranges; host.
func marks(walk doctor.Walk) string {
	var drawn strings.Builder
	for _, stage := range walk.Stages {
		if stage.Name == "clock" || stage.Name == "host" {
			drawn.WriteString(" ")
		}
		drawn.WriteString(map[string]string{doctor.Passed: "+", doctor.Failed: "x", doctor.NotReached: "."}[stage.Result])
	}
	return drawn.String()
}

func TestWalkPassesOnlyWhatWasChecked(t *testing.T) {
	hangUp := func(ctx context.Context, listener net.Listener) {
		wire.Accept(ctx, listener, func(context.Context, net.Conn) {})
	}
	for _, c := range []struct {
		want  string
		code  finding.Code
		spoil func(*rehearsal)
	}{
		{"+++++ +++++ +", "", func(*rehearsal) {}},
		{"+++x. ..... +", finding.NotAMusterServer, func(r *rehearsal) { r.enrolment.Endpoints[0] = testkit.Serve(t, hangUp) }},
		{"++++x ..... +", finding.TokenOtherCluster, func(r *rehearsal) { r.enrolment.Endpoints[0] = jointest.Start(t).Endpoint }},
		{"+++++ +x... +", finding.VersionSkew, func(r *rehearsal) { r.client.Kubernetes = "v1.20.0" }},
		{"+++++ ++x.. +", finding.TokenUnknown, func(r *rehearsal) { r.enrolment.Token.Generated.Secret[0]++ }},
		{"+++++ +++x. +", finding.NameInvalid, func(r *rehearsal) { r.application.Name = "Pi_4" }},
		{"+++++ ++++x +", finding.CIDROverlap, func(r *rehearsal) { r.application.Networks = rostertest.Prefixes("10.0.0.0/8") }},
		{"+++++ ....x +", finding.AddressFamilyMissing, func(r *rehearsal) { r.applyErr = finding.New(finding.AddressFamilyMissing, "none") }},
		{"+++++ ..... +", finding.QuorumLost, func(r *rehearsal) { r.cluster.Backend.SetOutage(errors.New("no leader")) }},
		{"+++++ +++++ x", finding.PortInUse, func(r *rehearsal) { r.host = append(r.host, finding.New(finding.PortInUse, "taken")) }},
		{"+++++ +++++ +", finding.DiskFull, func(r *rehearsal) { r.host = append(r.host, finding.New(finding.DiskFull, "nearly").AsWarning()) }},
	} {
		t.Run(string(c.code), func(t *testing.T) {
			r := &rehearsal{cluster: jointest.Start(t), client: jointest.Client("pi-4"), application: rostertest.Agent("pi-4")}
			r.enrolment = r.cluster.Enrolment(r.cluster.Token(t, roster.Token{}), r.application)
			r.enrolment.Apply = func(netip.Addr) (roster.Application, error) { return r.application, r.applyErr }
			c.spoil(r)
			before := r.cluster.Roster.Latest.Get().Revision
			walk := doctor.WalkJoin(testkit.Context(t), r.client, r.enrolment, r.host)
			testkit.Equal(t, marks(walk), c.want)
			testkit.Code(t, finding.Join(walk.Findings), c.code)
			testkit.Equal(t, r.cluster.Roster.Latest.Get().Revision, before)
		})
	}
}
