package address

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

var spellings = map[string][]string{
	"s1.example:6443": {
		"s1.example", "s1.example:6443", "https://s1.example", "https://s1.example:6443/",
		"HTTPS://S1.Example:6443", ` "s1.example" `, "'s1.example'\r\n", "“s1.example”", "s1.example.",
	},
	"lab_s1:443":              {"https://lab_s1:443"},
	"192.0.2.1:6443":          {"192.0.2.1", "https://192.0.2.1:6443", "::ffff:192.0.2.1"},
	"[2001:db8::1]:6443":      {"2001:db8::1", "[2001:DB8:0::1]", "[2001:db8::1]:6443", "https://[2001:db8::1]/", "https://2001:db8::1"},
	"[2001:db8::1]:7443":      {"https://[2001:db8::1]:7443"},
	"[2001:db8::1:6443]:6443": {"[2001:db8::1:6443]"},
	"[2001:db8::6443]:6443":   {"2001:db8::6443"},
	"[fe80::1%Eth0]:6443":     {"FE80::1%Eth0", "[fe80::1%Eth0]", "https://[fe80::1%25Eth0]:6443", "https://[fe80::1%Eth0]:6443"},
	"[fe80::1%25]:6443":       {"fe80::1%25", "https://[fe80::1%2525]"},
}

func TestParseSpellings(t *testing.T) {
	for want, texts := range spellings {
		for _, text := range texts {
			if got, err := Parse(text); err != nil || got.String() != want {
				t.Errorf("Parse(%q) = %v, %v; want %s", text, got, err, want)
			}
		}
	}
}

func TestParseRefusals(t *testing.T) {
	for text, reason := range map[string]string{
		"":                        "empty",
		"https://":                "empty",
		":6443":                   "host is missing",
		"http://s1:6443":          "https://",
		"https://s1:6443/api":     "no path",
		"192.0.2.0/24":            "no path",
		"https://me:hunter2@s1":   "no user name",
		"s1:":                     "1 to 65535",
		"s1:0":                    "1 to 65535",
		"s1:65536":                "1 to 65535",
		"s1:hunter2":              "1 to 65535",
		"192.0.2.256":             "IPv4",
		"192.0.2.01":              "IPv4",
		"[2001:db8::1":            "brackets",
		"[s1]:6443":               "not an IPv6 address",
		"2001:db8::1:6443":        "[2001:db8::1]:6443",
		"fe80::1%eth0:6443":       "outside brackets",
		"s1 s2":                   "host name",
		"s1..example":             "host name",
		strings.Repeat("a.", 130): "253",
		strings.Repeat("a", 600):  "512",
	} {
		_, err := Parse(text)
		if err == nil || !strings.Contains(err.Error(), reason) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) fails with %v, want a reason with %q and no password", text, err, reason)
		}
	}
}

func TestParts(t *testing.T) {
	mapped := FromAddrPort(netip.MustParseAddrPort("[::ffff:192.0.2.1]:7443"))
	if addr, ok := mapped.Addr(); !ok || !addr.Is4() || mapped.Host() != "192.0.2.1" || mapped.Port() != 7443 {
		t.Errorf("a mapped address became %#v", mapped)
	}
	named, err := Parse("s1")
	if _, ok := named.Addr(); err != nil || ok || named.URL() != "https://s1:6443" {
		t.Errorf("a name became %#v, %v", named, err)
	}
}

func TestJSONKeepsTheZeroValue(t *testing.T) {
	want := [2]Endpoint{{}, FromAddrPort(netip.MustParseAddrPort("[2001:db8::1]:1"))}
	data, err := json.Marshal(want)
	if err != nil || string(data) != `["","[2001:db8::1]:1"]` {
		t.Fatalf("marshalled as %s, %v", data, err)
	}
	var got [2]Endpoint
	if err := json.Unmarshal(data, &got); err != nil || got != want {
		t.Errorf("read back %v, %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, texts := range spellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, err := Parse(text)
		if err != nil {
			return
		}
		for _, written := range []string{endpoint.String(), endpoint.URL()} {
			if again, err := Parse(written); err != nil || again != endpoint {
				t.Errorf("%q is written as %q, which reads as %v, %v", text, written, again, err)
			}
		}
		if u, err := url.Parse(endpoint.URL()); err != nil || u.Hostname() != endpoint.Host() {
			t.Errorf("net/url reads %q as %v, %v", endpoint.URL(), u, err)
		}
	})
}
