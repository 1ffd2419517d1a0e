//go:build e2e

package lab

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

func TestNetwork(t *testing.T) {
	for _, family := range []Family{IPv4, IPv6, Dual} {
		t.Run(string(family), func(t *testing.T) {
			l := newLab(t, family)
			s1, a1 := addHost(t, l, "s1"), addHost(t, l, "a1")
			serveMirror(t, s1)
			serveMirror(t, a1)
			began := time.Now()
			wantReach(t, a1, s1)
			t.Logf("the first connection took %v", time.Since(began))

			check(t, a1.Cut())
			wantSilence(t, a1, s1, 1)
			wantSilence(t, s1, a1, 1)
			check(t, a1.Heal())
			wantReach(t, a1, s1)

			check(t, l.Drop(Traffic{From: "a1", To: "s1", Protocol: "tcp", Port: mirrorPort}))
			wantSilence(t, a1, s1, 1)
			wantReach(t, s1, a1)
			check(t, l.ClearDrops())

			check(t, l.Drop(Traffic{LongerThan: 1300}))
			wantReach(t, a1, s1)
			wantSilence(t, a1, s1, 1400)
			check(t, l.ClearDrops())

			check(t, s1.Nft("table inet t { chain in { type filter hook input priority 0; tcp dport 7000 drop; }; }"))
			wantSilence(t, a1, s1, 1)
			check(t, s1.Nft("delete table inet t"))

			old := statusOf(t, a1).Addresses[0]
			check(t, a1.Renumber())
			wantReach(t, a1, s1)
			if _, err := seenAs(s1, old, 1, silence); err == nil {
				t.Errorf("%s still answers", old)
			}
			check(t, a1.MoveTo(Annex))
			wantReach(t, s1, a1)

			hidden := addHost(t, l, "hidden", BehindNAT())
			serveMirror(t, hidden)
			wantSeenAs(t, hidden, s1, LAN.Gateways(family))
			wantSilence(t, s1, hidden, 1)
		})
	}
}

func TestLabsAreApart(t *testing.T) {
	one, other := newLab(t, IPv4), newLab(t, IPv4)
	server := addHost(t, one, "s1")
	serveMirror(t, server)
	addHost(t, other, "s1")
	_, err := seenAs(addHost(t, other, "a1"), statusOf(t, server).Addresses[0], 1, patience)
	if !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want a refusal from this lab's own s1", err)
	}
}

func TestPowerCutIsSilent(t *testing.T) {
	l := newLab(t, IPv4)
	s1, a1 := addHost(t, l, "s1"), addHost(t, l, "a1")
	listener, err := s1.Listen("tcp", "0.0.0.0:7000")
	check(t, err)
	defer closeQuietly(listener)
	check(t, a1.Service("caller").Start([]string{"bash", "-c", `exec 4<>"/dev/tcp/$1/7000"; exec sleep infinity`, "bash", statusOf(t, s1).Addresses[0].String()}))
	check(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	conn, err := listener.Accept()
	check(t, err)
	defer closeQuietly(conn)
	check(t, a1.PowerOff())
	check(t, conn.SetDeadline(time.Now().Add(silence)))
	if _, err := conn.Read(make([]byte, 1)); !os.IsTimeout(err) {
		t.Errorf("the peer saw %v, want silence", err)
	}
}

// The machine outside is played by a host of another lab, so the real one is never routed through.
func TestUplink(t *testing.T) {
	outer := newLab(t, IPv4)
	machine, site := addHost(t, outer, "machine", OnSegment(Annex)), addHost(t, outer, "site", OnSegment(Annex))
	serveMirror(t, site)
	// An inner lab has the same ranges as the outer, so the site needs an address of another.
	far := netip.MustParsePrefix("10.99.0.1/32")
	_, siteRecord, err := site.running()
	check(t, err)
	check(t, siteRecord.Init.inNetwork(func() error {
		link, err := netlink.LinkByName(hostLink)
		if err != nil {
			return err
		}
		return addAddresses(link, []netip.Prefix{far})
	}))
	_, machineRecord, err := machine.running()
	check(t, err)
	check(t, machineRecord.Init.inNetwork(func() error {
		route := &netlink.Route{Dst: toNetlink(far).IPNet, Gw: statusOf(t, site).Addresses[0].AsSlice()}
		return errors.Join(netlink.RouteAdd(route), writeControl(forwardSysctl, "0"))
	}))
	const describe = "ls /sys/class/net; nft list ruleset; cat /proc/net/route " + forwardSysctl
	before := shell(t, machine, describe)

	inner := func(withUplink bool) *Host {
		var l *Lab
		check(t, machineRecord.Init.inNetwork(func() (err error) {
			l, err = Create(Options{Root: testRoot, Name: uniqueName(), Family: IPv4, Binary: standIn, Uplink: withUplink, Transient: true})
			return err
		}))
		t.Cleanup(func() { check(t, l.Down()) })
		return addHost(t, l, "a1")
	}
	wantOutside := func(host *Host) {
		t.Helper()
		if seen, err := seenAs(host, far.Addr(), 1, patience); err != nil || seen != statusOf(t, machine).Addresses[0].String() {
			t.Fatalf("seen as %q, %v; want the machine's address", seen, err)
		}
	}
	if _, err := seenAs(inner(false), far.Addr(), 1, patience); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("with no uplink: got %v, want no route", err)
	}
	first, second := inner(true), inner(true)
	wantOutside(first)
	check(t, first.lab.Down())
	wantOutside(second)
	check(t, second.lab.Down())
	if after := shell(t, machine, describe); after != before || !strings.HasSuffix(after, "0") {
		t.Errorf("the machine was\n%s\nand is\n%s", before, after)
	}
}
