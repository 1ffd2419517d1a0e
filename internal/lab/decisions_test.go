package lab

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"muster/internal/finding"
)

func dualLabWithOneHost(t *testing.T) *record {
	t.Helper()
	r := &record{Family: Dual}
	if _, err := r.admit("a1", hostSpec{}, newHardware()); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestAdmit(t *testing.T) {
	for _, c := range []struct {
		about, name string
		spec        hostSpec
		addresses   string
		refusal     finding.Code
	}{
		{about: "plain", name: "a2", addresses: "[192.0.2.12 fd00:1ab::c]"},
		{about: "one family", name: "a2", spec: hostSpec{family: IPv4}, addresses: "[192.0.2.12]"},
		{about: "behind NAT", name: "a2", spec: hostSpec{segment: NAT}, addresses: "[198.51.100.12 fd00:1ab:1::c]"},
		{about: "twin", name: "a2", spec: hostSpec{twin: "a1"}, addresses: "[203.0.113.12 fd00:1ab:2::c]"},
		{about: "twin on one bridge", name: "a2", spec: hostSpec{twin: "a1", segment: LAN}, refusal: finding.ConfigInvalid},
		{about: "twin of nobody", name: "a2", spec: hostSpec{twin: "a9"}, refusal: finding.NotFound},
		{about: "name taken", name: "a1", refusal: finding.NameInUse},
		{about: "name is a path", name: "../a2", refusal: finding.ConfigInvalid},
		{about: "long hostname", name: "a2", spec: hostSpec{hostname: strings.Repeat("x", 65)}, refusal: finding.ConfigInvalid},
		{about: "unknown segment", name: "a2", spec: hostSpec{segment: "wan"}, refusal: finding.ConfigInvalid},
	} {
		t.Run(c.about, func(t *testing.T) {
			r := dualLabWithOneHost(t)
			h, err := r.admit(c.name, c.spec, newHardware())
			if c.refusal != "" {
				if !finding.Is(err, c.refusal) || len(r.Hosts) != 1 {
					t.Fatalf("got %v and %d hosts, want %s and no change", err, len(r.Hosts), c.refusal)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if got := fmt.Sprint(bare(h.prefixes())); got != c.addresses {
				t.Errorf("addresses are %s, want %s", got, c.addresses)
			}
		})
	}
}

func TestAddressesRunOut(t *testing.T) {
	r := &record{Numbered: MaxAddresses - 1}
	if last, err := r.nextNumber(); err != nil || last > 254 {
		t.Fatalf("the last number is %d, %v", last, err)
	}
	if _, err := r.nextNumber(); !finding.Is(err, finding.CIDRExhausted) {
		t.Fatalf("got %v, want cidr-exhausted", err)
	}
}

var hybridMounts = []*mountinfo.Info{
	{Mountpoint: "/sys/fs/cgroup", FSType: "tmpfs"},
	{Mountpoint: "/sys/fs/cgroup/cpuset", Root: "/", FSType: "cgroup", VFSOptions: "rw,cpuset"},
	{Mountpoint: "/sys/fs/cgroup/cpu,cpuacct", Root: "/", FSType: "cgroup", VFSOptions: "rw,cpu,cpuacct"},
	{Mountpoint: "/sys/fs/cgroup/memory", Root: "/box", FSType: "cgroup", VFSOptions: "rw,memory"},
	{Mountpoint: "/sys/fs/cgroup/unified", Root: "/", FSType: "cgroup2"},
}

func TestPlaceCgroups(t *testing.T) {
	for _, c := range []struct {
		about, membership string
		mounts            []*mountinfo.Info
		want              []string
	}{
		{"hybrid", "4:pids:/\n3:memory:/box/job\n2:cpu,cpuacct:/user\n0::/user\n", hybridMounts,
			[]string{"/sys/fs/cgroup/memory/job/x", "/sys/fs/cgroup/cpu,cpuacct/user/x", "/sys/fs/cgroup/unified/x"}},
		{"v2", "0::/user.slice/a:b.scope\n", []*mountinfo.Info{{Mountpoint: "/sys/fs/cgroup", FSType: "cgroup2"}}, []string{"/sys/fs/cgroup/x"}},
		{"none mounted", "0::/\n", nil, nil},
	} {
		var got []string
		for _, group := range placeCgroups(c.mounts, c.membership, "x") {
			got = append(got, group.Dir)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.about, got, c.want)
		}
	}
}

func FuzzPlaceCgroups(f *testing.F) {
	f.Add("3:memory:/../../..\n0::/\n")
	f.Fuzz(func(t *testing.T, membership string) {
		if groups := placeCgroups(hybridMounts, membership, "x"); len(groups) > 0 && !groups.allNamed("x") {
			t.Fatalf("groups stray from the cgroup mounts: %v", groups)
		}
	})
}

func FuzzParseStat(f *testing.F) {
	f.Add("sleep", uint64(7))
	f.Add(") Z 1 2 (\n", uint64(1<<40))
	f.Fuzz(func(t *testing.T, command string, ticks uint64) {
		_, _, _ = parseStat(command)
		started, ended, err := parseStat(fmt.Sprintf("12 (%s) S %s%d 0 0\n", command, strings.Repeat("1 ", 18), ticks))
		if err != nil || ended || started != ticks {
			t.Fatalf("got %d, %v, %v; want %d", started, ended, err, ticks)
		}
	})
}

func FuzzReachableNameServers(f *testing.F) {
	f.Add("# nameserver 192.0.2.9\nnameserver 127.0.0.53\nnameserver 192.0.2.53\r\nnameserver fd00::1\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, server := range reachableNameServers(text) {
			if server.IsLoopback() || !server.Is4() || !strings.Contains(text, server.String()) {
				t.Fatalf("%s is of no use to a host", server)
			}
		}
	})
}

