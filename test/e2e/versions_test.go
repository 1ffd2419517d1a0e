//go:build e2e && long

package e2e

import (
	"net"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	own "muster/internal/version"
	"muster/test/harness"
	"muster/test/mock"
)

func TestNodesPreferAServerWhoseVersionFits(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)
	previous := "v" + version.MustParseGeneric(s1.Report("version").Kubernetes).SubtractMinor(1).String()
	older := c.Host("older", lab.WithBinary(buildClaiming(t, func(r *own.Release) { r.Kubernetes = previous })))
	older.Join(cluster.Server, s1.Token(cluster.Server), harness.NoPods)
	c.WantVoters(s1, older)

	// One address leads to each server in turn, the older first.
	front := c.Host("front")
	behind := []func(net.Conn){mock.Forward(t.Context(), front.Lab, s1.At(6443)), mock.Forward(t.Context(), front.Lab, older.At(6443))}
	var turn atomic.Int32
	address, err := mock.TCP(t.Context(), front.Lab, func(conn net.Conn) { behind[turn.Add(1)%2](conn) })
	c.Must(err)

	a1 := c.Host("a1")
	a1.Join(cluster.Agent, s1.Token(cluster.Agent), "--server", address.String())
	a1.WantReady()
	c.WantPodRuns(a1)
	if refusals := cluster.LoggedErrors(a1.Log()); len(refusals) > 0 {
		t.Errorf("the agent reported:\n%s", harness.Texts(refusals))
	}
	if unfit := a1.WantFinding(finding.VersionSkew, `"older"`, previous); unfit.Severity != finding.Warning {
		t.Errorf("with a server that fits in reach, the agent reports\n%s", unfit.Text())
	}
}
