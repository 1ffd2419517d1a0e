// Package chaos draws schedules of faults from a seed, and checks what clients saw while they struck.
package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Kind is a kind of fault.
type Kind string

// The kinds. Those from FillDisk on begin on a cluster that is whole.
const (
	KillChild      Kind = "kill-child"
	FreezeChild    Kind = "freeze-child"
	DamageFile     Kind = "damage-file"
	KillSupervisor Kind = "kill-supervisor"
	PowerCut       Kind = "power-cut"
	Partition      Kind = "partition"
	OneWay         Kind = "one-way-partition"
	SlowDisk       Kind = "slow-disk"
	Renumber       Kind = "renumber"
	BackUpVolume   Kind = "back-up-volume"
	MoveVolume     Kind = "move-volume"
	FillDisk       Kind = "fill-disk"
	RestoreVolume  Kind = "restore-volume"
	Reimage        Kind = "reimage"
	JoinOrRemove   Kind = "join-or-remove"
	RotateSecrets  Kind = "rotate-secrets"
	RotateCA       Kind = "rotate-ca"
	Upgrade        Kind = "upgrade"
)

// The hosts that a schedule names.
var (
	Servers = []string{"s1", "s2", "s3"}
	Agents  = []string{"a1", Hidden}
	Workers = slices.Concat(Servers[:2], Agents)
)

// Bare is the server that runs no pods, which a full disk would have evicted, and Hidden the agent behind NAT.
const (
	Bare   = "s3"
	Hidden = "a2"
)

var (
	blows  = []Kind{KillChild, KillChild, FreezeChild, FreezeChild, DamageFile, DamageFile, KillSupervisor, PowerCut, PowerCut, Partition, OneWay, SlowDisk, Renumber}
	chores = []Kind{FillDisk, RestoreVolume, Reimage, Reimage, JoinOrRemove, JoinOrRemove, RotateSecrets, RotateCA, Upgrade}
)

// Fault is one thing that is done to one host.
type Fault struct {
	Kind Kind
	Host string
	// Other is the far end of a one-way partition or of a move. Pick chooses among a host's children or files, or is a job's head start in milliseconds.
	Other string
	Pick  int
}

// Episode is faults that stand together for a while, and are then undone.
type Episode struct {
	Faults []Fault
	Hold   time.Duration
	// NeedsWhole is set if the cluster must have healed from earlier episodes first.
	NeedsWhole bool
}

func (e Episode) String() string { return fmt.Sprintf("%v for %v", e.Faults, e.Hold) }

// Schedule returns an endless source of episodes. One seed always gives the same.
func Schedule(seed uint64) (next func() Episode) {
	random := rand.New(rand.NewPCG(seed, 0))
	return func() Episode {
		hosts := slices.Concat(Servers, Agents)
		random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		episode := Episode{Hold: time.Duration(random.IntN(10_000)) * time.Millisecond, NeedsWhole: random.IntN(4) == 0}
		if episode.NeedsWhole {
			chore := Fault{Kind: chores[random.IntN(len(chores))], Host: hosts[0]}
			if chore.Kind == FillDisk {
				chore.Host = Bare
			} else if chore.Kind != Reimage {
				chore.Host = Servers[random.IntN(len(Servers))]
			}
			episode.Faults = []Fault{chore}
			return episode
		}
		if job := random.IntN(4); job < 2 {
			episode.Faults = []Fault{{Kind: []Kind{BackUpVolume, MoveVolume}[job], Host: Servers[random.IntN(len(Servers))], Other: Workers[random.IntN(len(Workers))], Pick: random.IntN(2000)}}
		}
		// Three at once can take the quorum, and every server.
		for i := range 1 + random.IntN(3) {
			episode.Faults = append(episode.Faults, Fault{blows[random.IntN(len(blows))], hosts[i], hosts[len(hosts)-1-i%2], random.IntN(100)})
		}
		return episode
	}
}
