package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// History tells who has come and gone, whichever server they came to.
type History struct {
	Roster   *roster.Store
	Attempts *join.Attempts
	Presence *join.Presence
	Peering  *join.Peering
	Reach    *protocol.Reach
}

func (h *History) handle(router wire.Router) {
	api.ListJoins.Handle(router, h.listJoins)
	api.GetHistory.Handle(router, h.history)
	api.GetArrival.Handle(router, h.arrival)
}

func (h *History) listJoins(context.Context, wire.None) (api.Joins, error) {
	return api.Joins{Joins: h.Attempts.List()}, nil
}

func (h *History) failedJoins(context.Context, wire.None) ([]join.Attempt, error) {
	return slices.DeleteFunc(h.Attempts.List(), func(a join.Attempt) bool { return a.Outcome == join.Joined || a.DryRun }), nil
}

func (h *History) allFailedJoins(ctx context.Context) []join.Attempt {
	own, _ := h.failedJoins(ctx, wire.None{})
	return slices.Concat(append(protocol.FailedJoins.AskAll(ctx, h.Peering.Callers(), wire.None{}), own)...)
}

func (h *History) history(ctx context.Context, _ wire.None) (api.History, error) {
	return api.History{Events: eventsOf(h.Roster.Latest.Get(), h.allFailedJoins(ctx))}, nil
}

func eventsOf(members *roster.State, failed []join.Attempt) []api.Event {
	events := []api.Event{}
	for _, member := range members.Members {
		event := api.Event{At: member.Joined, Kind: "joined", Name: member.Name, Role: member.Role, Token: member.Token}
		if len(member.Addresses) > 0 {
			event.Source = member.Addresses[0].String()
		}
		if member.Phase != roster.Reserved {
			events = append(events, event)
		}
		if member.Removal != nil {
			event.At, event.Kind, event.Token, event.Reason = member.Removal.At, "removed", "", member.Removal.Reason
			events = append(events, event)
		}
	}
	// A machine tries every server, and is one machine all the same.
	seen := map[[4]string]int{}
	for _, attempt := range slices.SortedFunc(slices.Values(failed), func(a, b join.Attempt) int { return b.Last.Compare(a.Last) }) {
		key := [4]string{attempt.Origin(), attempt.Name, attempt.Token, string(cmp.Or(attempt.Finding, &finding.Finding{}).Code)}
		if index, repeated := seen[key]; repeated {
			events[index].Tries += attempt.Count
			continue
		}
		seen[key] = len(events)
		events = append(events, api.Event{
			At: attempt.Last, Kind: string(attempt.Outcome), Name: attempt.Name, Role: attempt.Role, Source: attempt.Origin(),
			Token: attempt.Token, Tries: attempt.Count, Finding: attempt.Finding,
		})
	}
	// A name's holder is removed at the very moment at which its successor joins, and "joined" sorts first.
	slices.SortFunc(events, func(a, b api.Event) int {
		return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return events
}

func (h *History) arrival(ctx context.Context, tokenID string) (api.Arrival, error) {
	members, err := h.Roster.Current(ctx)
	if err != nil {
		return api.Arrival{}, err
	}
	record := members.Tokens[strings.ToLower(strings.TrimSpace(tokenID))]
	if record == nil {
		return api.Arrival{}, finding.New(finding.NotFound, "the cluster has no such token").WithFix("check the ID against the list of tokens")
	}
	online := h.Reach.Online(ctx)
	return arrivalOf(members, record, h.allFailedJoins(ctx), func(id string) standing {
		return standing{slices.Contains(online, id), cmp.Or(h.Presence.Vitals(id), &join.Vitals{}).Ready, h.Presence.Findings(id)}
	}), nil
}

// standing is what a server knows of a member beyond the roster.
type standing struct {
	online, ready bool
	findings      []*finding.Finding
}

func arrivalOf(members *roster.State, record *roster.Token, failed []join.Attempt, standingOf func(id string) standing) api.Arrival {
	arrival := api.Arrival{Token: api.DescribeToken(record), Findings: []*finding.Finding{}, Strangers: []api.Event{}}
	newcomer, known := &roster.Member{}, standing{}
	for _, member := range members.In(roster.Active) {
		if member.Token == record.ID && member.Joined.After(newcomer.Joined) {
			newcomer, known = member, standingOf(member.ID)
		}
	}
	arrival.Name, arrival.Findings = newcomer.Name, append(arrival.Findings, finding.Errors(known.findings)...)
	tried := newcomer.ID != ""
	// What failed before the machine got in is past.
	for _, event := range eventsOf(roster.NewState(), failed) {
		switch {
		case event.At.Before(record.Created) || event.At.Before(newcomer.Joined):
		case event.Token == record.ID && !tried:
			arrival.Name, arrival.Findings, tried = event.Name, append(arrival.Findings, finding.All(event.Finding.OrNil())...), true
		case event.Finding != nil && newcomer.ID == "" && event.Token != record.ID:
			arrival.Strangers = append(arrival.Strangers, event)
		}
	}
	arrival.Stages = []api.ArrivalStage{{Name: "Reaches a server", Done: tried}, {Name: "Is on the roster", Done: newcomer.ID != ""}, {Name: "Is connected", Done: known.online}}
	if record.Role == roster.Server && !newcomer.NoEtcd {
		arrival.Stages = append(arrival.Stages, api.ArrivalStage{Name: "Votes in etcd", Done: newcomer.Voter})
	}
	arrival.Stages = append(arrival.Stages, api.ArrivalStage{Name: "Is ready", Done: known.ready})
	return arrival
}
