//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/workload/image"
)

const (
	keyFile        = "/var/lib/muster/node.key"
	membershipFile = "/var/lib/muster/membership.json"
)

var identityStories = []story{
	{name: "F2 deleted and reimaged", tell: deletedNodeIsReimaged},
	{name: "reimaged with no delete", tell: reimagedNodeReplacesItself},
	{name: "name of an offline node", tell: offlineNameNeedsReplace, fixes: finding.NameInUse},
	{name: "name of a live node", tell: liveNameStaysWithItsHolder},
	{name: "race for a name", tell: raceForANameHasOneWinner},
	{name: "hostnames", tell: hostnamesBecomeNames},
	{name: "one machine-id", tell: sharedMachineIDMeansNothing},
	{name: "copied disk", tell: copiedDiskIsAClone, fixes: finding.NodeCloned},
	{name: "quick reboot", tell: quickRebootIsNoClone},
	{name: "damaged key", tell: damagedKeyNeedsRejoin, fixes: finding.StateDamaged},
	{name: "newer data directory", tell: newerDataDirectoryIsLeftAlone},
	{name: "no token", tell: missingTokenIsAskedFor, fixes: finding.ConfigInvalid},
	{name: "misnamed config file", tell: misnamedConfigFileIsRenamed, fixes: finding.ConfigInvalid},
	{name: "corrected config file", tell: correctedConfigFileTakesEffect},
	// Kubernetes' controllers lose their leases to this one, so it comes last.
	{name: "webhook down", tell: deadWebhookIsNamed},
}

func TestIdentity(t *testing.T) { tellAll(startQuickly(t, lab.IPv4), identityStories) }

func TestNameReuseCanBeTurnedOff(t *testing.T) {
	c := startQuickly(t, lab.IPv6, "--name-reuse", "never")
	agent, old := c.GuestAgent()
	agent.Reimage()
	agent.AskToJoin()
	agent.WantFixWorks(agent.WantFinding(finding.NameInUse, "is offline"), harness.Fix{})
	wantSucceeds(t, c, agent, old)
}

// wantSucceeds waits until the host holds, with a new key and a new Node, the name that old had.
func wantSucceeds(t *testing.T, c *harness.Cluster, host *harness.Host, old harness.Member) harness.Node {
	t.Helper()
	now := host.WantJoined()
	if now.Name != old.Name || now.ID == old.ID || c.Holder(old.Name).ID != now.ID {
		t.Fatalf("%+v has not taken the place of %+v among %+v", now, old, c.Members())
	}
	return c.WantNode(now)
}

// wantStillHolds wants the host to be the member that it was, with no error in its log.
func wantStillHolds(t *testing.T, c *harness.Cluster, host *harness.Host, was harness.Member) {
	t.Helper()
	now := host.WantJoined()
	if logged := cluster.LoggedErrors(host.Log()); now.ID != was.ID || c.Holder(was.Name).ID != was.ID || len(logged) > 0 {
		t.Errorf("%+v has become %+v, and has logged %v", was, now, logged)
	}
}

// whileServerIsFrozen has all that start begins arrive at the server at once.
func whileServerIsFrozen(c *harness.Cluster, start func()) {
	c.On("s1").Signal(syscall.SIGSTOP)
	defer c.On("s1").Signal(syscall.SIGCONT)
	start()
}

// wantWinners races the hosts with one token, and wants so many in and the others refused with the code.
func wantWinners(c *harness.Cluster, racers []*harness.Host, token string, winners int, code finding.Code) {
	whileServerIsFrozen(c, func() {
		for _, racer := range racers {
			racer.Join(cluster.Agent, token, harness.NoPods)
		}
		for _, racer := range racers {
			racer.WantLog("joining")
		}
	})
	c.Eventually("the race is decided", func() error {
		var in, refused int
		for _, racer := range racers {
			if status := racer.Status(); status.Node.Online {
				in++
			} else if slices.ContainsFunc(status.Findings, func(f *finding.Finding) bool { return f.Code == code }) {
				refused++
			}
		}
		if in != winners || in+refused != len(racers) {
			return fmt.Errorf("%d are in, and %d report %s", in, refused, code)
		}
		return nil
	})
}

func deletedNodeIsReimaged(t *testing.T, c *harness.Cluster) {
	agent, old := c.GuestAgent()
	c.WantNode(old)
	c.Kubectl("delete", "node", old.Name)
	agent.Reimage()
	agent.AskToJoin()
	wantSucceeds(t, c, agent, old)
}

