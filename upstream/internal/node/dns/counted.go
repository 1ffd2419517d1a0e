package dns

import (
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics"
)

// registerCounting adds the directive "counted". It is the stock plugin "prometheus", less the port that that would open.
func registerCounting() {
	dnsserver.Directives = slices.Insert(dnsserver.Directives, slices.Index(dnsserver.Directives, "prometheus"), "counted")
	plugin.Register("counted", func(c *caddy.Controller) error {
		counter := metrics.New("")
		counter.AddZone(".")
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
			counter.Next = next
			return counter
		})
		return nil
	})
}
