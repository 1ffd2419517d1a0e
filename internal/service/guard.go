package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/payload"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/upgrade"
	"muster/internal/wire"
)

// GuardCommand is the hidden command that runs Guard.
const GuardCommand = "upgrade-guard"

const (
	guardLock = "/run/muster-upgrade.lock"
	// mostTries ends a trial whose binary takes the machine down each time.
	mostTries = 3
	// installAllowance is what an installation may take beyond its timeout: a backup, a stop, and the way back.
	installAllowance = 20 * time.Minute
)

// guardBinary is a copy of the build that ran before. It lies among programs, where SELinux lets systemd start it.
func guardBinary() string { return filepath.Join(filepath.Dir(unpackagedBinary()), ".muster-guard") }

// Guard sees the node's open trial to its end. It has the new binary install itself, just as a person would, and puts back
// what was there if that does not. It needs neither the node nor the network.
func Guard(ctx context.Context, cfg *config.Config) error {
	unlock, err := lockFile(ctx, guardLock)
	if err != nil {
		return err
	}
	defer unlock()
	paths := state.NewPaths(cfg.DataDir)
	if err := paths.CheckState(); err != nil {
		return err
	}
	store := upgrade.Store(paths.Upgrade())
	if trial := store.Trial(); trial.Stage == roster.Installing {
		trial.Tries++
		if err := store.SaveTrial(trial); err != nil {
			return err
		}
		trial.Stage = roster.Upgraded
		if err := try(ctx, cfg, store, trial); err != nil {
			trial.Stage, trial.Failure = roster.Failed, finding.From(err)
		}
		if err := store.SaveTrial(trial); err != nil {
			return err
		}
	}
	return cmp.Or(thisManager().dismissGuard(ctx), removeAll(guardBinary()))
}

func try(ctx context.Context, cfg *config.Config, store upgrade.Store, trial upgrade.Trial) error {
	file, program, err := store.Open(trial)
	if trial.Tries > mostTries {
		err = finding.New(finding.UpgradeFailed, "the upgrade of this node was cut short %d times", mostTries)
	}
	// A package manager keeps no way back. So the binary proves itself beside the package's, and only then is the package installed.
	if err == nil && (!trial.Packaged || payload.StampOf(packagedBinary).Digest != trial.File.Build) {
		if err = installFrom(ctx, cfg, program, trial.Timeout); err == nil && trial.Packaged {
			err = installPackage(ctx, trial.File.Kind, file, trial.Timeout)
		}
	}
	if err != nil {
		err = recoverFrom(ctx, cfg, err)
	}
	if !trial.Packaged || !state.Exists(unpackagedBinary()) {
		return err
	}
	if failure := installFrom(ctx, cfg, packagedBinary, trial.Timeout); failure != nil {
		return finding.From(cmp.Or(err, failure)).With("meanwhile", "the node runs from %s, and not from its package", unpackagedBinary())
	}
	return cmp.Or(err, removeAll(unpackagedBinary()))
}

// installFrom runs the program's own install, and wants the node to be on that build afterwards.
func installFrom(ctx context.Context, cfg *config.Config, program string, patience time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, patience+installAllowance)
	defer cancel()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(limited, program, "install", "--timeout", patience.String(), "--output", "json")
	cmd.Stderr, cmd.WaitDelay = &complaints, time.Second
	output, err := cmd.Output()
	if err == nil {
		if status, _ := api.GetStatus.Call(ctx, state.NewPaths(cfg.DataDir), wire.None{}); status.Build == payload.StampOf(program).Digest {
			return nil
		}
		err = errors.New("the node does not run it")
	}
	var refusal struct{ Findings []*finding.Finding }
	if json.Unmarshal(output, &refusal) == nil && len(refusal.Findings) > 0 && refusal.Findings[0] != nil && refusal.Findings[0].Severity == finding.Error {
		return refusal.Findings[0]
	}
	return withLastLines(finding.New(finding.UpgradeFailed, "the new binary did not install itself").With("error", "%v", err), complaints.Bytes())
}

