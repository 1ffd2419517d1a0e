//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/browser"
	"muster/test/harness"
	"muster/test/mock"
)

// page is the dashboard in a browser on one host.
type page struct {
	*browser.Browser
	t *testing.T
	c *harness.Cluster
}

func (p page) open(on *harness.Host, service string, flags ...string) (link string) {
	link, err := browser.Dashboard(p.t.Context(), on.Lab, service, flags...)
	p.c.Must(err)
	p.c.Must(p.Open(link))
	return link
}

// press clicks the link or the button that has the words, or whose label they are.
func (p page) press(words string) {
	p.c.Eventually("there is "+words+" to press", func() error {
		return p.Click(fmt.Sprintf(`(//a|//button)[.=%q or @aria-label=%[1]q or strong=%[1]q][not(//dialog) or ancestor::dialog]`, words))
	})
}

// reads waits until the element has all of the texts, and returns its own.
func (p page) reads(selector string, texts ...string) (text string) {
	p.c.Eventually(fmt.Sprintf("%s reads %q", selector, texts), func() (err error) {
		text, err = p.Text(selector)
		for _, wanted := range texts {
			if err == nil && !strings.Contains(text, wanted) {
				all, _ := p.Text("body")
				return fmt.Errorf("the page reads:\n%s", all)
			}
		}
		return err
	})
	return text
}

// look keeps pictures in build/screenshots, and wants nothing to stick out at the side.
func (p page) look(name string) {
	dir := filepath.Join(harness.Built(p.t, "build", "build"), "screenshots")
	p.c.Must(os.MkdirAll(dir, 0o755))
	for _, screen := range []struct {
		name          string
		width, height int
		dark          bool
	}{{"narrow", 360, 900, true}, {"wide", 1200, 800, false}} {
		var width int
		p.c.Must(p.Resize(screen.width, screen.height, screen.dark))
		p.c.Must(p.Run("scrollTo(0, 0); return document.documentElement.scrollWidth", &width))
		if width > screen.width {
			p.t.Errorf("%s takes %d pixels of %d", name, width, screen.width)
		}
		p.c.Must(os.WriteFile(filepath.Join(dir, name+"-"+screen.name+".png"), testkit.Must(p.Screenshot()), 0o644))
	}
}

func TestDashboard(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, laptop, a1 := c.Server("s1"), c.Host("laptop"), c.Host("a1")
	c.Agent("a2")
	s1.Output("muster", "backup", "key")
	laptop.WriteFile("/root/.kube/config", s1.Output("muster", "kubeconfig", "--user", "admin", "--group", "muster:admins"), 0o600)
	window, err := browser.Start(t.Context(), laptop.Lab)
	c.Must(err)
	p := page{window, t, c}
	link := p.open(laptop, "ui")
	p.reads("main", "The cluster is well", "2 of 2")
	story := func(name string, tell func(page)) {
		c.Run(name, func(t *testing.T, c *harness.Cluster) {
			tell(page{window, t, c})
			testkit.Equal(t, testkit.Must(window.Errors()), nil)
		})
	}
	story("strangers are refused", func(p page) { strangersAreRefused(p, laptop, link) })
	story("a node is added", func(p page) { aNodeIsAdded(p, a1) })
	story("a hostile name stays text", func(p page) { aHostileNameStaysText(p, s1) })
	story("a finding comes and goes", func(p page) { aFindingComesAndGoes(p, a1) })
	story("tokens and backups", tokensAndBackups)
	story("a volume is backed up, moved and restored", volumesAreTended)
	story("a node is removed by keyboard", aNodeIsRemovedByKeyboard)
	story("rights are the caller's own", func(p page) { rightsAreTheCallers(p, laptop, s1) })
	story("the connection is lost", func(p page) {
		p.press("Overview")
		laptop.Cut()
		p.reads(".alert", "out of reach", "What you see is from")
		p.look("lost")
		laptop.Heal()
		p.reads("header", "Live from s1")
		s1.Stop()
		p.reads(".verdict", "unknown")
		s1.Restart()
		p.reads("header", "Live from s1")
		p.c.Must(laptop.Lab.Service("viewer").Signal(syscall.SIGTERM))
		p.reads("main", "the command that serves this page does not answer")
	})
}

