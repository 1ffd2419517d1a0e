package roster_test

import (
	"fmt"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

// given takes lists with spaces between their items.
func given(pods, services, dns string) roster.Settings {
	return roster.Settings{
		ClusterCIDRs: rostertest.Prefixes(strings.Fields(pods)...), ServiceCIDRs: rostertest.Prefixes(strings.Fields(services)...),
		ClusterDNS: rostertest.Addresses(strings.Fields(dns)...),
	}
}

func TestCompleteFillsInTheRest(t *testing.T) {
	for _, c := range []struct {
		founder     string
		given, want roster.Settings
	}{
		{"192.0.2.1", given("", "", ""), given("10.42.0.0/16", "10.43.0.0/16", "10.43.0.10")},
		{"2001:db8::1", given("", "", ""), given("fd42::/56", "fd43::/112", "fd43::a")},
		{"2001:db8::1 192.0.2.1", given("", "", ""), given("fd42::/56 10.42.0.0/16", "fd43::/112 10.43.0.0/16", "fd43::a 10.43.0.10")},
		{"192.0.2.1 2001:db8::1", given("", "172.20.0.0/24", ""), given("10.42.0.0/16", "172.20.0.0/24", "172.20.0.10")},
		{"192.0.2.1", given("10.0.0.0/14 fd00::/48", "fd01::/108 10.96.0.0/12", "fd01::53"), given("10.0.0.0/14 fd00::/48", "10.96.0.0/12 fd01::/108", "10.96.0.10 fd01::53")},
	} {
		got, err := c.given.Complete(rostertest.Addresses(strings.Fields(c.founder)...))
		testkit.OK(t, err)
		testkit.Equal(t, got, c.want)
	}
}

func TestCompleteRefusesWhatCannotWork(t *testing.T) {
	for name, settings := range map[string]roster.Settings{
		"IPv4 pod range under one block": given("10.42.0.0/25", "", ""),
		"IPv6 pod range under one block": given("fd42::/65", "", ""),
		"IPv4 Service range too wide":    given("", "172.0.0.0/11", ""),
		"IPv6 Service range too wide":    given("", "fd43::/63", ""),
		"Service range too narrow":       given("", "10.43.0.0/29", ""),
		"overlap with a default":         given("10.0.0.0/8", "", ""),
		"DNS outside the range":          given("", "", "10.44.0.10"),
		"DNS at the API's address":       given("", "", "10.43.0.1"),
		"ranges of different families":   given("10.42.0.0/16", "fd43::/112", ""),
		"DNS of another family":          given("", "", "fd43::a"),
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Code(t, testkit.Err(settings.Complete(rostertest.Addresses("192.0.2.1"))), finding.ConfigInvalid)
		})
	}
}

func TestCapacityAndLastBlock(t *testing.T) {
	for pods, want := range map[string]string{
		"10.42.0.0/24":           "1 [10.42.0.0/24]",
		"10.42.0.0/16":           "256 [10.42.255.0/24]",
		"fd42::/32":              "65536 [fd42:0:0:ffff::/64]",
		"10.42.0.0/16 fd42::/62": "4 [10.42.3.0/24 fd42:0:0:3::/64]",
	} {
		settings := rostertest.Settings(strings.Fields(pods)...)
		testkit.Equal(t, fmt.Sprint(settings.Capacity(), settings.Block(settings.Capacity()-1)), want)
	}
}

func TestFit(t *testing.T) {
	const v4, v6, dual = "10.42.0.0/16", "fd42::/56", "fd42::/56 10.42.0.0/16"
	for _, c := range []struct {
		pods, addresses, networks, picked string
		want                              finding.Code
	}{
		{v4, "2001:db8::1 192.0.2.1", "192.0.2.0/24 fd42::/64", "192.0.2.1", ""},
		{dual, "192.0.2.1 2001:db8::1", "", "2001:db8::1 192.0.2.1", ""},
		{dual, "192.0.2.1", "", "", finding.AddressFamilyMissing},
		{v4, "127.0.0.1", "", "", finding.AddressFamilyMissing},
		{v6, "fe80::1", "", "", finding.AddressFamilyMissing},
		{v6, "2001:db8::1%eth0", "", "", finding.AddressFamilyMissing},
		{v6, "::ffff:192.0.2.1", "", "", finding.AddressFamilyMissing},
		{v4, "10.42.7.1", "", "", finding.CIDROverlap},
		{v4, "192.0.2.1", "10.43.9.0/24", "", finding.CIDROverlap},
		{v6, "2001:db8::1", "fd00::/8", "", finding.CIDROverlap},
	} {
		t.Run(c.addresses+" "+c.networks, func(t *testing.T) {
			picked, err := rostertest.Settings(strings.Fields(c.pods)...).
				Fit(rostertest.Addresses(strings.Fields(c.addresses)...), rostertest.Prefixes(strings.Fields(c.networks)...))
			testkit.Code(t, err, c.want)
			testkit.Equal(t, picked, rostertest.Addresses(strings.Fields(c.picked)...))
		})
	}
}

func TestAMachineWithNoAddressIsToldSo(t *testing.T) {
	_, err := rostertest.Settings("10.42.0.0/16", "fd42::/56").Fit(nil, nil)
	testkit.Equal(t, err, error(roster.ErrNoAddress))
}

func TestFixedSettingsConflict(t *testing.T) {
	stored := rostertest.Settings("10.42.0.0/16", "fd42::/56")
	for _, agreeing := range []roster.Settings{{}, stored, given("fd42::/56", "", ""), {NameReuse: roster.ReuseNever}} {
		testkit.OK(t, stored.Conflict(agreeing))
	}
	for flag, wanted := range map[string]roster.Settings{
		"cluster-cidr": given("10.42.0.0/17", "", ""), "service-cidr": given("", "10.96.0.0/12", ""),
		"cluster-dns": given("", "", "10.43.0.53"), "cluster-domain": {ClusterDomain: "example.test"},
	} {
		err := stored.Conflict(wanted)
		testkit.Code(t, err, finding.SettingConflict)
		testkit.Contains(t, err.Error(), flag)
	}
}

func TestAdjustAddsNamesAndLeavesEarlierStatesAlone(t *testing.T) {
	w := newWorld()
	w.Adjust(roster.Settings{TLSSANs: []string{"b", "a"}, NameReuse: roster.ReuseNever})
	earlier := w.Clone()
	w.Adjust(roster.Settings{TLSSANs: []string{"c", "a"}})
	testkit.Equal(t, w.Cluster.Settings.TLSSANs, []string{"a", "b", "c"})
	testkit.Equal(t, w.Cluster.Settings.NameReuse, roster.ReuseNever)
	testkit.Equal(t, earlier.Cluster.Settings.TLSSANs, []string{"a", "b"})
}
