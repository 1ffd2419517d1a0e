//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// trio is three servers that run no pods, and an agent whose pod and writes must survive every story.
type trio struct {
	servers []*harness.Host
	agent   *harness.Host
	pod     harness.Pod
	added   int
}

func startTrio(c *harness.Cluster, firstFlags ...string) *trio {
	tr := &trio{servers: []*harness.Host{c.Server("s1", append(firstFlags, harness.NoPods)...)}, added: 1}
	tr.servers = append(tr.servers, tr.addServer(c), tr.addServer(c))
	tr.agent = c.Agent("a1")
	tr.pod = c.WantPodRuns(tr.agent)
	return tr
}

func (tr *trio) nextName() string {
	tr.added++
	return fmt.Sprint("s", tr.added)
}

func (tr *trio) addServer(c *harness.Cluster) *harness.Host {
	return c.Server(tr.nextName(), harness.NoPods)
}

// story runs one, which must leave tr.servers as the cluster's voters.
func (tr *trio) story(c *harness.Cluster, name string, tell func(t *testing.T, c *harness.Cluster)) {
	c.Run(name, func(t *testing.T, c *harness.Cluster) {
		c.WantVoters(tr.servers...)
		writes := c.KeepWriting(tr.agent)
		tell(t, c)
		c.WantVoters(tr.servers...)
		writes.WantNoneLost()
		wantUndisturbed(t, c, tr.pod)
	})
}

func (tr *trio) without(gone *harness.Host) {
	tr.servers = slices.DeleteFunc(tr.servers, func(server *harness.Host) bool { return server == gone })
}

func wantSeat(c *harness.Cluster, on *harness.Host, name, what string, ok func(harness.Seat) bool) {
	c.Eventually(name+" "+what, func() error {
		seats, err := on.Seats()
		i := slices.IndexFunc(seats, func(seat harness.Seat) bool { return seat.Name == name })
		if err == nil && (i < 0 || !ok(seats[i])) {
			err = fmt.Errorf("the servers are %+v", seats)
		}
		return err
	})
}

func isOffline(seat harness.Seat) bool { return !seat.Online }

func TestFourServersJoinAtOnce(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	servers := []*harness.Host{c.Server("s1", harness.NoPods)}
	a1 := c.Agent("a1")
	writes := c.KeepWriting(a1)
	token := c.Token(cluster.Server, "--uses", "4")
	for _, name := range []string{"s2", "s3", "s4", "s5"} {
		servers = append(servers, c.Host(name))
	}
	for _, newcomer := range servers[1:] {
		newcomer.Join(cluster.Server, token, harness.NoPods)
	}
	c.Eventually("all five vote", func() error {
		seats, err := servers[0].Seats()
		if learners := slices.DeleteFunc(slices.Clone(seats), func(seat harness.Seat) bool { return !seat.Learner }); len(learners) > 1 {
			t.Fatalf("there are several learners at once: %+v", seats)
		}
		if err == nil && (len(seats) < 5 || slices.ContainsFunc(seats, func(seat harness.Seat) bool { return !seat.Voter })) {
			err = fmt.Errorf("the servers are %+v", seats)
		}
		return err
	})
	c.WantVoters(servers...)
	c.WantPodRuns(a1)
	writes.WantNoneLost()
}