// recoverFrom does what an installation that died has left undone.
func recoverFrom(ctx context.Context, cfg *config.Config, cause error) error {
	unlock, err := lock(ctx)
	if err != nil {
		return errors.Join(cause, err)
	}
	defer unlock()
	role, _ := InstalledRole(cfg)
	in, p := Installation{Role: role, Patience: DefaultPatience}, plan{config: cfg, manager: thisManager(), binary: installedBinary()}
	if Unfinished() {
		return in.rollBack(ctx, p, cause, func(string) {})
	}
	if _, stopped := api.GetStatus.Call(ctx, state.NewPaths(cfg.DataDir), wire.None{}); stopped != nil {
		_, _ = in.bringUp(ctx, p, true, func(string) {})
	}
	return cause
}

var packageInstallers = map[roster.FileKind][]string{roster.Deb: {"dpkg", "--install"}, roster.RPM: {"rpm", "--upgrade", "--oldpackage", "--replacepkgs"}}

// installPackage waits out another use of the package manager, such as the machine's own updates.
func installPackage(ctx context.Context, kind roster.FileKind, file string, patience time.Duration) error {
	argv := packageInstallers[kind]
	for began := time.Now(); ; {
		output, err := exec.CommandContext(ctx, argv[0], append(argv[1:len(argv):len(argv)], file)...).CombinedOutput()
		if err == nil {
			return nil
		}
		const pause = 3 * time.Second
		if !bytes.Contains(output, []byte("lock")) || time.Since(began) > patience || !latest.Sleep(ctx, pause) {
			return withLastLines(finding.New(finding.UpgradeFailed, "%s would not install the package", argv[0]).WithFix("mend what it says, and begin the upgrade again"), output)
		}
	}
}

// Installer implements upgrade.Installer.
type Installer struct{}

// Installed takes a node with flags for one that something else has started, since `install` gives none.
func (Installer) Installed(ctx context.Context) (owner roster.FileKind, folder string, _ error) {
	binary := thisManager().runs()
	if len(os.Args) != 2 || binary == "" {
		hostname, _ := os.Hostname()
		return "", "", finding.New(finding.UpgradeSkipped, "Muster on %s was not started by its own install, so nothing would start a new binary", hostname).
			WithFix("replace the binary there in your own way; or stop that node, and run %s there", finding.Command("muster", "install"))
	}
	switch {
	case binary != packagedBinary:
	case state.Exists("/var/lib/dpkg/info/muster.list"):
		owner = roster.Deb
	case exec.CommandContext(ctx, "rpm", "--query", "--file", binary).Run() == nil:
		owner = roster.RPM
	}
	return owner, filepath.Dir(unpackagedBinary()), nil
}

// Trouble goes by the same status as an installation does.
func (Installer) Trouble(ctx context.Context) error {
	status, err := api.GetStatus.Call(ctx, state.NewPaths(state.DefaultDataDir), wire.None{})
	if err != nil || Healthy(status) {
		return err
	}
	if reasons := finding.Errors(ownFindings(status)); len(reasons) > 0 {
		return reasons[0]
	}
	return notReady(status, "yet")
}

// Appoint implements upgrade.Installer.
func (Installer) Appoint() error {
	program, err := os.Open(ownExecutable)
	if err != nil {
		return err
	}
	defer program.Close()
	return write(guardBinary(), program, 0o700)
}

// Rouse implements upgrade.Installer.
func (i Installer) Rouse(ctx context.Context) error {
	glance, cancel := context.WithCancel(ctx)
	cancel()
	unlock, busy := lockFile(glance, guardLock)
	if busy != nil {
		return nil
	}
	unlock()
	if !state.Exists(guardBinary()) {
		if err := i.Appoint(); err != nil {
			return err
		}
	}
	return thisManager().startGuard(ctx, guardBinary())
}
