package dns

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

const members = `192.0.2.1 s1
fd00::1 s1
192.0.2.2 github.com
192.0.2.3 github.com.corp.example
192.0.2.4 nas
192.0.2.5 wiki
192.0.2.6 com
192.0.2.7 localhost
fd00::8 pi
`

var outsideRecords = []string{
	"github.com. A 198.51.100.1", "nas. A 198.51.100.2", "wiki.corp.example. AAAA 2001:db8::3", "com. NS a.example.", "4.2.0.192.in-addr.arpa. PTR nas.example.",
	"pi. A 127.0.1.1",
}

// outsideThat knows outsideRecords, and fails the questions for which it is given a code.
func outsideThat(fails func(dns.Question) int) plugin.HandlerFunc {
	return func(_ context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
		question, reply := query.Question[0], new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		if code := fails(question); code != dns.RcodeSuccess {
			return dns.RcodeSuccess, w.WriteMsg(reply.SetRcode(query, code))
		}
		for _, text := range outsideRecords {
			if record, _ := dns.NewRR(text); strings.EqualFold(record.Header().Name, question.Name) {
				if reply.Rcode = dns.RcodeSuccess; record.Header().Rrtype == question.Qtype {
					reply.Answer = append(reply.Answer, record)
				}
			}
		}
		return dns.RcodeSuccess, w.WriteMsg(reply)
	}
}

var working = outsideThat(func(dns.Question) int { return dns.RcodeSuccess })

// resolve gives the records' values, or else the code. The question is a name and a type.
func resolve(n nodeNames, question string) string {
	name, kind, _ := strings.Cut(question, " ")
	w := dnstest.NewRecorder(&test.ResponseWriter{})
	code, _ := n.ServeDNS(context.Background(), w, new(dns.Msg).SetQuestion(name, dns.StringToType[kind]))
	if w.Msg == nil {
		return dns.RcodeToString[code]
	}
	if len(w.Msg.Answer) == 0 {
		return dns.RcodeToString[w.Msg.Rcode]
	}
	var values []string
	for _, record := range w.Msg.Answer {
		values = append(values, dns.Field(record, 1))
	}
	return strings.Join(values, " ")
}

func TestANodesNameHidesNoOutsideName(t *testing.T) {
	file := filepath.Join(t.TempDir(), "nodes")
	if err := os.WriteFile(file, []byte(members), 0o600); err != nil {
		t.Fatal(err)
	}
	withoutAnswers := map[string]string{
		"s1. A": "SERVFAIL", "github.com. A": "SERVFAIL", "1.2.0.192.in-addr.arpa. PTR": "SERVFAIL", "s1.muster-node.cluster.local. A": "192.0.2.1",
	}
	// Any file will do as the mark of a machine that has resolved outside names.
	mark := file
	for name, c := range map[string]struct {
		outside plugin.HandlerFunc
		want    map[string]string
	}{
		"working": {working, map[string]string{
			"github.com. A": "198.51.100.1", "github.com. AAAA": "NOERROR", "github.com.corp.example. A": "NXDOMAIN",
			"nas. A": "198.51.100.2", "nas. AAAA": "NOERROR", "wiki. A": "NXDOMAIN", "com. A": "NOERROR", "localhost. A": "NXDOMAIN",
			"S1. A": "192.0.2.1", "s1. AAAA": "fd00::1", "s1. MX": "NOERROR", "pi. AAAA": "fd00::8", "pi. A": "NOERROR",
			"github.com.muster-node.cluster.local. A": "192.0.2.2", "nas.muster-node.cluster.local. AAAA": "NOERROR", "s9.muster-node.cluster.local. A": "NXDOMAIN",
			"4.2.0.192.in-addr.arpa. PTR": "nas.example.", "2.2.0.192.in-addr.arpa. PTR": "github.com.muster-node.cluster.local.",
		}},
		"like systemd-resolved": {outsideThat(func(q dns.Question) int {
			if dns.CountLabel(q.Name) == 1 && q.Qtype == dns.TypeA {
				return dns.RcodeRefused
			}
			return dns.RcodeSuccess
		}), map[string]string{"s1. A": "192.0.2.1", "nas. A": "REFUSED"}},
		"failing for the search domain": {outsideThat(func(q dns.Question) int {
			if dns.IsSubDomain("corp.example.", q.Name) {
				return dns.RcodeServerFailure
			}
			return dns.RcodeSuccess
		}), map[string]string{"s1. A": "NXDOMAIN"}},
		"failing": {outsideThat(func(dns.Question) int { return dns.RcodeServerFailure }), withoutAnswers},
		"silent": {func(context.Context, dns.ResponseWriter, *dns.Msg) (int, error) {
			return dns.RcodeServerFailure, errors.New("timeout")
		}, withoutAnswers},
		"missing": {deny, map[string]string{"s1. A": "192.0.2.1", "github.com. A": "NXDOMAIN"}},
	} {
		n := newNodeNames(c.outside, file, mark, "cluster.local", []string{"Corp.Example"})
		for question, want := range c.want {
			if got := resolve(n, question); got != want {
				t.Errorf("with a name server that is %s, %s gives %s, want %s", name, question, got, want)
			}
		}
	}
}

func TestAFailureLeavesANodeItsNameOnlyWhereNoOutsideNameEverResolved(t *testing.T) {
	file := filepath.Join(t.TempDir(), "nodes")
	if err := os.WriteFile(file, []byte(members), 0o600); err != nil {
		t.Fatal(err)
	}
	code := dns.RcodeServerFailure
	start := func() nodeNames {
		return newNodeNames(outsideThat(func(dns.Question) int { return code }), file, file+".mark", "cluster.local", nil)
	}
	want := func(n nodeNames, question, want string) {
		t.Helper()
		if got := resolve(n, question); got != want {
			t.Errorf("%s gives %s, want %s", question, got, want)
		}
	}
	n := start()
	want(n, "github.com. A", "SERVFAIL")
	want(n, "nas. A", "192.0.2.4")
	code = dns.RcodeSuccess
	want(n, "wiki.corp.example. AAAA", "2001:db8::3")
	code = dns.RcodeServerFailure
	want(n, "nas. A", "SERVFAIL")
	want(start(), "nas. A", "SERVFAIL")
}

func TestNodeNamesFollowTheFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "nodes")
	n := newNodeNames(working, file, file+".mark", "cluster.local", nil)
	for _, step := range []struct{ text, want string }{{"192.0.2.1 s1\n", "192.0.2.1"}, {"192.0.2.9 s1\n", "192.0.2.9"}, {"", "NXDOMAIN"}} {
		if err := errors.Join(os.WriteFile(file+".new", []byte(step.text), 0o600), os.Rename(file+".new", file)); err != nil {
			t.Fatal(err)
		}
		if got := resolve(n, "s1. A"); got != step.want {
			t.Errorf("with %q: got %s", step.text, got)
		}
	}
}

func FuzzParseNodes(f *testing.F) {
	f.Add(members)
	f.Add("192.0.2.1\r\n fd00::1 s1 \r\nnonsense s2")
	f.Fuzz(func(t *testing.T, text string) {
		nodes := parseNodes(text)
		for name, addresses := range nodes.addresses {
			for _, address := range addresses {
				if name == "" || !address.IsValid() || !slices.Contains(nodes.names[address], name) {
					t.Errorf("%q is at %s, which has the names %q", name, address, nodes.names[address])
				}
			}
		}
	})
}
