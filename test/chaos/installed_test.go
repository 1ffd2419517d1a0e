//go:build chaos

package chaos

import (
	"slices"

	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// The hosts are installed, since only then can they be upgraded. They have no systemd, so the run plays its part.
const installed = "/usr/local/bin/muster"

func (r *run) install(h *harness.Host, token string) {
	role := cluster.RoleOf(h.Name)
	r.c.Must(cluster.AddImage(h.Lab, harness.Workload(r.t)))
	r.c.Must(h.RunWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + token}, Patience: healing}, slices.Concat([]string{"muster", "install", string(role)}, flagsOf(h.Name))...).Err())
	h.Installed(role)
}

// startNode does nothing if one runs, as an upgrade's guard may have seen to.
func startNode(h *harness.Host) {
	h.Shell(`pgrep -f "^$1 $2" || setsid "$1" "$2" >>/var/log/muster.log 2>&1 &`, installed, string(cluster.RoleOf(h.Name)))
}

// signalNode waits until the supervisor has gone. In the middle of an upgrade there may be none.
func signalNode(h *harness.Host, signal string) {
	h.Shell(`pid=$(pgrep -f "^$1 $2") || exit 0; kill -s "$3" $pid || :; for one in $pid; do while [ -e /proc/$one/exe ]; do sleep 0.05; done; done`,
		installed, string(cluster.RoleOf(h.Name)), signal)
}

func boot(h *harness.Host) {
	h.Boot()
	startNode(h)
}