func reimagedNodeReplacesItself(t *testing.T, c *harness.Cluster) {
	agent, old := c.GuestAgent()
	before := c.WantNode(old)
	c.Kubectl("label", "node", old.Name, "earned=trust")
	const pods = "/api/v1/namespaces/default/pods"
	c.Eventually("a pod is bound to the node", func() error {
		return c.Call(http.MethodPost, pods, image.Pod{Name: "tenant", Node: old.Name}.Manifest(), nil)
	})
	agent.Reimage()
	agent.AskToJoin()
	if after := wantSucceeds(t, c, agent, old); after.Metadata.UID == before.Metadata.UID || after.Metadata.Labels["earned"] != "" {
		t.Errorf("the Node was %+v, and is %+v", before.Metadata, after.Metadata)
	}
	if err := c.Call(http.MethodGet, pods+"/tenant", nil, nil); err == nil {
		t.Error("the old Node's pod has passed to the new one")
	}
}

func offlineNameNeedsReplace(t *testing.T, c *harness.Cluster) {
	holder, old := c.GuestAgent()
	holder.PowerOff()
	newcomer := c.Guest(lab.WithHostname(old.Name))
	newcomer.AskToJoin()
	newcomer.WantFixWorks(newcomer.WantFinding(finding.NameInUse, "is offline", old.Addresses[0]), harness.Fix{})
	wantSucceeds(t, c, newcomer, old)
	holder.Boot()
	holder.WantFinding(finding.NodeRemoved, "replaced", newcomer.Addresses()[0].String())
}

func liveNameStaysWithItsHolder(t *testing.T, c *harness.Cluster) {
	holder, member := c.GuestAgent()
	stranger, twin := c.Guest(lab.WithHostname(member.Name)), c.Guest(lab.WithHostname(member.Name), lab.WithHardwareOf(holder.Name))
	for _, newcomer := range []*harness.Host{stranger, twin} {
		newcomer.AskToJoin()
		newcomer.WantFinding(finding.NameInUse, "is online", member.Addresses[0], "--with-node-id")
	}
	wantStillHolds(t, c, holder, member)

	// Having run beside the holder, the twin is known to be another machine.
	holder.Stop()
	twin.WantFinding(finding.NameInUse, "is offline")
	holder.Restart()
	wantStillHolds(t, c, holder, member)

	twin.WriteFile("/etc/muster/config.yaml", "with-node-id: true\n", 0o600)
	if own := twin.WantJoined(); own.Name != member.Name+"-"+own.ID[:6] {
		t.Errorf("with its ID, the twin is %+v", own)
	}
}

func raceForANameHasOneWinner(t *testing.T, c *harness.Cluster) {
	const name = "contested"
	racers := []*harness.Host{c.Guest(lab.WithHostname(name)), c.Guest(lab.WithHostname(name)), c.Guest(lab.WithHostname(name))}
	wantWinners(c, racers, c.Token(cluster.Agent), 1, finding.NameInUse)
	if holder := c.Holder(name); !holder.Online {
		t.Errorf("the name is held by %+v", holder)
	}
}

func hostnamesBecomeNames(t *testing.T, c *harness.Cluster) {
	for hostname, want := range map[string]string{"Node-A": "node-a", "pi.local": "pi.local"} {
		_, member := c.GuestAgent(lab.WithHostname(hostname))
		if label := c.WantNode(member).Metadata.Labels["kubernetes.io/hostname"]; member.Name != want || label != want {
			t.Errorf("the host %s is named %s and labelled %s, want %s", hostname, member.Name, label, want)
		}
	}
	invalid := c.Guest(lab.WithHostname("node_b"))
	invalid.AskToJoin()
	invalid.WantExit(2)
	suggested := strings.TrimPrefix(invalid.WantFinding(finding.NameInvalid, "node_b").Fix, "add ")
	invalid.AskToJoin(strings.Fields(suggested)...)
	if member := invalid.WantJoined(); member.Name != "node-b" {
		t.Errorf("with %s, the node is %+v", suggested, member)
	}
}

func sharedMachineIDMeansNothing(t *testing.T, c *harness.Cluster) {
	first, member := c.GuestAgent()
	first.Stop()
	c.WantOffline(member)
	other, namesake := c.Guest(), c.Guest(lab.WithHostname(member.Name))
	for _, host := range []*harness.Host{other, namesake} {
		host.WriteFile("/etc/machine-id", first.ReadFile("/etc/machine-id"), 0o444)
		host.AskToJoin()
	}
	other.WantJoined()
	namesake.WantFinding(finding.NameInUse, "is offline")
	first.Restart()
	wantStillHolds(t, c, first, member)
}

func copiedDiskIsAClone(t *testing.T, c *harness.Cluster) {
	original, member := c.GuestAgent()
	clone := c.Guest(lab.WithHostname(member.Name))
	clone.CopyDiskFrom(original)
	clone.Boot()
	found := clone.WantFinding(finding.NodeCloned, strconv.Quote(member.Name), "original")
	wantStillHolds(t, c, original, member)
	if left := clone.Muster("leave", "--yes"); left.Code != 1 || !strings.Contains(left.Stderr, string(finding.NodeCloned)) {
		t.Errorf("the copy must not take the original out of the cluster, and its `leave` gave %+v", left)
	}

	clone.WantFixWorks(found, harness.Fix{})
	if own := clone.WantJoined(); own.ID == member.ID || own.Name == member.Name {
		t.Errorf("the copy is still %+v", own)
	}
	wantStillHolds(t, c, original, member)
}

