package dns

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/miekg/dns"
)

const (
	// nodesLabel ends no name that anyone uses. Pods append the cluster's domain to what
	// they look up, so under a plain "node", the node db would hide the outside's db.node.
	nodesLabel = "muster-node"
	nodeTTL    = 5
)

// nodeNames answers for the cluster's nodes. A node chooses its own name and address, so
// it has a zone to itself, and outside that gets only what nobody else has.
type nodeNames struct {
	next    plugin.Handler
	file    *nodeFile
	outside *outsideWitness
	// domain, zone and search are canonical.
	domain, zone string
	search       []string
}

// registerNodeNames adds the directive "nodes FILE MARK CLUSTER-DOMAIN SEARCH-DOMAIN...". It
// comes just ahead of kubernetes, which would deny the nodes' zone.
func registerNodeNames() {
	dnsserver.Directives = slices.Insert(dnsserver.Directives, slices.Index(dnsserver.Directives, "kubernetes"), "nodes")
	plugin.Register("nodes", func(c *caddy.Controller) error {
		c.Next()
		args := c.RemainingArgs()
		if len(args) < 3 {
			return plugin.Error("nodes", c.ArgErr())
		}
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
			return newNodeNames(next, args[0], args[1], args[2], args[3:])
		})
		return nil
	})
}

func newNodeNames(next plugin.Handler, file, mark, clusterDomain string, search []string) nodeNames {
	n := nodeNames{next: next, file: &nodeFile{path: file}, outside: newOutsideWitness(mark), domain: dns.CanonicalName(clusterDomain)}
	n.zone = nodesLabel + "." + n.domain
	for _, domain := range search {
		n.search = append(n.search, dns.CanonicalName(domain))
	}
	return n
}

// Name implements plugin.Handler.
func (nodeNames) Name() string { return "nodes" }

// ServeDNS implements plugin.Handler.
func (n nodeNames) ServeDNS(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
	question := query.Question[0]
	name := dns.CanonicalName(question.Name)
	if node, inZone := strings.CutSuffix(name, "."+n.zone); inZone {
		if addresses := n.file.read().addresses[node]; len(addresses) > 0 {
			return answer(w, query, addressRecords(question, addresses))
		}
	}
	records, claimed := n.claim(name, question)
	if !claimed {
		// The cluster itself, or a stub on the host, can answer the other kinds of name.
		if !n.outside.heard.Load() && dns.CountLabel(name) > 1 && !dns.IsSubDomain(n.domain, name) && dnsutil.IsReverse(name) == 0 {
			w = witnessed{w, n.outside}
		}
		return plugin.NextOrFailure(n.Name(), n.next, ctx, w, query)
	}
	outside := nonwriter.New(w)
	code, err := plugin.NextOrFailure(n.Name(), n.next, ctx, outside, query)
	switch failed := outside.Msg == nil || outside.Msg.Rcode == dns.RcodeServerFailure; {
	case failed && !n.outside.heard.Load(), outside.Msg != nil && n.isUnused(ctx, w, name, outside.Msg.Rcode):
		return answer(w, query, records)
	case outside.Msg == nil:
		return code, err
	}
	return code, w.WriteMsg(outside.Msg)
}

// claim returns what a node would answer outside the nodes' zone. A name with a dot has no claim even if the
// outside denies it: a pod that looks for github.com asks for github.com.corp.example first.
func (n nodeNames) claim(name string, question dns.Question) (records []dns.RR, claimed bool) {
	if dns.CountLabel(name) == 1 && name != "localhost." {
		addresses := n.file.read().addresses[strings.TrimSuffix(name, ".")]
		return addressRecords(question, addresses), len(addresses) > 0
	}
	if question.Qtype != dns.TypePTR {
		return nil, false
	}
	if address, err := netip.ParseAddr(dnsutil.ExtractAddressFromReverse(name)); err == nil {
		for _, node := range n.file.read().names[address] {
			records = append(records, &dns.PTR{Hdr: headerFor(question), Ptr: node + "." + n.zone})
		}
	}
	return records, len(records) > 0
}

// isUnused reports whether the outside, which has answered a question about the name with the
// code, denies that name in every form that a pod may have meant. A failure is no denial.
func (n nodeNames) isUnused(ctx context.Context, w dns.ResponseWriter, name string, code int) bool {
	if dns.CountLabel(name) > 1 {
		return code == dns.RcodeNameError
	}
	// The zero reply of a failure is neither a denial nor an address.
	ask := func(name string, kind uint16) *dns.Msg {
		reply := nonwriter.New(w)
		_, _ = plugin.NextOrFailure(n.Name(), n.next, ctx, reply, new(dns.Msg).SetQuestion(name, kind))
		return cmp.Or(reply.Msg, new(dns.Msg))
	}
	denies := func(name string, kind uint16) bool { return ask(name, kind).Rcode == dns.RcodeNameError }
	unused := code == dns.RcodeNameError
	if code == dns.RcodeSuccess {
		// A stub on the host repeats /etc/hosts, where Debian puts the host's own name on loopback.
		unused = isLoopback(ask(name, dns.TypeA).Answer)
	} else if !unused {
		// systemd-resolved fails a question for a single label's address, but passes on any other about it.
		unused = denies(name, dns.TypeSOA)
	}
	return unused && !slices.ContainsFunc(n.search, func(domain string) bool { return !denies(name+domain, dns.TypeA) })
}

func isLoopback(records []dns.RR) bool {
	return len(records) > 0 && !slices.ContainsFunc(records, func(record dns.RR) bool {
		address, ok := record.(*dns.A)
		return !ok || !address.A.IsLoopback()
	})
}

func headerFor(question dns.Question) dns.RR_Header {
	return dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: nodeTTL}
}

func addressRecords(question dns.Question, addresses []netip.Addr) (records []dns.RR) {
	for _, address := range addresses {
		switch {
		case question.Qtype == dns.TypeA && address.Is4():
			records = append(records, &dns.A{Hdr: headerFor(question), A: address.AsSlice()})
		case question.Qtype == dns.TypeAAAA && address.Is6():
			records = append(records, &dns.AAAA{Hdr: headerFor(question), AAAA: address.AsSlice()})
		}
	}
	return records
}

func answer(w dns.ResponseWriter, query *dns.Msg, records []dns.RR) (int, error) {
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.RecursionAvailable, reply.Answer = true, true, records
	return dns.RcodeSuccess, w.WriteMsg(reply)
}
