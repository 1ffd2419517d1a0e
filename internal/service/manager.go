package service

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/unit"

	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// manager is what keeps the node running.
type manager interface {
	// files are the manager's own, by path. folders are those that the node keeps data in.
	files(binary string, role roster.Role, folders []string) map[string]string
	// start has the node start at boot, and now if it is stopped.
	start(ctx context.Context, binary string, role roster.Role, stopped bool) error
	// ended says why the node is not running, if it has been started and has ended.
	ended(ctx context.Context) error
	disable(ctx context.Context) error
	// reload is for when its files have been changed or removed.
	reload(ctx context.Context) error
	caveats() []*finding.Finding
	// runs returns the installed binary from which it has started this process, or "" if it has not.
	runs() string
	// startGuard runs an upgrade's guard apart from the node, and dismissGuard is the guard's last step.
	startGuard(ctx context.Context, binary string) error
	dismissGuard(ctx context.Context) error
}

// HasSystemd reports whether systemd runs this machine.
func HasSystemd() bool { return state.Exists("/run/systemd/system") }

func thisManager() manager {
	if HasSystemd() {
		return systemd{}
	}
	return &detached{}
}

const (
	unitFolder = "/etc/systemd/system/"
	nodeUnit   = "muster.service"
	podsUnit   = "muster-pods.service"
	guardUnit  = "muster-upgrade.service"
	// scopesDropIn applies to the unit of every container, by the start of its name.
	scopesDropIn = "cri-containerd-.scope.d/muster.conf"
)

const nodeUnitText = `[Unit]
Description=Muster
Wants=network-online.target ` + podsUnit + `
After=network-online.target
# Wanted, and not required: with a disk missing, Muster runs, says so, and goes on when it appears.
Wants=%[3]s
After=%[3]s
StartLimitIntervalSec=0

[Service]
Type=notify
EnvironmentFile=-` + proxyFile + `
ExecStart=%[1]s %[2]s
# Pods stay in place when Muster stops.
KillMode=process
Delegate=yes
Restart=on-failure
RestartSec=5
TimeoutStartSec=infinity
TimeoutStopSec=120
LimitNOFILE=1048576
TasksMax=infinity
OOMScoreAdjust=-999
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
`

// Units stop in the reverse of their order, so this one acts while the node still runs, and while
// the network and remote file systems are still up.
const podsUnitText = `[Unit]
Description=Stops Muster's pods when the machine shuts down
DefaultDependencies=no
After=network-online.target local-fs.target remote-fs.target dbus.service basic.target ` + nodeUnit + ` %[3]s
Before=shutdown.target
Conflicts=shutdown.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=%[1]s stop --pods
TimeoutStopSec=%.0[2]f
`

// systemd has the kubelet's slices conflict with a shutdown, whatever the kubelet asks for. With no order, it would signal all containers at once.
const scopesDropInText = `[Unit]
Before=` + podsUnit + `
`

// It is enabled for as long as a trial is open, so that a power cut does not leave the machine on a binary that cannot start.
const guardUnitText = `[Unit]
Description=Puts Muster's old binary back if the new one fails
After=network-online.target
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-` + proxyFile + `
ExecStart=%s ` + GuardCommand + `
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
`

type systemd struct{}

// mountUnits names the unit of every mount that could hold one of the folders. systemd overlooks those that do not exist.
func mountUnits(folders []string) string {
	var units []string
	for _, dir := range folders {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			units = append(units, unit.UnitNamePathEscape(dir)+".mount")
		}
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(units))), " ")
}

