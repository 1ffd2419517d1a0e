package roster_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

// history plays random events, and keeps its own account of what came of them.
// Names, boards and pod ranges are scarce, so that they are fought over.
type history struct {
	*world
	random   *rand.Rand
	machines []string
	tokens   []string
	phases   map[string]roster.Phase
	joins    map[string]int // by token
	// outcomes is shared between histories.
	outcomes map[string]int
}

// recent favours the last few items, since the older ones are mostly dead.
func (h *history) recent(items []string) string {
	return items[len(items)-1-h.random.IntN(min(len(items), 6))]
}

func (h *history) apply(machine string) error {
	h.online[id(machine)] = true
	return h.reserve(machine, h.recent(h.tokens), onHardware(fmt.Sprint("node-", h.random.IntN(5)), fmt.Sprint("board-", h.random.IntN(2))))
}

func (h *history) step() (event string, err error) {
	machine := h.recent(h.machines)
	active := h.In(roster.Active)
	member := active[h.random.IntN(len(active))]
	switch h.random.IntN(16) {
	case 0, 1, 2:
		// A new key is a new machine or, with a board that the roster knows, a reimaged one.
		h.machines = append(h.machines, fmt.Sprint("machine-", len(h.machines)))
		return "reserve", h.apply(h.machines[len(h.machines)-1])
	case 3:
		return "resume", h.apply(machine)
	case 4, 5:
		return "confirm", h.confirm(machine)
	case 6:
		h.online[id(machine)] = true
		return "attach", h.attach(machine)
	case 7, 8:
		delete(h.online, id(machine))
		return "crash", nil
	case 9, 10:
		delete(h.online, member.ID)
		return "power off", nil
	case 11:
		return "remove", h.try(func(s *roster.State) error { return s.Remove(member.ID, "by chance", h.now, h.online) })
	case 12:
		return "replace", h.try(func(s *roster.State) error { return s.AllowReplacement(member, h.online[member.ID], h.online) })
	case 13:
		return "revoke", h.RevokeToken(h.recent(h.tokens), h.now)
	case 14:
		h.now = h.now.Add(time.Duration(h.random.IntN(12)) * time.Minute)
		h.Sweep(h.now)
		return "wait", nil
	}
	return "create tokens", h.createTokens()
}

func (h *history) createTokens() error {
	for range 4 {
		token := roster.Token{ID: fmt.Sprint("token-", len(h.tokens)), MaxUses: h.random.IntN(3), Expires: h.now.Add(15 * time.Minute)}
		h.tokens = append(h.tokens, token.ID)
		if err := h.AddToken(token); err != nil {
			return err
		}
	}
	return nil
}

func (h *history) checkPhases() error {
	for _, machine := range h.machines {
		before, now := h.phases[machine], h.phase(machine)
		if before == roster.Removed && (now != before || h.attach(machine) == nil || h.reserve(machine, openToken, rostertest.Agent("fresh")) == nil) {
			return fmt.Errorf("the removed key of %s was accepted", machine)
		}
		if before == roster.Active && now != before && now != roster.Removed {
			return fmt.Errorf("%s left with no tombstone", machine)
		}
		if before != roster.Active && now == roster.Active {
			h.joins[h.member(machine).Token]++
		}
		if before == roster.Active && now == roster.Removed && h.member(machine).Removal.Reason != "by chance" {
			h.outcomes["name passed"]++
			if h.online[id(machine)] {
				return fmt.Errorf("%s lost its name while online", machine)
			}
		}
		h.phases[machine] = now
	}
	return nil
}

// checkHoldings lets a reservation share a name and a range with the one member that it would displace.
func (h *history) checkHoldings() error {
	names, ranges := map[string]*roster.Member{}, map[netip.Prefix]*roster.Member{}
	for _, member := range append(h.In(roster.Active), h.In(roster.Reserved)...) {
		holders := []*roster.Member{names[member.Name]}
		names[member.Name] = member
		for _, pods := range member.PodCIDRs {
			holders = append(holders, ranges[pods])
			ranges[pods] = member
		}
		for _, holder := range holders {
			if holder != nil && (member.Phase == roster.Active || member.Replaces != holder.ID) {
				return fmt.Errorf("%s and %s hold the same name or range", testkit.JSON(holder), testkit.JSON(member))
			}
		}
	}
	return nil
}

func (h *history) checkTokens() error {
	for _, token := range h.Tokens {
		if token.Uses != h.joins[token.ID] || (token.MaxUses > 0 && token.Uses > token.MaxUses) {
			return fmt.Errorf("%s admitted %d machines", testkit.JSON(token), h.joins[token.ID])
		}
	}
	for _, member := range h.In(roster.Reserved) {
		if !h.Tokens[member.Token].Revoked.IsZero() {
			return fmt.Errorf("%s is joining with a revoked token", member.Name)
		}
	}
	return nil
}

func TestInvariantsHoldInAnyOrder(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(100) {
		h := &history{
			world: newWorld("10.42.0.0/22", "fd42::/56"), random: rand.New(rand.NewPCG(seed, 0)),
			machines: []string{"machine-0"}, phases: map[string]roster.Phase{}, joins: map[string]int{}, outcomes: outcomes,
		}
		testkit.OK(t, h.createTokens())
		for i := range 150 {
			event, err := h.step()
			if err != nil {
				outcomes[string(finding.From(err).Code)]++
			}
			for _, check := range []func() error{h.checkPhases, h.checkHoldings, h.checkTokens} {
				if err := check(); err != nil {
					t.Fatalf("seed %d, step %d (%s): %v", seed, i, event, err)
				}
			}
		}
	}
	for _, outcome := range []string{
		"name passed", "name-in-use", "cidr-exhausted", "token-used-up", "token-expired", "token-revoked", "node-removed", "node-unknown",
	} {
		if outcomes[outcome] == 0 {
			t.Errorf("no history reached %q, so the invariants were not tried there", outcome)
		}
	}
}