func TestAnHeirOfAPIDIsNotSignalled(t *testing.T) {
	self, err := identify(os.Getpid())
	if err != nil || !self.Alive() {
		t.Fatalf("this process is %v, %v", self, err)
	}
	self.Started--
	if err := self.Signal(0); err == nil {
		t.Error("a process with another start time was signalled")
	}
}

func TestFreeTransferAddress(t *testing.T) {
	for routes, want := range map[string]string{
		"0.0.0.0/0 128.0.0.0/1": "198.18.0.1/30",
		"198.18.0.0/30":         "198.18.1.1/30",
		"198.18.0.0/15":         "invalid Prefix",
	} {
		var taken []netip.Prefix
		for _, route := range strings.Fields(routes) {
			taken = append(taken, netip.MustParsePrefix(route))
		}
		if got, _ := freeTransferAddress(taken); got.String() != want {
			t.Errorf("with %s: got %s, want %s", routes, got, want)
		}
	}
}

func TestDropRulesRefuseNonsense(t *testing.T) {
	for traffic, want := range map[Traffic]finding.Code{
		{Port: 80}:               finding.ConfigInvalid,
		{Protocol: "tcp; flush"}: finding.ConfigInvalid,
		{From: "a9"}:             finding.NotFound,
		{To: "a9"}:               finding.NotFound,
	} {
		if _, err := dualLabWithOneHost(t).dropRules(traffic); !finding.Is(err, want) {
			t.Errorf("%+v: got %v, want %s", traffic, err, want)
		}
	}
}

func TestUnusableStateFile(t *testing.T) {
	for content, want := range map[string]finding.Code{
		`{"format": 2, "hosts": 7}`: finding.VersionSkew,
		`{"format": 1, "id`:         finding.StateDamaged,
		`{"format": 1, "id": "a", "cgroups": [{"dir": "/sys/fs/cgroup/memory"}]}`: finding.StateDamaged,
	} {
		l := &Lab{name: "x", dir: t.TempDir()}
		if err := os.WriteFile(filepath.Join(l.dir, recordFile), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := l.load(); !finding.Is(err, want) {
			t.Errorf("%s: got %v, want %s", content, err, want)
		}
	}
}

func TestDownLeavesAStrangersDirectory(t *testing.T) {
	l := &Lab{name: "x", dir: t.TempDir()}
	if err := os.WriteFile(l.InDir("thesis.txt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := l.Down(); !finding.Is(err, finding.NotFound) {
		t.Errorf("got %v, want not-found", err)
	}
	if _, err := os.Stat(l.InDir("thesis.txt")); err != nil {
		t.Error(err)
	}
}
