package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/upgrade"
)

// Options say how to apply a File.
type Options struct {
	DryRun, Prune, SkipPaths bool
	// Planned is called once all has been checked, and before anything is changed. An error ends the run.
	Planned func([]Change) error
	// Progress hears what each host is doing. It is never called twice at once.
	Progress func(host, text string)
}

// Result is what a run has done.
type Result struct {
	Plan       []Change           `json:"plan"`
	Kubeconfig string             `json:"kubeconfig,omitempty"`
	Findings   []*finding.Finding `json:"findings"`
}

type run struct {
	*File
	Options
	machines []*machine
	sockets  string

	mu       sync.Mutex
	warnings []*finding.Finding
}

// Apply checks every host, and then brings each to what the file says. It stops at the first
// wave in which a host fails. Whatever ends it, the next run goes on from there.
func Apply(ctx context.Context, file *File, options Options) (result Result, err error) {
	binaries, err := readBinaries(file.Binaries)
	if err != nil {
		return result, err
	}
	r := &run{File: file, Options: options}
	// Not in TMPDIR, since the path of a socket must be short.
	if r.sockets, err = os.MkdirTemp("/tmp", "muster-ssh"); err != nil {
		return result, err
	}
	for i, host := range file.Hosts {
		r.machines = append(r.machines, &machine{Host: host, shell: newShell(host.Address, host.Login, socketIn(r.sockets, i))})
	}
	defer r.cleanUp(ctx)
	p, err := r.prepare(ctx, binaries)
	if err != nil {
		return result, err
	}
	result.Plan = r.changes(p)
	if err := options.Planned(result.Plan); err != nil || options.DryRun {
		return result, err
	}
	if err := r.carryOut(ctx, p); err != nil {
		return result, err
	}
	result.Kubeconfig, result.Findings = file.Kubeconfig, r.warnings
	return result, r.fetchKubeconfig(ctx)
}

func (r *run) say(m *machine, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Progress(m.label(), text)
}

// cleanUp leaves the uploads of an interrupted run for the next.
func (r *run) cleanUp(ctx context.Context) {
	_ = onEach(r.machines, func(m *machine) error {
		if m.program == stagedBinary || m.uploaded {
			_, _ = m.shell.output(ctx, "rm", "-rf", stagingDir)
		}
		m.shell.close()
		return nil
	})
	_ = os.RemoveAll(r.sockets)
}

func (r *run) prepare(ctx context.Context, binaries map[string]binary) (plan, error) {
	if err := onEach(r.machines, func(m *machine) error { return m.look(ctx, binaries) }); err != nil {
		return plan{}, err
	}
	if err := onEach(r.machines, func(m *machine) error { return m.examine(ctx, r.say) }); err != nil {
		return plan{}, err
	}
	p, err := makePlan(r.machines, r.Batch)
	if err != nil || r.SkipPaths {
		return p, err
	}
	return p, checkPaths(ctx, r.machines)
}

func (r *run) changes(p plan) (changes []Change) {
	for _, m := range r.machines {
		changes = append(changes, Change{m.Self.Name, m.Address, m.Role, p.actions[m]})
	}
	for _, member := range p.unlisted {
		change := Change{member.Name, fmt.Sprint(append(member.Addresses, netip.Addr{})[0]), member.Role, Unlisted}
		if r.Prune {
			change.Action = Remove
		}
		changes = append(changes, change)
	}
	return changes
}

func (r *run) carryOut(ctx context.Context, p plan) error {
	for _, wave := range p.waves {
		// Chosen now, since the wave changes what is known of its machines.
		server := r.server(wave)
		if err := onEach(wave, func(m *machine) error { return r.install(ctx, m, p.actions[m], server) }); err != nil {
			return err
		}
	}
	if r.Drain {
		// An interrupted run may have left one cordoned that has nothing else to do.
		if err := r.server(nil).kubectl().Undrain(ctx); err != nil {
			return err
		}
	}
	for i, member := range p.unlisted {
		if r.Prune {
			if err := r.remove(ctx, member, len(r.machines)+i); err != nil {
				return err
			}
		}
	}
	return nil
}

