package state_test

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestOneMusterToADirectoryAndToAMachine(t *testing.T) {
	paths, other := newPaths(t), newPaths(t)
	testkit.OK(t, os.Mkdir(other.Data, 0o700))
	held := testkit.Must(paths.Create())
	for _, rival := range []state.Paths{{Data: paths.Data, Run: other.Run}, {Data: other.Data, Run: paths.Run}} {
		testkit.Code(t, testkit.Err(rival.Lock()), finding.AlreadyRunning)
	}
	// The second rival got its first lock, and must have let go of it.
	testkit.Must(other.Lock()).Release()
	held.Release()
	testkit.Must(paths.Lock()).Release()
}

func TestCommandsDoNotTakeOneAnotherForTheSupervisor(t *testing.T) {
	paths := state.Paths{Run: t.TempDir()}
	presence := testkit.Must(paths.ShowPresence())
	testkit.Equal(t, paths.SupervisorPresent(), true)
	presence.Release()

	var commands sync.WaitGroup
	var mistaken atomic.Int64
	for range 4 {
		commands.Go(func() {
			for range 5000 {
				if paths.SupervisorPresent() {
					mistaken.Add(1)
				}
			}
		})
	}
	commands.Wait()
	testkit.Equal(t, mistaken.Load(), 0)
}

func TestLookingCreatesNothing(t *testing.T) {
	paths := newPaths(t)
	testkit.Must(paths.Lock()).Release()
	testkit.Equal(t, testkit.Must(paths.LoadIdentity()).HasKey(), false)
	testkit.Equal(t, state.Exists(paths.Data) || state.Exists(paths.Run), false)
}

func TestCreateStampsTheFormatAndClosesTheRunDirectory(t *testing.T) {
	paths := newPaths(t)
	testkit.OK(t, os.Mkdir(paths.Run, 0o755))
	testkit.Must(paths.Create()).Release()
	testkit.Equal(t, stat(paths.Run).Mode().Perm(), 0o700)
	testkit.Equal(t, contents(paths.Data), map[string]string{"format": "1\n"})
}

func TestFormat(t *testing.T) {
	paths := newPaths(t)
	for text, want := range map[string]finding.Code{"1\n": "", "1000\n": finding.VersionSkew, "": "", "\x00\x00": "", "one": finding.StateDamaged} {
		put(t, paths.InData("format"), text)
		testkit.Code(t, testkit.Err(paths.LoadIdentity()), want)
	}
	testkit.Code(t, state.Paths{Data: paths.InData("format")}.CheckFormat(), finding.ConfigInvalid)
}
