package dns

import (
	"context"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
)

// registerNXDomain adds the directive "nxdomain", which denies every name that no
// other plugin has answered. The stock template plugin runs ahead of kubernetes,
// and would need a second server block.
func registerNXDomain() {
	dnsserver.Directives = append(dnsserver.Directives, "nxdomain")
	plugin.Register("nxdomain", func(c *caddy.Controller) error {
		dnsserver.GetConfig(c).AddPlugin(func(plugin.Handler) plugin.Handler { return plugin.HandlerFunc(deny) })
		return nil
	})
}

func deny(_ context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	reply.RecursionAvailable = true
	return dns.RcodeNameError, w.WriteMsg(reply)
}
