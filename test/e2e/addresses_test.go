//go:build e2e && long

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/link"
	"muster/internal/wire"
	"muster/test/harness"
	"muster/test/workload/image"
)

// wantHealed waits until the roster and the Nodes have the hosts' present addresses.
func wantHealed(c *harness.Cluster, hosts ...*harness.Host) {
	for _, host := range hosts {
		want := host.Addresses()[0].String()
		c.Eventually(host.Name+" is known by "+want, func() error {
			var list struct{ Members []harness.Member }
			result := c.AnyServer().Muster("node", "list", "-o", "json")
			if err := errors.Join(result.Err(), json.Unmarshal([]byte(result.Stdout), &list)); err != nil {
				return err
			}
			if !slices.ContainsFunc(list.Members, func(m harness.Member) bool { return m.Name == host.Name && m.Online && m.Addresses[0] == want }) {
				return fmt.Errorf("the members are %+v", list.Members)
			}
			var node struct {
				Status struct{ Addresses []struct{ Address string } }
			}
			err := c.Call(http.MethodGet, harness.NodePath(host.Name), nil, &node)
			if err != nil && strings.Contains(err.Error(), "404 Not Found") {
				return nil // a server that runs no pods
			}
			if err == nil && (len(node.Status.Addresses) == 0 || node.Status.Addresses[0].Address != want) {
				err = fmt.Errorf("its Node has %+v", node.Status.Addresses)
			}
			return err
		})
	}
	for _, host := range hosts {
		host.WantWell()
	}
}

// wantPodsTalk starts a pod on each host, and has each fetch from the other.
func wantPodsTalk(c *harness.Cluster, a, b *harness.Host) {
	here, there := c.WantPodRuns(a), c.WantPodRuns(b)
	c.WantAnswer(there.Name(), c.From(here), there.URL())
	c.WantAnswer(here.Name(), c.From(there), here.URL())
	c.Kubectl("delete", "pod", here.Name(), there.Name(), "--wait=false")
}

func TestRenumberWithOneServer(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1")
	a1 := c.Agent("a1")
	pod := c.WantPodRuns(a1)

	for _, story := range []struct {
		name  string
		moved []*harness.Host
	}{{"an agent", []*harness.Host{a1}}, {"the only server", []*harness.Host{s1}}, {"both at once", []*harness.Host{s1, a1}}} {
		c.Run(story.name, func(t *testing.T, c *harness.Cluster) {
			for _, host := range story.moved {
				host.Renumber()
			}
			wantHealed(c, s1, a1)
			wantPodsTalk(c, s1, a1)
			wantUndisturbed(t, c, pod)
			wantCertificateCovers(c, a1, s1.At(6443), s1.Addresses()[0].String())
			wantAPIEndpoints(c, s1)
		})
	}

	c.Run("with no discovery, by name or by repoint", func(_ *testing.T, c *harness.Cluster) {
		const name = "kube.lab.example"
		named, lost := c.Guest(), c.Guest()
		point := func() { named.WriteFile("/etc/hosts", s1.Addresses()[0].String()+" "+name+"\n", 0o644) }
		point()
		named.AskToJoin("--disable-discovery", "--server", name)
		lost.AskToJoin("--disable-discovery")
		named.WantJoined()
		lost.WantJoined()

		s1.Renumber()
		point()
		wantHealed(c, s1, a1)
		named.WantJoined()
		var stranded *finding.Finding
		c.Eventually("the other proposes repoint", func() error {
			findings := lost.Status().Findings
			if i := slices.IndexFunc(findings, func(f *finding.Finding) bool { return strings.Contains(f.Fix, "muster repoint") }); i >= 0 {
				stranded = findings[i]
				return nil
			}
			return errors.New("it reports:\n" + harness.Texts(findings))
		})
		lost.WantFixWorks(stranded, harness.Fix{Words: map[string]string{"ADDRESS": s1.Addresses()[0].String()}})
		lost.WantJoined()
	})

	c.Run("only an agent is switched on", func(_ *testing.T, c *harness.Cluster) {
		manifest, err := json.Marshal(image.Pod{Name: "static", HostPort: 8099}.Manifest())
		c.Must(err)
		s1.PowerOff()
		a1.PowerOff()
		a1.WriteFile("/var/lib/muster/static-pods/static.json", string(manifest), 0o600)
		a1.Boot()
		c.WantAnswer("static-a1", c.Guest(), "http://"+a1.At(8099))
		a1.WantLog("no server answers")
	})
}

func TestRenumberWithThreeServers(t *testing.T) {
	c := harness.Start(t, lab.IPv6)
	s1, s2, s3 := c.Server("s1", harness.NoPods), c.Server("s2"), c.Server("s3", harness.NoPods)
	a1 := c.Agent("a1")
	all := []*harness.Host{s1, s2, s3, a1}
	each := func(do func(*harness.Host)) {
		for _, host := range all {
			do(host)
		}
	}
	for _, story := range []struct {
		name string
		move func()
	}{
		{"one server", s2.Renumber},
		{"every machine, running", func() { each((*harness.Host).Renumber) }},
		{"every machine, off", func() { each((*harness.Host).PowerOff); each((*harness.Host).Renumber); each((*harness.Host).Boot) }},
	} {
		c.Run(story.name, func(_ *testing.T, c *harness.Cluster) {
			writes := c.KeepWriting(a1)
			story.move()
			wantHealed(c, all...)
			c.WantVoters(s1, s2, s3)
			wantPodsTalk(c, s2, a1)
			writes.WantNoneLost()
		})
	}
}

