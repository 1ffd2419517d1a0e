//go:build e2e && long

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"muster/internal/discovery"
	"muster/internal/lab"
	"muster/test/harness"
)

func TestDiscoveryObeysBindAddress(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	s1.Found(harness.NoPods, "--bind-address", s1.Addresses()[0].String())
	s1.WantReady()
	a1, _ := c.GuestAgent()

	bound, allHosts := s1.Addresses()[0], "[ff02::1]"
	if bound.Is4() {
		allHosts = "224.0.0.1"
	}
	want := fmt.Sprintf("%s\n%s%%eth0:%d", netip.AddrPortFrom(bound, discovery.Port), allHosts, discovery.Port)
	got := s1.Shell(`ss -Hlnu sport = "$1" | awk '{ print $4 }' | LC_ALL=C sort`, fmt.Sprint(discovery.Port))
	if strings.TrimSpace(got) != want {
		t.Errorf("it listens on\n%s\nwant\n%s", got, want)
	}

	// Only discovery can tell the agent where the server has gone.
	s1.Stop()
	s1.Renumber()
	s1.Start("server", "--bind-address", s1.Addresses()[0].String())
	a1.WantLog("found this cluster's servers on the LAN")
	a1.WantJoined()
}