func TestOneServerGrowsAndShrinks(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	ranges := map[lab.Family][]string{
		lab.IPv4: {"10.50.0.0/16", "10.51.0.0/16"}, lab.IPv6: {"fd50::/56", "fd51::/112"}, lab.Dual: {"10.50.0.0/16,fd50::/56", "10.51.0.0/16,fd51::/112"},
	}[c.Family]
	s1 := c.Server("s1", harness.NoPods, "--cluster-cidr", ranges[0], "--service-cidr", ranges[1])
	tr := &trio{servers: []*harness.Host{s1}, agent: c.Agent("a1"), added: 1}
	tr.pod = c.WantPodRuns(tr.agent)

	for name, fault := range map[string]func(*harness.Cluster, *harness.Host){
		"joining server dies":           func(_ *harness.Cluster, h *harness.Host) { h.PowerOff() },
		"joining server is cut one way": func(c *harness.Cluster, h *harness.Host) { c.Drop(lab.Traffic{From: h.Name}) },
	} {
		tr.story(c, name, func(_ *testing.T, c *harness.Cluster) {
			newcomer := c.Host(tr.nextName())
			// An etcd that cannot start holds the newcomer at the step after it has been added.
			newcomer.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods, "--etcd-arg", "no-such-flag=1")
			wantSeat(c, s1, newcomer.Name, "is a learner", func(seat harness.Seat) bool { return seat.Learner })
			fault(c, newcomer)
			c.KeepWriting(tr.agent).WantNoneLost()
			wantSeat(c, s1, newcomer.Name, "is dropped", func(seat harness.Seat) bool { return !seat.Online && !seat.Learner && !seat.Voter })
			c.Must(c.Lab.ClearDrops())
			newcomer.WriteFile("/etc/muster/config.yaml", "etcd-arg: none\n", 0o600)
			newcomer.Reboot()
			c.WantVoters(s1, newcomer)
			newcomer.Output("muster", "leave", "--yes")
		})
	}

	tr.story(c, "conflicting settings and wrong role", func(t *testing.T, c *harness.Cluster) {
		conflicting, wrongRole := c.Guest(), c.Guest()
		conflicting.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods, "--cluster-cidr", "10.60.0.0/16")
		conflicting.WantFinding(finding.SettingConflict, "10.60.0.0/16", strings.Split(ranges[0], ",")[0])
		wrongRole.Join(cluster.Server, c.Token(cluster.Agent), harness.NoPods)
		wrongRole.WantFinding(finding.TokenWrongRole)
		if conflicting.Has("/var/lib/muster/pki") || wrongRole.Has("/var/lib/muster/pki") {
			t.Error("a server that was refused has the cluster's keys")
		}
	})

	tr.story(c, "inherits ranges and the leader of two is removed", func(t *testing.T, c *harness.Cluster) {
		s2 := c.Server(tr.nextName())
		if ip := c.WantPodRuns(s2).Status.PodIP.String(); !strings.HasPrefix(ip, "10.50.") && !strings.HasPrefix(ip, "fd50:") {
			t.Errorf("a pod on the second server has the address %s", ip)
		}
		if leader := c.WantVoters(s1, s2); leader != s1 {
			t.Fatalf("%s leads: a join caused an election", leader.Name)
		}
		s2.Output("muster", "node", "remove", "s1", "--yes")
		s1.WantFinding(finding.NodeRemoved)
		s1.Destroy()
		tr.servers = []*harness.Host{s2}
		c.WantVoters(s2)

		c.WantFailure(s2.Report("node", "remove", s2.Name, "--yes"), finding.QuorumAtRisk, "only server")
		if result := c.TryKubectl("delete", "node", s2.Name); result.Code == 0 || !strings.Contains(result.Stderr, "quorum-at-risk") {
			t.Errorf("deleting the last server's Node gave: %s", result.Output())
		}
	})
}