func strangersAreRefused(p page, laptop *harness.Host, link string) {
	var home string
	p.c.Must(p.Run("return location.href", &home))
	client := &http.Client{Transport: &http.Transport{DialContext: laptop.Lab.Dial, DisableKeepAlives: true}}
	for _, url := range []string{link, home, home + "api/status"} {
		response, err := client.Get(url)
		p.c.Must(err)
		p.c.Must(response.Body.Close())
		testkit.Equal(p.t, response.StatusCode, http.StatusUnauthorized)
	}
	// A page on another port is the same site, so the browser does send it the session.
	laptop.Serve(8000, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%sapi/backup-take"><button>Send</button></form>`, home)
	})
	p.c.Must(p.Open("http://127.0.0.1:8000/"))
	p.press("Send")
	p.reads("body", "Another site may not use this page")
	p.c.Must(p.Open(home))
}

func aNodeIsAdded(p page, a1 *harness.Host) {
	old := p.c.Token(cluster.Agent)
	p.c.AnyServer().Output("muster", "token", "revoke", old)
	p.press("Add a node")
	p.press("Agent")
	command := strings.Fields(p.reads(".command code", "muster install agent --token "))
	p.reads("main", "Waiting for the machine")
	// Neither a second click nor a reload may cost the command that was copied.
	p.press("Agent")
	p.c.Must(p.Run("location.reload()", nil))
	p.reads("main", "Waiting for the machine", "cannot be shown again")

	a1.Join(cluster.Agent, old)
	p.reads(".finding", string(finding.TokenRevoked), "a1, at", "muster token create")
	p.look("add-refused")
	a1.Stop()
	a1.Join(cluster.Agent, command[len(command)-1])
	testkit.Omits(p.t, p.reads("main", "a1 is ready"), "admits one machine", "is joining")
	p.c.Eventually("its Node is Ready", func() error { return cluster.NodeReady(p.t.Context(), p.c.AnyServer().Lab, "a1") })
	p.look("add")
	p.press("Members")
	p.reads("tbody tr:nth-child(2)", "a1", "Ready", "in 30 days", "GiB", " % of ")
	p.reads("figure", " 0 broken")
	p.look("members")
}

func aHostileNameStaysText(p page, s1 *harness.Host) {
	const name, shown = "<img src=x onerror=alert(1)>\x1b[2J\u202e", "<img src=x onerror=alert(1)>\\u001b[2J\\u202e"
	testkit.Code(p.t, mock.Enrol(p.t.Context(), p.c.On("a2").Lab, s1.At(6443), s1.Status().Node.Kubernetes, name), finding.TokenUnknown)
	p.press("History")
	p.reads("table", shown, string(finding.TokenUnknown), "Joined")
	var images int
	p.c.Must(p.Run("return document.querySelectorAll('main img').length", &images))
	if inTerminal := s1.Output("muster", "node", "history"); images > 0 || strings.ContainsAny(inTerminal, "\x1b\u202e") || !strings.Contains(inTerminal, "<img") {
		p.t.Errorf("the page has %d images, and the terminal gets %q", images, inTerminal)
	}
	p.look("history")
}

func aFindingComesAndGoes(p page, a1 *harness.Host) {
	watch := p.c.AnyServer().Lab.Service("watch")
	p.c.Must(watch.Start([]string{"muster", "status", "--watch"}))
	p.press("Overview")
	a1.Cut()
	p.reads(".finding", string(finding.NodeOffline), `"a1"`, "muster node remove a1", "Copy")
	p.reads(".tiles", "2 of 3")
	p.look("overview-finding")
	p.press("Members")
	p.reads(".troubles", string(finding.NodeOffline), "muster node remove a1")
	p.press("Overview")
	p.c.Eventually("the watch shows it too", func() error {
		if log := testkit.Must(watch.Log()); !strings.Contains(log, "✓ no findings") || !strings.Contains(log, string(finding.NodeOffline)) {
			return fmt.Errorf("it has printed:\n%s", log)
		}
		return nil
	})
	p.c.Must(watch.Signal(syscall.SIGINT))
	a1.Heal()
	p.reads("main", "The cluster is well", "3 of 3")
	p.look("overview")

	p.c.Drop(lab.Traffic{From: "a1", To: "a2"})
	p.press("Members")
	p.press("Probe now")
	p.reads("section", string(finding.PathRelayed), "between a1 and a2", "Relayed by s1", "Direct")
	a1.Nft(`table inet closed { chain inbound { type filter hook prerouting priority raw; iifname "muster-mesh" drop; }; }` + "\n")
	p.press("Probe now")
	p.reads("section", string(finding.OverlayBlocked), "between a1 and a2")
	p.c.Must(p.Run("document.querySelector('line.broken').remove", nil))
	p.look("members-broken")
	a1.Nft("delete table inet closed")
	p.c.Must(p.c.Lab.ClearDrops())
}

