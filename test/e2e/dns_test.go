//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/podnet"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// wantNodeResolves asks the node's own CoreDNS, which needs neither a pod nor a server.
func wantNodeResolves(c *harness.Cluster, h *harness.Host, name, want string) {
	c.Eventually(name+" resolves on "+h.Name, func() error {
		status, err := h.TryStatus()
		if err != nil || len(status.Node.PodCIDRs) == 0 {
			return fmt.Errorf("it has not started: %w", err)
		}
		server := netip.AddrPortFrom(podnet.Gateway(netip.MustParsePrefix(status.Node.PodCIDRs[0])), podnet.DNSPort).String()
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return h.Lab.Dial(ctx, network, server)
		}}
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		if addresses, err := resolver.LookupHost(ctx, name); !slices.Contains(addresses, want) {
			return fmt.Errorf("got %v, want %s: %w", addresses, want, err)
		}
		return nil
	})
}

func nodeHidesNoOutsideName(t *testing.T, c *harness.Cluster) {
	pod, namesake, name := webPods(c)["a2"], c.Guest(), strings.TrimSuffix(outsideName, ".")
	namesake.AskToJoin("--node-name", name)
	namesake.WantJoined()
	wantResolves(c, pod, name+".muster-node.cluster.local.", namesake.Addresses()[0].String())
	for _, form := range []string{name, outsideName} {
		testkit.Equal(t, strings.Fields(c.Exec(pod.Name(), "workload", "resolve", form).Stdout), []string{outsideAddress.String()})
	}
	wantResolves(c, pod, "s1", c.On("s1").Addresses()[0].String())
	c.AnyServer().Output("muster", "node", "remove", name, "--yes")
}

func setCustomDNS(c *harness.Cluster, entries map[string]string) {
	const path = "/api/v1/namespaces/kube-system/configmaps"
	configMap := image.Object{"metadata": image.Object{"name": podnet.CustomDNS}, "data": entries}
	if c.Call("PUT", path+"/"+podnet.CustomDNS, configMap, nil) != nil {
		c.Must(c.Call("POST", path, configMap, nil))
	}
}

func customDNSApplies(t *testing.T, c *harness.Cluster, node *harness.Host, pod harness.Pod) {
	// The node's own resolv.conf does not name this server, so only the forwarder leads to it.
	office := c.Guest()
	serveNames(t, c, office, office.At(53), answerQuery)
	entries := map[string]string{
		"office.server":  "example.test:53 {\r\n  errors\r\n  cache 30\r\n  forward . " + office.At(53) + "\r\n}\r\n",
		"local.server":   "local {\n  template IN A {\n    answer \"{{ .Name }} 5 IN A 192.0.2.241\"\n  }\n}",
		"hosts.override": "hosts {\n  192.0.2.240 nas.home\n}\nrewrite name api.home kubernetes.default.svc.cluster.local\nlog",
		"wrong.override": "log\nforward . 192.0.2.9 {\n  policy best\n}",
	}
	setCustomDNS(c, entries)
	api := c.Kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")
	wantResolves(c, pod, outsideName, outsideAddress.String())
	for name, want := range map[string]string{
		"nas.home.": "192.0.2.240", "any.local.": "192.0.2.241", "api.home.": api, "kubernetes.default.svc.cluster.local.": api, node.Name + ".": node.Addresses()[0].String(),
	} {
		wantNodeResolves(c, node, name, want)
	}
	node.WantFinding(finding.DNSCustomInvalid, "wrong.override, line 3", "unknown policy")
	if log := node.ReadFile("/var/lib/muster/logs/coredns.log"); !strings.Contains(log, "A IN nas.home.") {
		t.Errorf("the query is not in the log:\n%s", log)
	}
	for _, component := range node.Status().Components {
		if component.Name == "coredns" && component.Restarts > 0 {
			t.Errorf("CoreDNS has restarted %d times", component.Restarts)
		}
	}

	// A power cut empties /run, and the cut leaves the node only its disk.
	server := c.AnyServer()
	server.Cut()
	node.Reboot()
	wantNodeResolves(c, node, "nas.home.", "192.0.2.240")
	f := node.WantFinding(finding.DNSCustomInvalid, "wrong.override")
	server.Heal()

	entries["wrong.override"] = "rewrite name files.home nas.home"
	setCustomDNS(c, entries)
	wantNodeResolves(c, node, "files.home.", "192.0.2.240")
	node.WantCleared(f)
}
