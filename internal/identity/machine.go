package identity

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/plan"
	"muster/internal/state"
	"muster/internal/supervise"
)

// Machine keeps in order what the node has on its own machine: room on the disk, sound programs, the note of where its state is, and no spent token.
type Machine struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	// TokensSpent reports whether the node has no more use for a token, and Spending signals when that may have changed.
	TokensSpent func() bool
	Spending    latest.Signal
	// ForgetTokens deletes them.
	ForgetTokens func(context.Context, *config.Config) error

	forgotten bool
	// compared is when every byte of the programs last was.
	compared time.Time
}

// Run returns when ctx ends.
func (m *Machine) Run(ctx context.Context) {
	m.Env.Keep(ctx, append(m.explainRemembered(),
		loop.New("host", 3*loop.CheckInterval, m.checkDisk),
		loop.New("programs", 3*loop.CheckInterval, m.checkPrograms),
		loop.New("home", 3*loop.CheckInterval, m.recordHome),
		loop.New("tokens", loop.CheckInterval, m.forgetTokens, m.Spending),
	)...)
}

func (m *Machine) checkDisk(context.Context) error {
	return finding.Join(host.Check(host.Needs{DataDir: m.Node.Paths.Data}))
}

// checkPrograms is for those that are no child, such as runc, whose damage only pods would feel.
func (m *Machine) checkPrograms(context.Context) error {
	const settled, every = 10 * time.Minute, 24 * time.Hour
	thorough := time.Since(m.Node.Started) > settled && time.Since(m.compared) > every
	if thorough {
		m.compared = time.Now()
	}
	// A data directory that has gone away, or is read-only, has a finding of its own.
	return loop.Symptom(MendPrograms(m.Env.Log, m.Node.Paths, thorough))
}

// MendPrograms is payload.Mend, with a word in the log.
func MendPrograms(log *slog.Logger, paths state.Paths, thorough bool) error {
	mended, err := payload.Mend(paths.Programs(), thorough)
	if err == nil && len(mended) > 0 {
		log.Warn("damaged programs have been unpacked again: " + strings.Join(mended, ", "))
	}
	return err
}

func (m *Machine) forgetTokens(ctx context.Context) error {
	if m.forgotten || !m.TokensSpent() {
		return nil
	}
	if err := m.ForgetTokens(ctx, m.Node.Config); err != nil {
		return finding.New(finding.HostUnsupported, "the token that this node joined with cannot be deleted").With("error", "%v", err).
			WithFix("make /etc/muster writable; Muster keeps trying").AsWarning()
	}
	m.forgotten = true
	return nil
}

// recordHome notes, outside the data directory, that this machine has state there.
func (m *Machine) recordHome(context.Context) error {
	// A disk that goes away under a running node must not be recorded as having moved.
	if err := m.Node.Paths.CheckState(); err != nil || !state.Exists(m.Node.Paths.Membership()) {
		return err
	}
	var failure *finding.Finding
	if err := m.Node.Paths.RecordState(); err != nil && !finding.Is(err, finding.DiskFull) {
		failure = finding.New(finding.HostUnsupported, "this machine cannot note where its state is, so it would start afresh if that disk were missing").
			With("error", "%v", err).WithFix("make %s writable", filepath.Dir(m.Node.Paths.Homes)).AsWarning()
	}
	m.Env.Board.Set("record of home", failure.OrNil())
	return nil
}

// explainRemembered says which arguments are in force unasked: in the log, and as a finding while a component fails.
func (m *Machine) explainRemembered() []loop.Loop {
	recalled := m.Node.Config.Recalled()
	if len(recalled) == 0 {
		return nil
	}
	m.Env.Log.Info("remembered from an earlier start: " + config.ArgumentNames(recalled))
	return []loop.Loop{loop.New("remembered arguments", time.Hour, func(context.Context) error {
		m.Env.Board.Set("arguments in force", suspectArguments(recalled, m.Env.Board.Current()).OrNil())
		return nil
	}, m.Env.Board)}
}

// takers are the children that the settings' arguments go to.
var takers = map[string]string{
	config.EtcdArg: "etcd", config.APIServerArg: "kube-apiserver", "kube-controller-manager-arg": "controllers", "kube-scheduler-arg": "controllers",
	"kubelet-arg": "kubelet", "kube-proxy-arg": "network",
}

// suspectArguments names only those of a child that fails, since the fix drops them all, and others may protect.
func suspectArguments(recalled config.Values, standing []*finding.Finding) *finding.Finding {
	suspects := maps.Clone(recalled)
	maps.DeleteFunc(suspects, func(key string, _ []string) bool { return !supervise.Fails(takers[key], standing) })
	if len(suspects) == 0 {
		return nil
	}
	var forgetting []string
	for _, key := range slices.Sorted(maps.Keys(suspects)) {
		forgetting = append(forgetting, "--"+key+" "+config.None)
	}
	return finding.New(finding.ConfigInvalid, "a component fails, and arguments of an earlier start are still in force").With("remembered", "%s", config.ArgumentNames(suspects)).
		WithFix("if one of them is the cause, start Muster once with %s, and after that the ones to keep", strings.Join(forgetting, " ")).AsWarning()
}
