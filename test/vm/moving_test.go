//go:build vm

package vm_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/migrate"
	"muster/internal/payload"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/vm"
)

// otherBuild differs from the binary by one byte.
func otherBuild(t *testing.T) string {
	built, dir := harness.Built(t, "build/amd64", "build"), t.TempDir()
	bare, packed := filepath.Join(dir, "bare"), filepath.Join(dir, "muster")
	testkit.OK(t, os.WriteFile(bare, append(testkit.Must(os.ReadFile(filepath.Join(built, "muster"))), 0), 0o755))
	testkit.OK(t, payload.Append(packed, bare, testkit.Must(filepath.Glob(filepath.Join(built, "*.zip"))), payload.StampOf(harness.Binary(t)).Release))
	return packed
}

// The old cluster is only a unit and the invitation that its first server would leave: the lab's scenarios have the rest.
func TestMigrationAndUpgradeSteerSystemd(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	other := otherBuild(t)
	s1 := c.Host("s1", lab.WithBinary(other))
	s1.Output("muster", "install", "server", harness.NoPods)
	s1.Installed(cluster.Server)
	m := vm.New(t, c, "v1")
	m.Copy(harness.Binary(t), "/root/muster")
	m.Boot()
	m.Shell(`mkdir -p /etc/kubernetes "$1"; touch /etc/kubernetes/kubelet.conf
		echo '{"format": 1, "id": "m", "step": "copied", "node": "v1", "follows": true, "k3sDataDir": "/var/lib/rancher/k3s"}' >"$1/progress.json"
		printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/kubelet.service
		systemctl enable --now kubelet`, migrate.Folder)
	const units = "for unit in kubelet muster muster-upgrade; do systemctl is-active $unit || :; done | xargs"

	m.Shell(`MUSTER_TOKEN=$1 /root/muster migrate run --disable-agent --timeout 10m`, c.Token(cluster.Agent))
	// A package's upgrade would do this.
	m.Shell("systemctl enable --now kubelet")
	testkit.Equal(t, m.Shell(units), "inactive active inactive")

	c.Must(s1.Lab.Service("upgrade").Start([]string{"muster", "upgrade", "/usr/local/bin/muster", "--timeout", "10m"}))
	eventually(c, m, "the new binary installs itself", "pgrep -f ' install --timeou[t]'")
	m.PowerOff()
	m.Boot()
	c.Within(vm.Patience, "the upgrade is done", func() error {
		if said := s1.Output("muster", "upgrade", "status"); !strings.Contains(said, "is done") {
			return errors.New(said)
		}
		return nil
	})
	testkit.Contains(t, m.Shell("muster status -o json"), payload.StampOf(other).Digest)
	eventually(c, m, "the guard is gone", `[ "$(`+units+`)" = "inactive active inactive" ]; ! find /etc/systemd /usr/local/bin | grep -e muster-upgrade -e guard`)

	m.Shell("muster migrate undo --yes")
	eventually(c, m, "the old kubelet runs", `[ "$(`+units+`)" = "active inactive inactive" ]`)
	c.WantRemoved("v1")
}
