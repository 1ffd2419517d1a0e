package offline

import (
	"testing"
	"time"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster/rostertest"
)

func TestWhenRecoveryIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		servers string
		own     api.Status
		seen    []join.Sighting
		refused bool
	}{
		"one of three":            {"a b c", api.Status{}, nil, false},
		"two of five":             {"a b c d e", api.Status{}, []join.Sighting{{ServerID: "b"}}, false},
		"a lone server, stopped":  {"a", api.Status{}, nil, false},
		"its own quorum works":    {"a b c", api.Status{Cluster: api.ClusterStatus{Quorum: true}}, nil, true},
		"a majority would answer": {"a b c", api.Status{}, []join.Sighting{{ServerID: "b"}}, true},
		"another has a quorum":    {"a b c d e", api.Status{}, []join.Sighting{{ServerID: "b", Quorum: true}}, true},

		"the others say that their etcd is dead": {"a b c", api.Status{}, []join.Sighting{{ServerID: "b", EtcdDown: true}, {ServerID: "c", EtcdDown: true}}, false},
		"this server has found theirs dead":      {"a b c", api.Status{Cluster: api.ClusterStatus{VotersDown: []string{"b", "c"}}}, []join.Sighting{{ServerID: "b"}, {ServerID: "c"}}, false},
		"another has the only etcd that works":   {"a b c", api.Status{Node: api.Member{EtcdDown: true}}, []join.Sighting{{ServerID: "b"}}, true},
		"no etcd works":                          {"a b c", api.Status{Node: api.Member{EtcdDown: true}}, []join.Sighting{{ServerID: "b", EtcdDown: true}}, false},
	} {
		members, _ := rostertest.Servers(c.servers)
		if err := checkRecovery(join.View{Peers: members.Peers()}, "a", c.own, c.seen); finding.Is(err, finding.ClusterAlive) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLaterGenerationHasTheHigherRevision(t *testing.T) {
	const backup = 5000
	first := backup + revisionBump(backup, rostertest.Epoch)
	// The first takes a hundred thousand writes a second, until the same backup is restored again.
	if second := backup + revisionBump(backup, rostertest.Epoch.Add(time.Minute)); second <= first+60*100_000 {
		t.Errorf("the revision goes from %d to %d", first, second)
	}
	if bump := revisionBump(int64(first), time.Unix(0, 0)); bump == 0 || bump > 1<<32 {
		t.Errorf("with no clock, the bump is %d", bump)
	}
}
