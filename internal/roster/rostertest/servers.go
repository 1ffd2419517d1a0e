package rostertest

import (
	"strings"

	"muster/internal/roster"
)

// Servers returns a roster from words such as "a b:down c:learner d:leaving
// e:removed". A server's ID is its name, and unless a word says otherwise it votes and is connected.
// One that is "broken" is connected, and its etcd is dead.
func Servers(description string) (*roster.State, Presence) {
	state, presence := roster.NewState(), Presence{}
	state.Cluster = &roster.Cluster{}
	for word := range strings.FieldsSeq(description) {
		name, traits, _ := strings.Cut(word, ":")
		is := func(trait string) bool { return strings.Contains(traits, trait) }
		member := &roster.Member{Peer: roster.Peer{ID: name, Name: name, Role: roster.Server, Voter: !is("learner")}, Phase: roster.Active}
		if is("leaving") {
			member.Leaving = "it asked to"
		}
		state.Members[name], presence[name] = member, !is("down")
		if is("broken") {
			presence[deadEtcd(name)] = true
		}
		if is("removed") {
			state.Bury(name, "it was", Epoch)
		}
	}
	return state, presence
}
