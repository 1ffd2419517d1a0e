package controller

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/roster"
)

const (
	lookInterval = 500 * time.Millisecond
	// A machine that is silent is looked for at once, then again after firstPause, and so on up to longestPause.
	firstPause, longestPause = 2 * time.Second, 16 * time.Second
	echoSize                 = 64
)

// Senses are how the leader tells a machine that is gone from one on which Muster is only restarting.
type Senses struct {
	// Heard returns the members that this server has heard lately, and HeardElsewhere those that the others have: each one's run by its ID.
	Heard          func() map[string]string
	HeardElsewhere func(context.Context) map[string]string
	// Answers pings the member's session, if there is one.
	Answers func(id string) bool
	// Echo is probe.Echo.
	Echo func(ctx context.Context, to netip.Addr, size int) (time.Duration, error)
}

// lookout keeps the sightings of the machines that run pods. While all are heard it sends nothing.
type lookout struct {
	Senses
	self    roster.Peer
	members func() *roster.State
	// began is when this server started, before which nobody could have been heard.
	began time.Time

	sightings latest.Value[map[string]kube.Sighting]
	searches  map[string]search
}

type search struct {
	next  time.Time
	pause time.Duration
}

func (l *lookout) look(ctx context.Context) error {
	members, heard, before := l.members(), l.Heard(), l.sightings.Get()
	now, searches := map[string]kube.Sighting{}, map[string]search{}
	var sought []*roster.Member
	for _, member := range members.Members {
		if member.Phase != roster.Active || member.NoPods || member.Kubeadm {
			continue
		}
		if instance, isHeard := heard[member.ID]; isHeard || member.ID == l.self.ID {
			now[member.Name] = kube.Sighting{Heard: true, Instance: instance}
			continue
		}
		last := l.searches[member.ID]
		if now[member.Name], searches[member.ID] = before[member.Name], last; time.Since(l.began) > join.ReconnectGrace && !time.Now().Before(last.next) {
			sought = append(sought, member)
		}
	}
	for i, found := range l.seek(ctx, members, sought) {
		member := sought[i]
		pause := firstPause
		if found.Lost {
			pause = min(max(2*searches[member.ID].pause, firstPause), longestPause)
		}
		if !found.Heard {
			found.Instance = before[member.Name].Instance
		}
		now[member.Name], searches[member.ID] = found, search{time.Now().Add(pause), pause}
	}
	if l.searches = searches; !maps.Equal(now, before) && ctx.Err() == nil {
		l.sightings.Set(now)
	}
	return nil
}

// seek tries every way to each at once.
func (l *lookout) seek(ctx context.Context, members *roster.State, sought []*roster.Member) []kube.Sighting {
	if len(sought) == 0 {
		return nil
	}
	found := make([]kube.Sighting, len(sought))
	elsewhere := sync.OnceValue(func() map[string]string { return l.HeardElsewhere(ctx) })
	var seeking errgroup.Group
	seeking.SetLimit(4 * protocol.ParallelRequests)
	seeking.Go(func() error { elsewhere(); return nil })
	for i, member := range sought {
		seeking.Go(func() error {
			var answers bool
			var pinging sync.WaitGroup
			pinging.Go(func() { answers = l.Answers(member.ID) })
			_, silent := l.Echo(ctx, echoAddress(members.Cluster.Settings, l.self, member.Peer), echoSize)
			pinging.Wait()
			found[i].Instance, found[i].Heard = elsewhere()[member.ID]
			found[i].Lost = !found[i].Heard && !answers && silent != nil
			return nil
		})
	}
	_ = seeking.Wait()
	// One may have come back meanwhile.
	heard := l.Heard()
	for i, member := range sought {
		if instance, isHeard := heard[member.ID]; isHeard {
			found[i] = kube.Sighting{Heard: true, Instance: instance}
		}
	}
	return found
}

// echoAddress is on the pods' network, which outlasts Muster on that machine, if this server has an end of it.
func echoAddress(settings roster.Settings, self, other roster.Peer) netip.Addr {
	if backend := podnet.Backend(settings.Backend()); !self.NoPods && backend != podnet.OtherCNI {
		return backend.EchoAddress(other.PodCIDRs[0])
	}
	return slices.Concat(other.External, other.Addresses)[0]
}

func (c *Controllers) lostNodes() []loop.Loop {
	watch := &lookout{Senses: c.Senses, self: c.Node.Self, members: c.Roster.Latest.Get, began: c.Presence.Started()}
	lost := &kube.LostNodes{Client: c.Client, Log: c.Env.Log}
	step, due := loop.WhenDue(func(ctx context.Context) (time.Time, error) { return lost.Sync(ctx, watch.sightings.Get()) })
	return []loop.Loop{
		loop.New("lookout for lost nodes", lookInterval, watch.look),
		c.watch("watch of lost nodes", lost.Watch),
		c.withAPI("lost nodes", step, due, &watch.sightings, &lost.Nodes),
	}
}