func TestThreeServersAreRepaired(t *testing.T) {
	c := harness.Start(t, lab.IPv6)
	tr := startTrio(c)

	tr.story(c, "reimage a server", func(t *testing.T, c *harness.Cluster) {
		s2, before := tr.servers[1], c.Holder(tr.servers[1].Name)
		token := c.Token(cluster.Server)
		s2.Reimage()
		s2.Join(cluster.Server, token, harness.NoPods)
		c.WantVoters(tr.servers...)
		if c.Holder(s2.Name).ID == before.ID {
			t.Error("the reimaged server has its predecessor's identity")
		}
	})

	for name, script := range map[string]string{
		"damaged etcd files": `for f in /var/lib/muster/etcd/member/wal/*.wal /var/lib/muster/etcd/member/snap/db; do head -c 65536 /dev/urandom > "$f"; done`,
		"lost etcd files":    `rm -r /var/lib/muster/etcd`,
	} {
		tr.story(c, name, func(t *testing.T, c *harness.Cluster) {
			victim := tr.servers[2]
			victim.Stop()
			victim.Shell(script)
			victim.Restart()
			victim.WantLog("✗ state-damaged")
			c.WantVoters(tr.servers...)
			if victim.Shell("ls -d /var/lib/muster/set-aside/*/etcd | wc -l") == "0" && strings.Contains(name, "damaged") {
				t.Error("the damaged files were not kept")
			}
		})
	}

	tr.story(c, "removal that would cost the quorum", func(t *testing.T, c *harness.Cluster) {
		first, live, down := tr.servers[0], tr.servers[1], tr.servers[2]
		down.PowerOff()
		wantSeat(c, first, down.Name, "is offline", isOffline)
		first.WantFinding(finding.QuorumAtRisk, down.Name)
		c.WantFailure(first.Report("node", "remove", live.Name, "--yes"), finding.QuorumAtRisk, "1 running of 2", down.Name)
		for _, command := range []string{"leave", "reset"} {
			if result := live.Muster(command, "--yes"); result.Code != 1 || !strings.Contains(result.Stderr, "quorum-at-risk") || !live.Has("/var/lib/muster/etcd") {
				t.Errorf("%s gave: %s", command, result.Output())
			}
		}
		down.Boot()
	})

	tr.story(c, "quorum is lost and returns", func(_ *testing.T, c *harness.Cluster) {
		for _, server := range tr.servers[1:] {
			server.PowerOff()
		}
		tr.servers[0].WantFinding(finding.QuorumLost, "1 running of 3")
		c.WantFailure(tr.servers[0].Report("node", "remove", tr.servers[1].Name, "--yes"), finding.QuorumLost, "muster recover")
		// The list of members is only a cache, and the servers must find one another without it.
		tr.servers[0].Shell("rm /var/lib/muster/peers.json")
		tr.servers[0].Reboot()
		tr.servers[0].WantFinding(finding.QuorumLost, "1 running of 3")
		c.WantAnswer(tr.pod.Name(), tr.agent, tr.pod.URL())
		for _, server := range tr.servers[1:] {
			server.Boot()
		}
	})

	tr.story(c, "a server whose API is sick uses another's", func(_ *testing.T, c *harness.Cluster) {
		sick := tr.servers[1]
		defer sick.Freeze(pidOf(t, sick, "kube-apiserver"))()
		sick.WantFinding(finding.ComponentFailing, "kube-apiserver")
		wantAPIEndpoints(c, tr.servers[0], tr.servers[2])
		sick.Output("muster", "kubectl", "get", "nodes")
		c.KeepWriting(sick).WantNoneLost()
	})

	tr.story(c, "an agent that reaches only one server", func(_ *testing.T, c *harness.Cluster) {
		for _, server := range tr.servers[1:] {
			c.Drop(lab.Traffic{From: tr.agent.Name, To: server.Name, Protocol: "tcp"})
		}
		for _, server := range tr.servers[1:] {
			tr.agent.WantFinding(finding.PeerUnreachable, server.Name)
			c.Eventually("exec works through "+server.Name, func() error { return server.Muster("kubectl", "exec", tr.pod.Name(), "--", "true").Err() })
		}
		c.Must(c.Lab.ClearDrops())
	})
}

func TestThreeServersAreReplaced(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	tr := startTrio(c, "--token", sharedSecret)

	tr.story(c, "first command again with peers", func(_ *testing.T, _ *harness.Cluster) {
		s1 := tr.servers[0]
		s1.Reimage()
		s1.Found(harness.NoPods, "--token", sharedSecret, "--cluster-init", "--server", s1.At(6443)+","+tr.servers[1].At(6443)+","+tr.servers[2].At(6443))
	})

	tr.story(c, "first command again with no peers", func(t *testing.T, c *harness.Cluster) {
		s1, s2 := tr.servers[0], tr.servers[1]
		ours := s2.Status().Cluster.ID
		s1.Reimage()
		s1.Found(harness.NoPods, "--token", sharedSecret)
		s1.WantReady()
		theirs := s1.Status().Cluster.ID
		for _, host := range []*harness.Host{s2, tr.servers[2], tr.agent} {
			host.WantFinding(finding.StateOtherCluster, ours, theirs)
		}
		if members := s1.Output("muster", "node", "list"); strings.Contains(members, tr.agent.Name) || strings.Contains(members, s2.Name) {
			t.Errorf("the stranger has captured a member:\n%s", members)
		}
		s2.WantFixWorks(s2.WantFinding(finding.StateOtherCluster), harness.Fix{Server: s2})
		s1.Destroy()
		tr.without(s1)
		tr.servers = append(tr.servers, tr.addServer(c))
	})

	for _, order := range []string{"before", "after"} {
		tr.story(c, "replace a dead server "+order+" removing it", func(_ *testing.T, c *harness.Cluster) {
			dead := tr.servers[2]
			dead.Destroy()
			tr.without(dead)
			gone := tr.servers[0].WantFinding(finding.PeerUnreachable, dead.Name)
			if order == "before" {
				tr.servers = append(tr.servers, tr.addServer(c))
			}
			tr.servers[0].WantFixWorks(gone, harness.Fix{})
			if order == "after" {
				tr.servers = append(tr.servers, tr.addServer(c))
			}
		})
	}

	tr.story(c, "remove a server that is cut off", func(_ *testing.T, c *harness.Cluster) {
		outcast := tr.servers[2]
		outcast.Cut()
		tr.without(outcast)
		wantSeat(c, tr.servers[0], outcast.Name, "is offline", isOffline)
		tr.servers[0].Output("muster", "node", "remove", outcast.Name, "--yes")
		c.WantVoters(tr.servers...)
		outcast.Heal()
		outcast.WantFinding(finding.NodeRemoved)
		c.Eventually("it serves nothing", func() error {
			status, err := outcast.TryStatus()
			if err == nil && (status.Node.Name == "" || len(status.Components) > 0 || tr.agent.Connect(outcast.At(6443), harness.Patience) == nil) {
				err = errors.New("its port is open, or it runs " + fmt.Sprint(status.Components))
			}
			return err
		})
		outcast.WantFixWorks(outcast.WantFinding(finding.NodeRemoved), harness.Fix{Server: tr.servers[0]})
		tr.servers = append(tr.servers, outcast)
	})
}

