package podnet

import (
	"net/netip"
	"os"
	"testing"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestOnlyThePartsThatAreOnAreConfigured(t *testing.T) {
	n := sample(t, families...)
	testkit.Equal(t, n.parts(), contract.NetworkParts{MeshPlan: meshPlanFile(n.Paths)})
	wantParts(t, testkit.JSON(n.conflist(1430)), nil, []string{"muster-policy"})

	n.Policy, n.ServiceLB = true, true
	n.External = []netip.Addr{netip.MustParseAddr("2001:db8::1%eth0"), netip.MustParseAddr("::ffff:192.0.2.1")}
	testkit.HasJSON(t, testkit.JSON(n.parts()), `{
		"policy": {"apiService": "10.43.0.1:443", "podCIDRs": ["10.42.1.0/24", "fd42:0:0:1::/64"]},
		"serviceLB": {"addresses": ["192.0.2.1", "2001:db8::1", "fd00:1ab::1"]}
	}`)
	wantParts(t, testkit.JSON(n.conflist(1430)), []string{`"type":"muster-policy"}]`}, nil)
}

func TestRefusedRulesCountOnlyForAPartThatRuns(t *testing.T) {
	n := sample(t, ipv4)
	must(t, os.WriteFile(n.refusalFile(roster.ServiceLB), []byte("nft: No such file\nsocket transparent 0"), 0o600))
	must(t, n.RefusedRules())
	n.ServiceLB = true
	wantParts(t, finding.From(n.RefusedRules()).Text(), []string{"host-unsupported", "No such file", "CONFIG_NFT_SOCKET"}, []string{"transparent"})
}