// wantCertificateCovers waits until a client that checks the given name is served at the address.
func wantCertificateCovers(c *harness.Cluster, from *harness.Host, at, name string) {
	from.WriteFile("/tmp/kubeconfig", c.AnyServer().Output("muster", "kubeconfig", "--server", at), 0o600)
	c.Eventually("the certificate at "+at+" covers "+name, func() error {
		return from.Muster("kubectl", "--kubeconfig", "/tmp/kubeconfig", "--tls-server-name", name, "--request-timeout", "3s", "get", "--raw", "/readyz").Err()
	})
}

func TestEndpoints(t *testing.T) {
	c := harness.Start(t, lab.Dual)
	servers := []*harness.Host{c.Server("s1", harness.NoPods), c.Server("s2", harness.NoPods), c.Server("s3", harness.NoPods, "--tls-san", "late.lab.example")}
	laptop := c.Host("laptop")
	kubectl := func(args ...string) error {
		return laptop.Muster(slices.Concat([]string{"kubectl", "--kubeconfig", "/root/config", "--request-timeout", "3s"}, args, []string{"get", "namespaces"})...).Err()
	}

	c.Run("a context for each server", func(_ *testing.T, c *harness.Cluster) {
		for _, server := range servers {
			wantCertificateCovers(c, laptop, server.At(6443), "late.lab.example")
		}
		servers[0].Output("muster", "endpoint", "remove", "late.lab.example")
		laptop.WriteFile("/root/config", servers[0].Output("muster", "kubeconfig"), 0o600)
		c.Must(kubectl())
		for _, server := range servers {
			c.Must(kubectl("--context", "muster-"+server.Name))
		}
	})

	c.Run("a load balancer is put in front later", func(t *testing.T, c *harness.Cluster) {
		const name = "kube.lab.example"
		front := c.Guest()
		listener, err := front.Lab.Listen("tcp", "[::]:443")
		c.Must(err)
		behind := servers[2].At(6443)
		go wire.Accept(t.Context(), listener, func(ctx context.Context, client net.Conn) {
			if server, err := front.Lab.Dial(ctx, "tcp", behind); err == nil {
				link.Pipe(client, server)
			}
		})
		laptop.WriteFile("/etc/hosts", front.Addresses()[0].String()+" "+name+"\n", 0o644)
		var before [][]harness.Component
		for _, server := range servers {
			before = append(before, server.Status().Components)
		}

		servers[1].Output("muster", "endpoint", "add", "https://Kube.Lab.Example:443")

		for i, server := range servers {
			wantCertificateCovers(c, laptop, server.At(6443), name)
			if after := server.Status().Components; !slices.Equal(before[i], after) {
				t.Errorf("%s had %+v, and has %+v", server.Name, before[i], after)
			}
		}
		config := servers[0].Output("muster", "kubeconfig")
		if !strings.Contains(config, "server: https://"+name+":443") {
			t.Error("a new kubeconfig does not name the endpoint")
		}
		laptop.WriteFile("/root/config", config, 0o600)
		c.Must(kubectl())
		c.Eventually("cluster-info follows", func() error {
			if info := c.Kubectl("-n", "kube-public", "get", "configmap", "cluster-info", "-o", "jsonpath={.data.kubeconfig}"); !strings.Contains(info, name+":443") {
				return errors.New(info)
			}
			return nil
		})
		if list := servers[2].Output("muster", "endpoint", "remove", name); strings.Contains(list, name) {
			t.Errorf("after its removal, the endpoints are\n%s", list)
		}
	})

	for _, own := range servers[0].Addresses() {
		bytes := own.AsSlice()
		bytes[len(bytes)-1] = 253
		floating, _ := netip.AddrFromSlice(bytes)
		c.Run("floating "+floating.String(), func(t *testing.T, c *harness.Cluster) {
			c.WantFailure(servers[0].Report("endpoint", "add", "--floating", own.String()), finding.ConfigInvalid, "s1")
			c.WantFailure(servers[0].Report("endpoint", "add", "--floating", "203.0.113.9"), finding.ConfigInvalid, "LAN")
			servers[0].Output("muster", "endpoint", "add", "--floating", floating.String())
			laptop.WriteFile("/root/config", servers[0].Output("muster", "kubeconfig"), 0o600)
			holder := wantFloatingHolder(c, floating, servers)
			c.Eventually("kubectl works by the floating address", func() error { return kubectl() })

			holder.Cut()
			c.Eventually("kubectl works with its holder cut off", func() error { return kubectl() })
			if wantFloatingHolder(c, floating, servers) == holder {
				t.Errorf("%s is cut off, and alone has the address", holder.Name)
			}
			holder.Heal()
			c.WantVoters(servers...)
			newcomer := c.Guest()
			newcomer.Join(cluster.Agent, c.Token(cluster.Agent), harness.NoPods, "--server", floating.String())
			newcomer.WantJoined()
			wantHealed(c, servers...)
			servers[0].Output("muster", "endpoint", "remove", floating.String())
			c.Eventually("nobody has the address", func() error { return holdersAre(floating, servers, 0, nil) })
		})
	}
}

func holdersAre(floating netip.Addr, servers []*harness.Host, want int, holder **harness.Host) error {
	holders := slices.DeleteFunc(slices.Clone(servers), func(server *harness.Host) bool {
		return !strings.Contains(server.Output("ip", "-o", "address"), " "+floating.String()+"/")
	})
	if len(holders) != want {
		return fmt.Errorf("%d servers have it", len(holders))
	}
	if holder != nil {
		*holder = holders[0]
	}
	return nil
}

func wantFloatingHolder(c *harness.Cluster, floating netip.Addr, servers []*harness.Host) (holder *harness.Host) {
	c.Eventually("one server has "+floating.String(), func() error { return holdersAre(floating, servers, 1, &holder) })
	return holder
}
