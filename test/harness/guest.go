package harness

import (
	"fmt"
	"slices"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

// Guest adds a host with a new name, and cuts its power when the current subtest
// ends, so that a node that keeps retrying does not load the stories that follow.
func (c *Cluster) Guest(options ...lab.HostOption) *Host {
	c.t.Helper()
	c.guests++
	h, t := c.Host(fmt.Sprintf("guest-%02d", c.guests), options...), c.t
	t.Cleanup(func() {
		h.wantLogDiagnosed(t)
		h.PowerOff()
		if !t.Failed() {
			c.hosts = slices.DeleteFunc(c.hosts, func(other *Host) bool { return other == h })
		}
	})
	return h
}

// GuestAgent adds a Guest, and joins it as an agent that runs no pods.
func (c *Cluster) GuestAgent(options ...lab.HostOption) (*Host, Member) {
	c.t.Helper()
	h := c.Guest(options...)
	h.AskToJoin()
	return h, h.WantJoined()
}

// GuestWorker adds a Guest, and waits until it is a ready agent that runs pods.
func (c *Cluster) GuestWorker() *Host {
	c.t.Helper()
	h := c.Guest()
	h.Join(cluster.Agent, c.Token(cluster.Agent))
	h.WantReady()
	return h
}

// AskToJoin starts an agent that runs no pods, with a new token. It does not wait.
func (h *Host) AskToJoin(flags ...string) {
	h.c.t.Helper()
	h.Join(cluster.Agent, h.c.Token(cluster.Agent), append([]string{NoPods}, flags...)...)
}