func (systemd) files(binary string, role roster.Role, folders []string) map[string]string {
	mounts := mountUnits(folders)
	return map[string]string{
		unitFolder + nodeUnit:     fmt.Sprintf(nodeUnitText, binary, role, mounts),
		unitFolder + podsUnit:     fmt.Sprintf(podsUnitText, binary, (containers.LongestShutdown + time.Minute).Seconds(), mounts),
		unitFolder + scopesDropIn: scopesDropInText,
	}
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		return "", finding.New(finding.HostUnsupported, "systemctl %s has failed", args[0]).With("error", "%v: %.300s", err, bytes.TrimSpace(output)).
			WithFix("mend what systemd says, and run the command again")
	}
	return string(output), nil
}

func (systemd) start(ctx context.Context, _ string, _ roster.Role, stopped bool) error {
	// enable also has systemd read the units again.
	_, err := systemctl(ctx, "enable", nodeUnit)
	if err == nil && stopped {
		_, err = systemctl(ctx, "restart", "--no-block", nodeUnit)
	}
	return err
}

func (systemd) ended(ctx context.Context) error {
	// Between a failure and its next start, the unit is in this state.
	if condition, err := systemctl(ctx, "show", "--property=SubState", "--value", nodeUnit); err != nil || strings.TrimSpace(condition) != "auto-restart" {
		return err
	}
	log, _ := exec.CommandContext(ctx, "journalctl", "--identifier=muster", "--lines=8", "--output=cat", "--no-pager").Output()
	return exited(log, "read "+finding.Command("journalctl", "--unit", "muster"))
}

func exited(log []byte, fix string) error {
	return withLastLines(finding.New(finding.NotRunning, "Muster was started, and has ended").WithFix("%s", fix), log)
}

func withLastLines(failure *finding.Finding, log []byte) *finding.Finding {
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	const mostLines = 8
	for _, line := range lines[max(0, len(lines)-mostLines):] {
		failure = failure.With("log", "%.300s", strings.TrimSpace(line))
	}
	return failure
}

func (systemd) disable(ctx context.Context) (err error) {
	if state.Exists(unitFolder + podsUnit) {
		_, err = systemctl(ctx, "disable", "--now", nodeUnit, podsUnit)
	}
	return err
}

func (systemd) reload(ctx context.Context) error {
	_, err := systemctl(ctx, "daemon-reload")
	return err
}

func (systemd) caveats() []*finding.Finding { return nil }

func (systemd) runs() string {
	text, _ := os.ReadFile(unitFolder + nodeUnit)
	i := slices.IndexFunc(Binaries, func(binary string) bool { return strings.Contains(string(text), "\nExecStart="+binary+" ") })
	if i < 0 || os.Getenv("NOTIFY_SOCKET") == "" {
		return ""
	}
	return Binaries[i]
}

func (systemd) startGuard(ctx context.Context, binary string) error {
	err := write(unitFolder+guardUnit, strings.NewReader(fmt.Sprintf(guardUnitText, binary)), 0o644)
	if err == nil {
		_, err = systemctl(ctx, "enable", "--now", "--no-block", guardUnit)
	}
	// The link that enables it must be on the disk before the binary is replaced.
	return cmp.Or(err, state.SyncDir(unitFolder+"multi-user.target.wants"))
}

func (systemd) dismissGuard(ctx context.Context) (err error) {
	if state.Exists(unitFolder + guardUnit) {
		_, err = systemctl(ctx, "disable", guardUnit)
	}
	return cmp.Or(err, removeAll(unitFolder+guardUnit))
}

// Notify tells systemd, if that started this process, how the node stands. A node that waits
// for something outside counts as started, or it would hold up the machine's boot.
func Notify(ready bool, findings []*finding.Finding) {
	message := "STATUS=starting"
	waiting := slices.IndexFunc(findings, func(f *finding.Finding) bool { return f.Severity == finding.Error || f.Code == finding.RoleAwaited })
	if waiting >= 0 {
		message = daemon.SdNotifyReady + "\nSTATUS=" + finding.Printable(findings[waiting].Error())
	} else if ready {
		message = daemon.SdNotifyReady + "\nSTATUS=ready"
	}
	_, _ = daemon.SdNotify(false, message)
}
