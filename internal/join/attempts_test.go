package join_test

import (
	"testing"
	"testing/synctest"

	"muster/internal/join"
	"muster/internal/testkit"
)

func TestListenerThatBlocksLeavesTheRecordOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heard := make(chan string)
		attempts := &join.Attempts{OnNew: func(attempt join.Attempt) { heard <- attempt.Name }}
		go attempts.Note(join.Attempt{Name: "a1"}, nil)
		synctest.Wait()
		testkit.Equal(t, len(attempts.List()), 1)
		testkit.Equal(t, <-heard, "a1")
	})
}
