// Package harness lets an end-to-end test read like the story that it checks:
//
//	c := harness.Start(t, lab.IPv4)
//	c.Server("s1")
//	a1 := c.Agent("a1")
//	c.WantPodRuns(a1)
//
// Every step ends the test if it fails, so steps belong on the test's goroutine.
package harness

import (
	"crypto/rand"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

// Patience is how long a step may take. Passing tests never use it up, so it
// allows for a small machine that is busy with something else.
const Patience = 2 * time.Minute

// NoPods is the flag for a node that needs no pod, and so starts quickly.
const NoPods = "--disable-agent"

// Cluster is a lab that lasts as long as a test.
type Cluster struct {
	Lab *lab.Lab
	// Family may differ from what the test asked for: see Start.
	Family lab.Family

	t      *testing.T
	hosts  []*Host
	pods   int
	guests int
	// fixed holds, by test, the findings whose printed fixes it has typed.
	fixed map[*testing.T][]*finding.Finding
}

// Start makes a lab with no hosts. MUSTER_TEST_FAMILY overrides the family.
func Start(t *testing.T, family lab.Family) *Cluster {
	t.Helper()
	return StartExactly(t, Family(t, family))
}

// StartExactly is Start for a test that is about one family.
func StartExactly(t *testing.T, family lab.Family) *Cluster {
	t.Helper()
	l, err := lab.Create(lab.Options{Name: NewLabName(t), Family: family, Binary: Binary(t), Transient: true})
	if err != nil {
		t.Fatal(describe(err))
	}
	return manage(t, l, family)
}

// sideBySide holds the tests that have called Parallel, which none may do twice.
var sideBySide sync.Map

// NewLabName checks that labs can run, sweeps away those of killed test runs, and returns a
// name that no lab has. A scenario mostly waits, so it runs beside others, as far as -parallel allows.
func NewLabName(t *testing.T) string {
	t.Helper()
	if _, marked := sideBySide.LoadOrStore(t, true); !marked {
		t.Parallel()
	}
	if os.Geteuid() != 0 {
		t.Fatal("end-to-end tests need root, to make namespaces")
	}
	if err := lab.Sweep(""); err != nil {
		t.Fatalf("sweep old labs: %s", describe(err))
	}
	return "test-" + strings.ToLower(rand.Text()[:8])
}

// Adopt takes charge of a lab that `muster lab up` made.
func Adopt(t *testing.T, name string) *Cluster {
	t.Helper()
	l, err := lab.Open("", name)
	if err != nil {
		t.Fatal(describe(err))
	}
	status, err := l.Status()
	c := manage(t, l, status.Family)
	c.Must(err)
	c.Must(l.Adopt())
	for _, described := range status.Hosts {
		host, err := l.Host(described.Name)
		c.Must(err)
		c.hosts = append(c.hosts, &Host{Lab: host, Name: described.Name, c: c, role: cluster.RoleOf(described.Name)})
	}
	return c
}

func manage(t *testing.T, l *lab.Lab, family lab.Family) *Cluster {
	c := &Cluster{Lab: l, Family: family, t: t, fixed: map[*testing.T][]*finding.Finding{}}
	t.Cleanup(func() {
		if err := l.Down(); err != nil {
			t.Errorf("take the lab down: %s", describe(err))
		}
	})
	t.Cleanup(func() {
		for _, h := range c.hosts {
			h.wantLogDiagnosed(t)
		}
		c.wantStoriesTold(t)
		c.keepLogsIfFailed(t)
	})
	return c
}

// Run is t.Run for subtests that share the cluster, one after another.
func (c *Cluster) Run(name string, story func(t *testing.T, c *Cluster)) bool {
	parent := c.t
	return parent.Run(name, func(t *testing.T) {
		c.t = t
		t.Cleanup(func() {
			c.t = parent
			c.keepLogsIfFailed(t)
		})
		story(t, c)
	})
}

// Must ends the test if err is not nil.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(describe(err))
	}
}

// Eventually waits until check returns nil. Past Patience, it ends the test
// with check's last error.
func (c *Cluster) Eventually(what string, check func() error) {
	c.t.Helper()
	c.Within(Patience, what, check)
}

// Within is Eventually with a deadline of the test's choosing.
func (c *Cluster) Within(limit time.Duration, what string, check func() error) {
	c.t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("waited %v until %s; last: %s", limit, what, describe(err))
		}
		time.Sleep(pause)
	}
}

// Host adds a host on which nothing runs yet.
func (c *Cluster) Host(name string, options ...lab.HostOption) *Host {
	c.t.Helper()
	host, err := c.Lab.AddHost(name, options...)
	c.Must(err)
	h := &Host{Lab: host, Name: name, c: c}
	c.hosts = append(c.hosts, h)
	return h
}

// OnLAN returns the addresses there that end in number, IPv4 first.
func (c *Cluster) OnLAN(number int) []netip.Addr { return lab.LAN.Numbered(c.Family, number) }

// On returns a host that was added before.
func (c *Cluster) On(name string) *Host {
	c.t.Helper()
	for _, h := range c.hosts {
		if h.Name == name {
			return h
		}
	}
	c.t.Fatalf("the test has no host %s", name)
	return nil
}

// Server adds a host and waits until it is a ready server. The first creates
// the cluster, and later ones join it.
func (c *Cluster) Server(name string, flags ...string) *Host {
	c.t.Helper()
	h := c.Host(name)
	if c.liveServer() == nil {
		h.Found(flags...)
	} else {
		h.Join(cluster.Server, c.Token(cluster.Server), flags...)
	}
	h.WantReady()
	return h
}

// Agent adds a host and waits until it is a ready agent.
func (c *Cluster) Agent(name string, flags ...string) *Host {
	c.t.Helper()
	h := c.Host(name)
	h.Join(cluster.Agent, c.Token(cluster.Agent), flags...)
	h.WantReady()
	return h
}

// Token makes a token on a live server.
func (c *Cluster) Token(role cluster.Role, flags ...string) string {
	c.t.Helper()
	return c.AnyServer().Token(role, flags...)
}

// AnyServer returns the first server that runs and is not cut off.
func (c *Cluster) AnyServer() *Host {
	c.t.Helper()
	server := c.liveServer()
	if server == nil {
		c.t.Fatal("no server is running")
	}
	return server
}

func (c *Cluster) liveServer() *Host {
	for _, h := range c.hosts {
		if status, err := h.Lab.Status(); err == nil && !status.Cut && h.role == cluster.Server && h.running() {
			return h
		}
	}
	return nil
}