func tokensAndBackups(p page) {
	p.press("Tokens")
	before := len(p.c.AnyServer().Report("token", "list").Tokens)
	p.reads("form", "Create a token")
	p.c.Must(p.DoubleClick(`//button[.="Create a token"]`))
	p.reads(".command", "muster1-agent-")
	p.reads("tbody tr", "Valid", "in 1 day")
	p.look("tokens")
	id := p.reads("tbody td")
	p.press("Revoke " + id)
	p.press("Revoke")
	p.reads("tbody tr", id, "Revoked")
	p.reads(":focus", "Token "+id+" is revoked")
	testkit.Equal(p.t, len(p.c.AnyServer().Report("token", "list").Tokens), before+1)
	p.press("Dismiss")
	testkit.Equal(p.t, p.reads(".outcome"), "")
	testkit.Contains(p.t, p.c.AnyServer().Output("muster", "token", "show", id), "revoked", "No machine has shown this token")

	p.press("Backups")
	p.press("Back up now")
	p.reads("tbody tr", "manual")
	p.press("Verify")
	p.reads(".outcome", "The backup is whole", "-manual.backup", "3 members")
	p.look("backups")
}

func volumesAreTended(p page) {
	p.press("Volumes")
	p.reads("main", "No claim has a volume yet")
	makeClaim(p.c, "data", nil)
	data := fillVolume(p.c, "data", p.c.On("s1"))
	data.dropPod(p.c)
	p.reads("tbody tr", "default/data", "s1", "None")
	p.press("Back up default/data")
	p.reads(".outcome", "default/data is backed up to a1")
	p.look("volumes")

	p.press("Move default/data")
	p.look("move")
	p.press("Next")
	p.reads("dialog", "This moves default/data from s1 to a1")
	p.press("Move")
	p.reads(".outcome", "default/data is on a1")
	// The backup is now beside the volume, so another follows by itself.
	p.reads("tbody tr", "on s1")

	p.c.On("a1").WriteFile(data.directory+"/note", "spoilt", 0o644)
	p.press("Restore default/data")
	p.press("Next")
	p.reads("dialog", "set aside for a day")
	p.press("Restore")
	p.reads(".outcome", "default/data is on a1, as it was")
	data.wantKept(p.t, p.c.On("a1"))
}

func aNodeIsRemovedByKeyboard(p page) {
	p.press("Members")
	p.reads("table", "a2")
	p.c.Must(p.Type(browser.Tab + "a2"))
	p.reads("tbody tr", "a2")
	p.c.Must(p.Type(browser.Tab + browser.Enter))
	p.reads("dialog", "Remove a2?", "its credentials end at once")
	p.look("remove")
	// Cancel has the focus.
	p.c.Must(p.Type(browser.Enter))
	p.c.Holder("a2")
	p.c.Must(p.Type(browser.Enter))
	p.reads("dialog", "Remove a2?")
	p.c.Must(p.Type(browser.Tab + browser.Enter))
	p.reads(".outcome", "a2 is removed")
	p.c.WantRemoved("a2")
	p.press("History")
	p.reads(`tr[data-key^="removed,a2"]`, "Removed", "An administrator removed it")
}

func rightsAreTheCallers(p page, laptop, s1 *harness.Host) {
	laptop.WriteFile("/root/viewer", s1.Output("muster", "kubeconfig", "--user", "viewer", "--group", "viewers"), 0o600)
	p.open(laptop, "viewer", "--kubeconfig", "/root/viewer")
	p.reads(".finding", string(finding.NotAllowed), "verb get")
	p.c.Kubectl("create", "clusterrole", "viewers", "--verb=get", "--non-resource-url=/muster/v1/*")
	p.c.Kubectl("create", "clusterrolebinding", "viewers", "--clusterrole=viewers", "--group=viewers")
	p.press("Members")
	p.press("Remove a1")
	p.press("Remove")
	p.reads(".outcome", string(finding.NotAllowed), "verb post")
	p.c.Holder("a1")
}
