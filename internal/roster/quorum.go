package roster

import (
	"fmt"
	"strings"

	"muster/internal/finding"
)

// Quorum counts votes.
type Quorum struct {
	Voters int
	// Missing names the voters that are out of reach, or whose etcd does not work.
	Missing []string
}

// Majority is how many voters must be running.
func (q Quorum) Majority() int { return q.Voters/2 + 1 }

// Running is how many voters work.
func (q Quorum) Running() int { return q.Voters - len(q.Missing) }

// Tolerance is how many more voters may fail. It is negative once the quorum is lost.
func (q Quorum) Tolerance() int { return q.Running() - q.Majority() }

// Lost reports whether there are voters, and too few of them are running.
func (q Quorum) Lost() bool { return q.Voters > 0 && q.Tolerance() < 0 }

// Count returns the quorum of those peers that vote.
func Count(peers []Peer, works func(id string) bool) (quorum Quorum) {
	for _, peer := range peers {
		if peer.Voter {
			quorum.Voters++
			if !works(peer.ID) {
				quorum.Missing = append(quorum.Missing, peer.Name)
			}
		}
	}
	return quorum
}

// Explain adds the arithmetic to a finding.
func (q Quorum) Explain(f *finding.Finding) *finding.Finding {
	f = f.With("votes", "%d running of %d, and a majority is %d", q.Running(), q.Voters, q.Majority())
	if len(q.Missing) > 0 {
		f = f.With("missing", "%s", strings.Join(q.Missing, ", "))
	}
	return f
}

// Warning returns a finding if a cluster that has several servers, and so is
// meant to survive the loss of one, would not.
func (q Quorum) Warning() *finding.Finding {
	if q.Voters < 2 || q.Tolerance() > 0 {
		return nil
	}
	summary := "the cluster stops if one more server fails"
	if q.Lost() {
		summary = "this server counts too few others for a majority, so the cluster may have stopped"
	}
	warning := q.Explain(finding.New(finding.QuorumAtRisk, "%s", summary)).AsWarning()
	if len(q.Missing) == 0 {
		return warning.WithFix("add a third server: two are less safe than one, since the cluster needs both")
	}
	return warning.WithFix("bring the missing servers back, or remove them and add new ones")
}

// OnlyServer is the refusal to remove the last server.
func OnlyServer(name string) *finding.Finding {
	return finding.New(finding.QuorumAtRisk, "%q is the cluster's only server", name).
		WithFix("add another server first; or, to end the whole cluster, reset each of its machines")
}

// CheckRemoval refuses to remove a server that the cluster cannot do without.
// Servers that are leaving already count as gone.
func (s *State) CheckRemoval(member *Member, presence Presence) error {
	if member.Role != Server {
		return nil
	}
	after := s.quorumWithout(member, presence)
	if after.Voters == 0 {
		return OnlyServer(member.Name)
	}
	if member.Voter && after.Lost() {
		return after.Explain(finding.New(finding.QuorumAtRisk, "without %q, too few servers would have a working etcd for a majority", member.Name)).
			WithFix("bring the missing servers back, or remove them first")
	}
	return nil
}

func (s *State) quorumWithout(member *Member, presence Presence) Quorum {
	var staying []Peer
	for _, server := range s.Servers() {
		if server.ID != member.ID && server.Leaving == "" {
			staying = append(staying, server.Peer)
		}
	}
	return Count(staying, presence.Works)
}

// WeighRemoval says, for a person, what would follow from removing the member. It fails as CheckRemoval does.
func (s *State) WeighRemoval(member *Member, presence Presence) ([]string, error) {
	if err := s.CheckRemoval(member, presence); err != nil {
		return nil, err
	}
	consequences := []string{fmt.Sprintf("This removes %s: its credentials end at once, and its Node and pods are deleted without being drained.", member.Name)}
	if member.Role != Server {
		return consequences, nil
	}
	after := s.quorumWithout(member, presence)
	margin := fmt.Sprint(after.Tolerance(), " more may fail")
	if after.Tolerance() == 0 {
		margin = "the cluster stops if one more fails"
	}
	return append(consequences,
		fmt.Sprintf("Servers with a vote afterwards: %d, of which %d work, so %s.", after.Voters, after.Running(), margin),
		"Its disk keeps the cluster's keys, which must then be rotated. Having that machine leave by itself avoids this."), nil
}

// Peers returns the active members' public records, by name.
func (s *State) Peers() []Peer {
	var peers []Peer
	for _, member := range s.In(Active) {
		peers = append(peers, member.Peer)
	}
	return peers
}

// Lead is who leads etcd, as one server sees it.
type Lead struct {
	// Leader is a member's ID, or empty if the server sees none.
	Leader string
	// Term rises with each election.
	Term uint64
	// Own is set if the leader is the server itself.
	Own bool
}

// CheckRestart refuses to restart a voter if that stops the cluster because another is down. With fewer than three, a pause cannot be helped.
func CheckRestart(server Peer, peers []Peer, works func(id string) bool) *finding.Finding {
	now := Count(peers, works)
	meanwhile := Count(peers, func(id string) bool { return works(id) && id != server.ID })
	if len(now.Missing) == 0 || len(now.Missing) == len(meanwhile.Missing) || !meanwhile.Lost() {
		return nil
	}
	return now.Explain(finding.New(finding.QuorumAtRisk, "the cluster would have no majority while %s restarts, so it was left as it is", server.Name)).
		WithFix("bring the missing servers back, or remove each with %s", finding.Command("muster", "node", "remove", "NAME"))
}
