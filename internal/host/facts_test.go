package host

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
)

func nic(name string, isDefault bool, prefixes string) Interface {
	i := Interface{Name: name, Default: isDefault}
	for prefix := range strings.FieldsSeq(prefixes) {
		i.Prefixes = append(i.Prefixes, netip.MustParsePrefix(prefix))
	}
	return i
}

func TestPickAddresses(t *testing.T) {
	docker := nic("docker0", false, "172.17.0.1/16")
	lan := nic("eth1", false, "10.0.0.2/24 10.1.0.2/24 10.0.0.100/32")
	wan := nic("eth0", true, "2001:db8::2/64 192.0.2.2/24 2001:db8::abcd/64")
	for name, test := range map[string]struct {
		interfaces   []Interface
		toward, want string
	}{
		"the default route":         {[]Interface{docker, lan, wan}, "", "[192.0.2.2 2001:db8::2]"},
		"toward loopback":           {[]Interface{lan, wan}, "127.0.0.1", "[192.0.2.2 2001:db8::2]"},
		"toward a second network":   {[]Interface{wan, lan}, "::ffff:10.1.0.2", "[10.1.0.2 2001:db8::2]"},
		"not a floating address":    {[]Interface{lan}, "10.0.0.100", "[10.0.0.2]"},
		"not a privacy address":     {[]Interface{wan}, "2001:db8::abcd", "[192.0.2.2 2001:db8::2]"},
		"no default route":          {[]Interface{docker, nic("br-0123456789ab", false, "172.18.0.1/16"), lan}, "", "[10.0.0.2]"},
		"a bridge to the LAN":       {[]Interface{nic("br-lan", false, "10.0.0.2/24")}, "", "[10.0.0.2]"},
		"no family from a side net": {[]Interface{nic("eth0", true, "fd00::2/64"), docker, lan}, "", "[fd00::2]"},
		"nothing reachable":         {[]Interface{docker}, "", "[]"},
	} {
		toward, _ := netip.ParseAddr(test.toward)
		if got := fmt.Sprint(PickAddresses(test.interfaces, toward)); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestNetworksAndHolds(t *testing.T) {
	interfaces := []Interface{nic("eth0", true, "192.0.2.2/24 192.0.2.3/24 fd00::2/64")}
	if got := fmt.Sprint(Networks(interfaces)); got != "[192.0.2.0/24 fd00::/64]" {
		t.Errorf("networks: %s", got)
	}
	for a, want := range map[string]bool{"192.0.2.3": true, "::ffff:192.0.2.2": true, "fd00::2": true, "192.0.2.4": false} {
		if Holds(interfaces, netip.MustParseAddr(a)) != want {
			t.Errorf("holds %s: want %v", a, want)
		}
	}
}

func TestBoardID(t *testing.T) {
	for _, test := range []struct{ uuid, serial, want string }{
		{"8A1B2C3D-0000-4000-8000-0123456789AB\n", "1", "8a1b2c3d0000400080000123456789ab"},
		{"", "10000000a1b2c3d4\x00", "10000000a1b2c3d4"},
		{"00000000-0000-0000-0000-000000000000", "0000000000000000\x00", ""},
		{"FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", "", ""},
		{"03000200-0400-0500-0006-000700080009", "Default string", ""},
	} {
		root := files("sys/class/dmi/id/product_uuid", test.uuid, "sys/firmware/devicetree/base/serial-number", test.serial, "etc/machine-id", "abc")
		if got := boardID(root); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestPrimaryMAC(t *testing.T) {
	attrs := func(name string, current byte, permanent ...byte) netlink.LinkAttrs {
		return netlink.LinkAttrs{Name: name, HardwareAddr: net.HardwareAddr{current}, PermHWAddr: permanent}
	}
	links := []netlink.Link{
		&netlink.Bridge{LinkAttrs: attrs("br0", 1)},
		&netlink.Device{LinkAttrs: attrs("wlan0", 2, 9)},
		&netlink.Device{LinkAttrs: attrs("eth0", 3, 8)},
	}
	for _, test := range []struct {
		links         []netlink.Link
		primary, want string
	}{{links, "wlan0", "09"}, {links, "br0", "08"}, {links[:1], "br0", "01"}, {links[:1], "", ""}} {
		if got := primaryMAC(test.links, test.primary).String(); got != test.want {
			t.Errorf("%s among %d links: got %q, want %q", test.primary, len(test.links), got, test.want)
		}
	}
}

// A new formula would make every reinstalled machine a stranger.
func TestHardwareClaimIsStable(t *testing.T) {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	if got := hardwareClaim("abc", mac); got != "4e4dc96e27fb810caafd4ab87ea858ea21dc975113d85f1b0a68297914ff24d2" {
		t.Errorf("got %s", got)
	}
	if hardwareClaim("", mac) != "" || hardwareClaim("abc", nil) != "" {
		t.Error("half a claim counts")
	}
}

func TestProcessFamily(t *testing.T) {
	var all []process
	for pid, parent := range []int{0, 1, 2, 3, 1, 5} {
		p, ok := parseProcess(fmt.Sprintf("%d (x) S 2 (y) S %d 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0", pid+1, parent))
		if !ok {
			t.Fatal("a line was not understood")
		}
		all = append(all, p)
	}
	got := fmt.Sprint(withDescendants(all, func(p process) bool { return p.pid == 2 }))
	if want := "[{2 1 99 false} {3 2 99 false} {4 3 99 false}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNeverClearsTheRootOrNowhere(t *testing.T) {
	for _, dir := range []string{"", "/", "/tmp/..", "/proc/self/root"} {
		if resolved, err := resolveForRemoval(dir); err == nil {
			t.Errorf("%q is accepted as %q", dir, resolved)
		}
	}
}
