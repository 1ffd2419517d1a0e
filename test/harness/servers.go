package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/test/traffic"
)

// Seat is a server as `muster node list` shows it.
type Seat struct {
	Name, ID, Role                           string
	Online, Learner, Voter, Leader, EtcdDown bool
}

// Seats returns the servers as this one sees them.
func (h *Host) Seats() ([]Seat, error) {
	h.c.t.Helper()
	var list struct{ Members []Seat }
	result := h.Muster("node", "list", "-o", "json")
	err := errors.Join(result.Err(), json.Unmarshal([]byte(result.Stdout), &list))
	return slices.DeleteFunc(list.Members, func(seat Seat) bool { return seat.Role != "server" }), err
}

// WantVoters waits until each of the hosts is well, and says that exactly they
// are the servers, all online and voting with an etcd that works. It returns the leader.
func (c *Cluster) WantVoters(servers ...*Host) (leader *Host) {
	c.t.Helper()
	var want []string
	for _, server := range servers {
		want = append(want, server.Name)
	}
	slices.Sort(want)
	for _, server := range servers {
		server.await(fmt.Sprintf("%s sees the voters %v", server.Name, want), func(string) error {
			seats, err := server.Seats()
			var voting []string
			leader = nil
			for _, seat := range seats {
				if seat.Voter && seat.Online && !seat.EtcdDown {
					voting = append(voting, seat.Name)
				}
				if seat.Leader {
					leader = c.On(seat.Name)
				}
			}
			if err == nil && (len(seats) != len(want) || !slices.Equal(voting, want) || leader == nil) {
				err = fmt.Errorf("it sees %+v", seats)
			}
			return err
		})
		server.WantLog("is ready")
		server.WantWell()
	}
	return leader
}

// Writes is a client that keeps writing through a node's balancer.
type Writes struct {
	c      *Cluster
	writer *traffic.Writer
}

// KeepWriting starts one, which lasts at most as long as the current test or subtest.
func (c *Cluster) KeepWriting(through *Host) Writes {
	c.t.Helper()
	writer, err := traffic.Write(c.AnyServer().Lab, through.Lab)
	c.Must(err)
	c.t.Cleanup(writer.Stop)
	writes := Writes{c, writer}
	writes.WantAccepted()
	return writes
}

// WantAccepted waits until a write that is sent from now on is acknowledged.
func (w Writes) WantAccepted() {
	w.c.t.Helper()
	now := time.Now()
	w.c.Eventually("a write is acknowledged", func() error { return w.writer.WroteSince(now) })
}

// WantNoneLost ends the writing, and wants the cluster to have every write that it acknowledged.
func (w Writes) WantNoneLost() {
	w.c.t.Helper()
	w.WantAccepted()
	lost, acknowledged, err := w.writer.Lost(context.Background())
	w.c.Must(err)
	if len(lost) > 0 {
		w.c.t.Fatalf("%d of %d acknowledged writes are gone: %v", len(lost), acknowledged, lost)
	}
}
