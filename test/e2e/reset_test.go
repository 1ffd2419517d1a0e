//go:build e2e

package e2e

import (
	"testing"

	"muster/internal/lab"
	"muster/test/harness"
	"muster/test/workload/image"
)

// footprint lists what a node adds to a host. Archives are the user's own.
func footprint(host *harness.Host) string {
	return host.Shell(`
		cut -d' ' -f5 /proc/self/mountinfo | sed 's/^/mount /'
		ls /sys/class/net | sed 's/^/link /'
		{ ip -4 route; ip -6 route; } | sed 's/ src .*//'
		nft list tables
		for dir in /etc/muster /etc/cni /opt /run /var/lib /var/log; do
			[ ! -d "$dir" ] || find "$dir" \( -path /run/lab -o -path /var/log/lab -o -path /var/lib/muster/images \) -prune -o ! -type d -print
		done`)
}

func TestResetLeavesNothing(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	untouched := c.Host("untouched")
	s1 := c.Server("s1")
	a1 := c.Agent("a1")
	c.RunPod(s1, image.Pod{Name: "on-server"})
	c.RunPod(a1, image.Pod{Name: "on-agent", HostPort: 8088})

	for _, host := range []*harness.Host{a1, s1} {
		host.Stop()
		c.Must(host.Muster("reset", "--yes").Err())
		if host == s1 {
			// The last server keeps a backup and the key to it, until it is told otherwise.
			host.Shell("grep -q AGE-SECRET-KEY /var/lib/muster/recovery-keys/*; test -s /var/lib/muster/backups/*-manual.backup")
			host.Shell("rm -r /var/lib/muster/recovery-keys /var/lib/muster/backups")
		}
		// The stamp stays beside the image archives, or a later --purge could not delete them.
		host.Shell("rm /var/lib/muster/format")
		if left := differences(footprint(untouched), footprint(host)); left != "" {
			t.Errorf("%s differs from a host that never ran Muster:\n%s", host.Name, left)
		}
		processes, err := host.Lab.Processes()
		c.Must(err)
		for _, process := range processes {
			if process.HostPID != 1 {
				t.Errorf("%q still runs on %s", process.Args, host.Name)
			}
		}
	}

	s1.Found()
	s1.WantReady()
	if members := c.Members(); len(members) != 1 {
		t.Errorf("a cluster made after the reset has the members %+v", members)
	}
	c.WantPodRuns(s1)
}
