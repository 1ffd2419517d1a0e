package podnet

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"muster/internal/finding"
)

func TestResolvers(t *testing.T) {
	const clusterDNS = "nameserver 10.43.0.10\n"
	for name, c := range map[string]struct{ host, forward, pods string }{
		"plain":               {"nameserver 192.0.2.53 # office\nsearch a.test b.test\n", "192.0.2.53:53", "nameserver 192.0.2.53\nsearch a.test b.test\n"},
		"loopback stub":       {"nameserver 127.0.0.53\noptions edns0", "127.0.0.53:53", clusterDNS + "options edns0\n"},
		"stub and real":       {"nameserver ::1\r\nnameserver 192.0.2.53\r\n", "[::1]:53 192.0.2.53:53", "nameserver 192.0.2.53\n"},
		"unspecified":         {"nameserver 0.0.0.0", "127.0.0.1:53", clusterDNS},
		"link-local and real": {"nameserver fe80::1%eth0\nnameserver 192.0.2.53", "192.0.2.53:53", "nameserver 192.0.2.53\n"},
		"the other family":    {"nameserver 2001:db8::53", "[2001:db8::53]:53", clusterDNS},
		"cluster DNS itself":  {clusterDNS + "search lan", "", clusterDNS},
		"none":                {"; empty\nnameserver nonsense\n", "", clusterDNS},
		"too many": {
			"nameserver 192.0.2.1\nnameserver 192.0.2.1\nnameserver 192.0.2.2\nnameserver 192.0.2.3\nnameserver 192.0.2.4\n",
			"192.0.2.1:53 192.0.2.2:53 192.0.2.3:53", "nameserver 192.0.2.1\nnameserver 192.0.2.2\nnameserver 192.0.2.3\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := sample(t, ipv4)
			n.ResolvConf = n.Paths.InRun("host.conf")
			must(t, os.WriteFile(n.ResolvConf, []byte(c.host), 0o600))
			path, warning, err := n.Resolvers()
			must(t, err)
			if (warning != nil) != (c.forward == "") {
				t.Errorf("the warning is %v", warning)
			}
			pods, err := os.ReadFile(path)
			must(t, err)
			if string(pods) != c.pods {
				t.Errorf("pods get %q, want %q", pods, c.pods)
			}
			corefile, err := os.ReadFile(n.corefilePath())
			must(t, err)
			if c.forward == "" {
				wantParts(t, string(corefile), []string{"nxdomain", "kubernetes cluster.local"}, []string{"forward", "$"})
			} else {
				wantParts(t, string(corefile), []string{"forward . " + c.forward + " {", "bind 10.42.1.1\n"}, []string{"nxdomain", "$"})
			}
		})
	}
}

func TestUnusableResolvConfSettingIsAFinding(t *testing.T) {
	n := sample(t, ipv4)
	must(t, os.WriteFile(n.Paths.InRun("huge"), make([]byte, maxResolvConfSize+1), 0o600))
	for _, name := range []string{"absent", "huge", "."} {
		n.ResolvConf = n.Paths.InRun(name)
		if _, _, err := n.Resolvers(); !finding.Is(err, finding.ConfigInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzParseResolvConf(f *testing.F) {
	f.Add("nameserver 192.0.2.1\nsearch a b\noptions ndots:2 # why\n")
	f.Add("domain lan\nnameserver fe80::1%{x}\nnameserver ::ffff:0.0.0.0")
	f.Fuzz(func(t *testing.T, text string) {
		conf := parseResolvConf(text)
		if again := parseResolvConf(conf.String()); !reflect.DeepEqual(conf, again) {
			t.Errorf("%+v is read back as %+v", conf, again)
		}
		if servers := join(conf.servers, ""); strings.ContainsAny(servers, "{}\"$ \n") {
			t.Errorf("%q would break the Corefile", servers)
		}
	})
}

func TestSystemdResolvedsOwnServersComeBeforeItsStub(t *testing.T) {
	const stub, upstream = "nameserver 127.0.0.53\n", "nameserver 192.0.2.53\n"
	for files, want := range map[[2]string]string{{stub, upstream}: upstream, {stub, ""}: stub, {"", upstream}: upstream, {"nameserver ::1\n", upstream}: "nameserver ::1\n"} {
		if got := choose([]resolvConf{parseResolvConf(files[0]), parseResolvConf(files[1])}).String(); got != want {
			t.Errorf("%q gives %q", files, got)
		}
	}
}
