package state_test

import (
	"os"
	"testing"

	"muster/internal/state"
	"muster/internal/testkit"
)

func TestMemoryNeverRunsAheadOfTheDisk(t *testing.T) {
	paths := newPaths(t)
	record, confirm := state.NewRecord(paths, *newServer().Membership), func(saved *state.Membership) { saved.Confirmed = true }
	testkit.OK(t, os.MkdirAll(paths.Membership(), 0o700))
	testkit.Equal(t, record.Change(confirm) != nil, true)
	testkit.Equal(t, record.Get().Confirmed, false)
	testkit.OK(t, os.Remove(paths.Membership()))
	testkit.OK(t, record.Change(confirm))
	testkit.Equal(t, record.Get().Confirmed && testkit.Must(paths.LoadMembership()).Confirmed, true)
}
