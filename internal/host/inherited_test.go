package host

import (
	"os/exec"
	"syscall"
	"testing"

	"muster/internal/testkit"
)

func TestNoIgnoredSignalIsHandedDown(t *testing.T) {
	const none = "SigIgn:\t0000000000000000\n"
	ofChild := func() string {
		return string(testkit.Must(exec.CommandContext(t.Context(), "grep", "SigIgn", "/proc/self/status").Output()))
	}
	for _, number := range []syscall.Signal{syscall.SIGTSTP, syscall.SIGTTOU, 32, 34} {
		swapAction(number, &signalAction{signalIgnored})
		testkit.Omits(t, ofChild(), none)
		resetSignals()
		testkit.Equal(t, ofChild(), none)
	}
}
