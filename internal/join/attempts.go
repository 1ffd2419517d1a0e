package join

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
)

// MaxAttempts bounds each of the two lists in Attempts.
const MaxAttempts = 200

// Outcome is how an attempt ended.
type Outcome string

// The outcomes.
const (
	Joined     Outcome = "joined"
	WouldJoin  Outcome = "would-join"
	Refused    Outcome = "refused"
	Unfinished Outcome = "unfinished"
)

// Attempt is a server's side of one machine's tries that all ended the same way.
// Its JSON form is that of `muster joins`.
type Attempt struct {
	First   time.Time        `json:"first"`
	Last    time.Time        `json:"last"`
	Count   int              `json:"count"`
	Source  netip.Addr       `json:"source"`
	Name    string           `json:"name"`
	Role    roster.Role      `json:"role"`
	Token   string           `json:"token,omitempty"`
	DryRun  bool             `json:"dryRun,omitempty"`
	Outcome Outcome          `json:"outcome"`
	Finding *finding.Finding `json:"finding,omitempty"`

	// key is the machine's, which stays the same whichever of its addresses it comes from.
	key string
}

// Origin is the source, for a person. A request by kubeadm comes through the API, and has none.
func (a Attempt) Origin() string {
	if !a.Source.IsValid() {
		return "kubeadm"
	}
	return a.Source.String()
}

func (a Attempt) ended(outcome Outcome, refusal *finding.Finding) Attempt {
	a.Name, a.Role = clip(a.Name), roster.Role(clip(string(a.Role)))
	a.Outcome, a.Finding, a.Count, a.First = outcome, refusal, 1, clock.Now()
	a.Last = a.First
	return a
}

func (a Attempt) repeats(earlier Attempt) bool {
	return (a.Source == earlier.Source || (a.key != "" && a.key == earlier.key)) && a.Name == earlier.Name && a.Token == earlier.Token && a.DryRun == earlier.DryRun &&
		a.Outcome == earlier.Outcome && (a.Finding == nil || a.Finding.Code == earlier.Finding.Code)
}

// Attempts is the record of recent attempts, in memory. Strangers have a list of
// their own, so that a flood of them erases nothing about real machines.
type Attempts struct {
	// OnNew hears of each authenticated attempt that is not a repeat.
	OnNew func(Attempt)

	mu               sync.Mutex
	known, strangers []Attempt
	totals           map[Ending]int
}

// Ending is what attempts are counted by. Code is empty unless they were refused.
type Ending struct {
	Outcome Outcome
	Code    finding.Code
}

// Totals counts every attempt of this run, including those that the lists have dropped.
func (r *Attempts) Totals() map[Ending]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.totals)
}

func (r *Attempts) count(attempt Attempt) {
	ending := Ending{Outcome: attempt.Outcome}
	if attempt.Finding != nil {
		ending.Code = finding.Unknown
		if _, declared := finding.Lookup(attempt.Finding.Code); declared {
			ending.Code = attempt.Finding.Code
		}
	}
	if r.totals == nil {
		r.totals = map[Ending]int{}
	}
	r.totals[ending]++
}

// Note records an authenticated attempt that came by another way than this protocol.
func (r *Attempts) Note(attempt Attempt, refusal error) {
	if refusal != nil {
		r.record(attempt.ended(Refused, finding.From(refusal)), true)
	} else {
		r.record(attempt.ended(Joined, nil), true)
	}
}

func (r *Attempts) record(attempt Attempt, authenticated bool) {
	if r.add(attempt, authenticated) && authenticated && r.OnNew != nil {
		r.OnNew(attempt)
	}
}

// add reports whether the attempt is more than a repeat.
func (r *Attempts) add(attempt Attempt, authenticated bool) (isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count(attempt)
	list := &r.strangers
	if authenticated {
		list = &r.known
	}
	if i := slices.IndexFunc(*list, attempt.repeats); i >= 0 && attempt.Outcome != Joined {
		attempt.First, attempt.Count = (*list)[i].First, (*list)[i].Count+1
		*list = slices.Delete(*list, i, i+1)
	} else {
		isNew = true
	}
	if len(*list) == MaxAttempts {
		victim := busiestSource(*list)
		*list = slices.Delete(*list, victim, victim+1)
	}
	*list = append(*list, attempt)
	return isNew
}

// busiestSource returns the index of the oldest entry of the source that has the most.
func busiestSource(list []Attempt) (index int) {
	entries := map[netip.Addr]int{}
	for _, attempt := range list {
		entries[attempt.Source]++
	}
	for i, attempt := range list {
		if entries[attempt.Source] > entries[list[index].Source] {
			index = i
		}
	}
	return index
}

// List returns the attempts, oldest first.
func (r *Attempts) List() []Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := append(append([]Attempt{}, r.known...), r.strangers...)
	slices.SortStableFunc(all, func(a, b Attempt) int { return a.Last.Compare(b.Last) })
	return all
}