// server returns one that works: if it can, one with an API that is not about to restart.
func (r *run) server(busy []*machine) *machine {
	working := only(r.machines, func(m *machine) bool { return m.Healthy && m.Role == roster.Server })
	spare := only(working, func(m *machine) bool { return m.has(roster.ControlPlaneDuty) && !slices.Contains(busy, m) })
	return append(slices.Concat(spare, working), nil)[0]
}

func (r *run) install(ctx context.Context, m *machine, action Action, server *machine) error {
	in := m.installation()
	in.Patience, in.RollBack = r.Patience, m.Healthy || m.Unfinished
	if action == Join {
		var token api.NewToken
		if err := server.ask(ctx, &token, "token", "create", "--role", string(m.Role), "--uses", "1", "--ttl", "1h"); err != nil {
			return err
		}
		in.Token = token.Text
	}
	if m.Healthy && m.has(roster.EtcdDuty) {
		if err := r.awaitSpareVote(ctx, m); err != nil {
			return err
		}
	}
	drains := r.Drain && m.Healthy && m.has(roster.WorkerDuty)
	if drains {
		r.say(m, "draining")
		if err := server.kubectl().Drain(ctx, m.Self.Name, r.Patience); err != nil {
			return errors.Join(err, server.kubectl().Undrain(ctx, m.Self.Name))
		}
	}
	last, err := m.step(ctx, request{Install: &in}, nil, func(text string) { r.say(m, text) })
	if drains && ctx.Err() == nil {
		err = errors.Join(err, server.kubectl().Undrain(ctx, m.Self.Name))
	}
	if err != nil {
		return err
	}
	m.Healthy, m.installed = true, cmp.Or(last.Binary, m.program)
	r.say(m, "ready")
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warnings = append(r.warnings, api.ObservedBy(m.label(), last.Findings)...)
	return nil
}

func (m *machine) kubectl() upgrade.Kubectl {
	return func(ctx context.Context, args ...string) (string, error) {
		return m.shell.output(ctx, append([]string{m.installed, "kubectl"}, args...)...)
	}
}

// ask runs one of Muster's commands that report, with the binary that is installed.
func (m *machine) ask(ctx context.Context, reply any, args ...string) error {
	output, err := m.shell.output(ctx, slices.Concat([]string{m.installed}, args, []string{"-o", "json"})...)
	// A login script may print lines of its own first.
	_, document, _ := strings.Cut("\n"+output, "\n{")
	var refusal struct{ Findings []*finding.Finding }
	unreadable := json.Unmarshal([]byte("{"+document), &refusal)
	if reply != nil && unreadable == nil {
		unreadable = json.Unmarshal([]byte("{"+document), reply)
	}
	if err != nil {
		return cmp.Or(finding.Join(slices.DeleteFunc(refusal.Findings, func(f *finding.Finding) bool { return f == nil })), err)
	}
	return unreadable
}

// remove has the member uninstall itself, so that it leaves no keys behind. If it cannot be
// reached, or another machine has its address, a server takes it off the roster.
func (r *run) remove(ctx context.Context, member api.Member, number int) error {
	server := r.server(nil)
	gone := &machine{Host: Host{Address: member.Name}}
	if len(member.Addresses) > 0 {
		gone.shell = newShell(member.Addresses[0].String(), r.Login, socketIn(r.sockets, number))
		defer gone.shell.close()
		_ = gone.look(ctx, nil)
	}
	var status api.Status
	if gone.installed != "" {
		_ = gone.ask(ctx, &status, "status")
	}
	if r.Drain && member.Online && slices.Contains(member.Duties, roster.WorkerDuty) {
		r.say(gone, "draining")
		if err := server.kubectl().Drain(ctx, member.Name, r.Patience); err != nil {
			return errors.Join(err, server.kubectl().Undrain(ctx, member.Name))
		}
	}
	if status.Node.ID == member.ID {
		r.say(gone, "leaving, and uninstalling")
		_, err := gone.shell.output(ctx, gone.installed, "uninstall", "--yes")
		return err
	}
	r.say(gone, "out of reach over SSH, so it is only taken off the roster")
	_, err := server.shell.output(ctx, server.installed, "node", "remove", member.Name, "--yes")
	return err
}