func TestServersAcrossNATAndOnOneOfTwoNetworks(t *testing.T) {
	c := harness.StartExactly(t, lab.Dual)
	s1 := c.Server("s1", harness.NoPods)
	a1 := c.Agent("a1")
	writes := c.KeepWriting(a1)

	lacking := c.Guest(lab.WithFamily(lab.IPv4))
	lacking.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods)
	lacking.WantFinding(finding.AddressFamilyMissing, "IPv6")
	if holder := c.Holder(lacking.Name); holder.ID != "" {
		t.Errorf("the IPv4-only server has enrolled: %+v", holder)
	}
	lacking.PowerOff()

	// Of the two networks that each has, s1 and s2 share only the IPv6 one.
	s2 := c.Host("s2")
	c.Must(c.Lab.Nft(fmt.Sprintf("table bridge apart { chain forward { type filter hook forward priority 0; ip saddr %s ip daddr %s drop; }; }", s2.Addresses()[0], s1.Addresses()[0])))
	s2.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods)
	c.WantVoters(s1, s2)

	hidden := c.Host("s3", lab.BehindNAT())
	c.Drop(lab.Traffic{From: "s2", To: "s3"})
	blockNAT := fmt.Sprintf("table inet shut { chain output { type filter hook output priority 0; ip daddr %s drop; ip6 daddr %s drop; }; }", s2.Addresses()[0], s2.Addresses()[1])
	hidden.Nft(blockNAT)
	hidden.Join(cluster.Server, s1.Token(cluster.Server), harness.NoPods)
	hidden.WantFinding(finding.PeerUnreachable, `"s2"`, "no vote")
	wantSeat(c, s1, "s3", "has no seat", func(seat harness.Seat) bool { return !seat.Learner && !seat.Voter })
	hidden.Nft("delete table inet shut")
	c.Must(c.Lab.ClearDrops())
	c.WantVoters(s1, s2, hidden)

	// The one behind NAT is now needed for every write, and after a power cut too.
	s1.Destroy()
	writes.WantAccepted()
	s2.Reboot()
	hidden.Reboot()
	writes.WantNoneLost()
	c.WantPodRuns(a1)
}

func TestServersThatEachFoundAClusterSaySo(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, s2 := c.Host("s1"), c.Host("s2")
	flags := []string{harness.NoPods, "--token", sharedSecret, "--cluster-init", "--server", s1.At(6443) + "," + s2.At(6443)}
	s1.Found(flags...)
	s1.WantJoined()
	s1.Stop()
	s2.Start(append([]string{"server"}, flags...)...)
	s2.WantLog("created cluster")
	s1.Start(append([]string{"server"}, flags...)...)
	split := s1.WantFinding(finding.StateOtherCluster, s2.At(6443), "leave cluster-init on the one server")
	s2.Output("muster", "reset", "--yes")
	s2.Join(cluster.Server, sharedSecret, harness.NoPods, "--server", s1.At(6443))
	c.WantVoters(s1, s2)
	s1.WantCleared(split)
}