func quickRebootIsNoClone(t *testing.T, c *harness.Cluster) {
	agent, member := c.GuestAgent()
	// Cut off first, the machine leaves its session open on the server.
	agent.Cut()
	agent.PowerOff()
	agent.Heal()
	agent.Boot()
	wantStillHolds(t, c, agent, member)
}

const spareKeyFile = "/var/lib/muster/spare/node.key"

func damagedKeyNeedsRejoin(t *testing.T, c *harness.Cluster) {
	agent, old := c.GuestAgent()
	agent.Stop()
	agent.Output("truncate", "--size", "90", keyFile, spareKeyFile)
	agent.Restart()
	agent.WantExit(1)
	agent.WantFixWorks(agent.WantFinding(finding.StateDamaged, keyFile), harness.Fix{Then: func(string) { agent.Restart() }})
	wantSucceeds(t, c, agent, old)
}

// wantStartRefused runs a node that must end with the code, and leave its data directory as it was.
func wantStartRefused(t *testing.T, host *harness.Host, args []string, code finding.Code, mentions ...string) *finding.Finding {
	t.Helper()
	const listData = `[ ! -d /var/lib/muster ] || find /var/lib/muster -printf '%p %i %s %T@\n'`
	before := host.Shell(listData)
	host.Start(args...)
	status := 1
	if code == finding.ConfigInvalid {
		status = 2
	}
	host.WantExit(status)
	if changed := differences(before, host.Shell(listData)); changed != "" {
		t.Errorf("the data directory changed:\n%s", changed)
	}
	return host.WantFinding(code, mentions...)
}

func newerDataDirectoryIsLeftAlone(t *testing.T, c *harness.Cluster) {
	agent, _ := c.GuestAgent()
	agent.Stop()
	agent.WriteFile("/var/lib/muster/format", "99\n", 0o600)
	_ = wantStartRefused(t, agent, []string{"agent"}, finding.VersionSkew, "/var/lib/muster", "format 99")
}

func missingTokenIsAskedFor(t *testing.T, c *harness.Cluster) {
	agent := c.Guest()
	found := wantStartRefused(t, agent, []string{"agent"}, finding.ConfigInvalid, "no token")
	agent.WantFixWorks(found, harness.Fix{Then: func(token string) { agent.Start("agent", harness.NoPods, "--token", token) }})
	agent.WantJoined()
}

func misnamedConfigFileIsRenamed(t *testing.T, c *harness.Cluster) {
	agent := c.Guest()
	agent.WriteFile("/etc/muster/config.yml", "token: "+c.Token(cluster.Agent)+"\n", 0o600)
	found := wantStartRefused(t, agent, []string{"agent", harness.NoPods}, finding.ConfigInvalid, "config.yml")
	agent.WantFixWorks(found, harness.Fix{Then: func(string) { agent.Restart() }})
	agent.WantJoined()

	agent.WriteFile("/etc/muster/registries.yml", "mirrors: {}\n", 0o600)
	agent.TypeFix(c.WantFailure(agent.Report("config", "check"), finding.ConfigInvalid, "registries.yml"), harness.Fix{})
	c.WantSuccess(agent.Report("config", "check"))
}

func correctedConfigFileTakesEffect(t *testing.T, c *harness.Cluster) {
	agent := c.Guest()
	agent.WriteFile("/etc/muster/config.yaml", "node-name: s1\n", 0o600)
	agent.AskToJoin()
	agent.WantFinding(finding.NameInUse)
	agent.WriteFile("/etc/muster/config.yaml", "node-name: corrected\n", 0o600)
	agent.WantJoined()
	if status := agent.Status(); status.Node.Name != "corrected" || len(status.Findings) > 0 {
		t.Errorf("the node is %+v, and reports:\n%s", status.Node, harness.Texts(status.Findings))
	}
}

const deadWebhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
- name: dead.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: {url: "https://%s/"}
  rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}]
`

func deadWebhookIsNamed(t *testing.T, c *harness.Cluster) {
	agent := c.Guest()
	c.Apply(fmt.Sprintf(deadWebhook, c.On("s1").At(8443)))
	c.Eventually("the webhook stops writes", func() error {
		if result := c.TryKubectl("create", "configmap", "knock", "--dry-run=server"); !strings.Contains(result.Stderr, "dead.example.test") {
			return fmt.Errorf("got %+v", result)
		}
		return nil
	})
	agent.AskToJoin()
	agent.WantFinding(finding.NodeBlocked, "dead.example.test")
	if member := c.Holder(agent.Name); !member.Online {
		t.Errorf("the roster has %+v", member)
	}
	c.Kubectl("delete", "validatingwebhookconfiguration", "dead")
	c.WantNode(agent.WantJoined())
}
