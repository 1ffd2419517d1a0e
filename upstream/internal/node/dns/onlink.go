package dns

import (
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/coredns/coredns/plugin/pkg/proxy"
	"github.com/coredns/coredns/plugin/pkg/transport"
)

// registerOnLink adds the directive "onlink SERVER...", which forwards to link-local addresses.
// The stock directive takes their zone for the name on a certificate, and dials without it.
func registerOnLink() {
	dnsserver.Directives = slices.Insert(dnsserver.Directives, slices.Index(dnsserver.Directives, "forward")+1, "onlink")
	plugin.Register("onlink", func(c *caddy.Controller) error {
		c.Next()
		forwarder, servers := forward.New(), c.RemainingArgs()
		c.OnStartup(func() error {
			for _, server := range servers {
				forwarder.SetProxy(proxy.NewProxy("forward", server, transport.DNS))
			}
			return nil
		})
		c.OnShutdown(forwarder.OnShutdown)
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
			forwarder.Next = next
			return forwarder
		})
		return nil
	})
}
