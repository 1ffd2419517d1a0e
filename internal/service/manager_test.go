package service

import (
	"testing"

	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestUnitsWaitForEveryMountThatCouldHoldData(t *testing.T) {
	files := systemd{}.files(usualBinary, roster.Server, []string{"/var/lib/muster", "/mnt/my-disk/100% sure"})
	const mounts = `mnt-my\x2ddisk-100\x25\x20sure.mount mnt-my\x2ddisk.mount mnt.mount var-lib-muster.mount var-lib.mount var.mount` + "\n"
	testkit.Contains(t, files[unitFolder+nodeUnit], "\nWants="+mounts, "\nAfter="+mounts, "\nExecStart=/usr/local/bin/muster server\n")
	testkit.Contains(t, files[unitFolder+podsUnit], "basic.target muster.service "+mounts, "\nTimeoutStopSec=270\n")
}
