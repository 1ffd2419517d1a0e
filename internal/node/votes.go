package node

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/supervise"
)

// quorum counts the voters whose etcd works, as last examined. It needs no quorum itself.
func (s *server) quorum() roster.Quorum { return roster.Count(s.keeper.View.Get().Peers, s.works) }

// works reports whether this server reaches another, or is it, and that one's etcd works.
func (s *server) works(id string) bool {
	conditions := maps.Clone(s.conditions.Get())
	// A lost session is known at once, and what was last heard over it no longer holds.
	maps.DeleteFunc(conditions, func(examined string, _ datastore.Condition) bool { return !s.mesh.Reaches(examined) })
	return s.mesh.Reaches(id) && conditions.Works(id)
}

// recount examines every voter now. Whatever takes a vote away, or pauses one, calls it first.
func (s *server) recount(ctx context.Context) {
	var voters []string
	for _, server := range s.keeper.View.Get().Servers("") {
		if server.Voter {
			voters = append(voters, server.ID)
		}
	}
	s.examine(ctx, voters)
}

// examine notes the condition of each voter as soon as it is known, and forgets all other members.
func (s *server) examine(ctx context.Context, voters []string) {
	voters = slices.DeleteFunc(voters, func(id string) bool { return !s.mesh.Reaches(id) })
	s.editConditions(func(conditions datastore.Conditions) {
		maps.DeleteFunc(conditions, func(id string, _ datastore.Condition) bool { return !slices.Contains(voters, id) })
	})
	asking, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	var examining sync.WaitGroup
	for _, id := range voters {
		examining.Go(func() {
			condition := datastore.Examine(asking, s.dialEtcd(id, s.etcd.PeerSocket(id), typeEtcd), s.dialEtcd(id, s.etcd.ClientSocket(), typeEtcdClient))
			// A caller that has given up has cut the member's time short.
			if ctx.Err() == nil {
				s.editConditions(func(conditions datastore.Conditions) { conditions[id] = condition })
			}
		})
	}
	examining.Wait()
}

// editConditions wakes the loops only if something has changed.
func (s *server) editConditions(change func(datastore.Conditions)) {
	s.examining.Lock()
	defer s.examining.Unlock()
	conditions := datastore.Conditions{}
	maps.Copy(conditions, s.conditions.Get())
	if change(conditions); !maps.Equal(conditions, s.conditions.Get()) {
		s.conditions.Set(conditions)
	}
}

// dialEtcd leads to a socket of a server's etcd: this server's by its path, and another's by a request over the mesh.
func (s *server) dialEtcd(id, ownSocket, messageType string) datastore.Dial {
	return func(ctx context.Context) (net.Conn, error) {
		if id == s.self.ID {
			return (&net.Dialer{}).DialContext(ctx, "unix", ownSocket)
		}
		session := s.mesh.Current()[id]
		if session == nil {
			return nil, errNoLink
		}
		stream, err := session.Stream(ctx, messageType, nil, nil)
		return stream.Conn, err
	}
}

// keepCounting keeps the conditions fresh. own is nil on a server without etcd.
func (s *server) keepCounting(ctx context.Context, own *supervise.Child) {
	signals := []signal{&s.mesh.Sessions, &s.keeper.View, &s.leader}
	if own != nil {
		signals = append(signals, &own.State)
	}
	wasSick := false
	s.repair(ctx, "etcd's health", healthInterval, func(ctx context.Context) error {
		if s.recount(ctx); own == nil {
			return nil
		}
		process := own.State.Get()
		if process.Ready || process.Restarts > 0 || s.conditions.Get()[s.self.ID] > datastore.Down {
			s.etcdStarted.Store(true)
		}
		// An etcd that has exited has a finding of its own. One round may have straddled a restart.
		sick := process.Ready && !s.works(s.self.ID)
		lasts := sick && wasSick
		if wasSick = sick; !lasts {
			s.board.Set("etcd", nil)
			return nil
		}
		s.board.Set("etcd", finding.New(finding.ComponentFailing, "etcd runs, but does not answer or does not keep up with the other servers").
			WithFix("read %s, and check this server's disk and its paths to the others", s.paths.InData("logs", "etcd.log")))
		return nil
	}, signals...)
}

// etcdIsStarting holds until this server's etcd has answered or exited for the first time.
func (s *server) etcdIsStarting() bool { return !s.self.NoEtcd && !s.etcdStarted.Load() }

// etcdIsDown reports whether this server has an etcd that has had its chance to start, and does not work.
func (s *server) etcdIsDown() bool { return s.etcdStarted.Load() && !s.works(s.self.ID) }
