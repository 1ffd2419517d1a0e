package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/state"
)

var errHalfUndone = finding.New(finding.MigrationBlocked, "the last migration is only half undone").WithFix("finish that with %s", finding.Command("muster", "migrate", "undo"))

// Run takes this machine's part in a migration to its end. Whatever ends it, the next run goes on from there.
func Run(ctx context.Context, r Request) (Comparison, error) {
	unlock, err := lock()
	if err != nil {
		return Comparison{}, err
	}
	defer unlock()
	j, err := readJournal()
	switch {
	case err != nil:
		return Comparison{}, err
	case j != nil && j.Undoing:
		return Comparison{}, errHalfUndone
	case j != nil && j.Follows:
		return newMigration(r, j).follow(ctx)
	case j == nil && r.Typed["token"] != nil && Detect().Name != "" && r.From == "":
		return Comparison{}, errNotFirst
	case j == nil:
		j = &journal{ID: pki.NewID(), Step: begun}
	}
	if err := j.takeOptions(r.Options); err != nil {
		return Comparison{}, err
	}
	m := newMigration(r, j)
	err = m.run(ctx)
	if err != nil && !j.before(stopping) && j.before(done) {
		r.Progress("The applications are stopped. `muster migrate run` goes on from here, and `muster migrate undo` gives the old cluster back.")
	}
	if err != nil {
		return Comparison{}, err
	}
	return m.conclude(ctx)
}

// takeOptions adds to those of earlier runs. Once the applications are stopped, it takes only more to skip.
func (j *journal) takeOptions(given Options) error {
	from, _ := filepath.Abs(given.From)
	isOther, pairs := given.From != "" && from != j.Options.From, map[string]string{}
	maps.Copy(pairs, j.Options.Nodes)
	maps.Copy(pairs, given.Nodes)
	switch {
	case j.before(stopping) && isOther:
		j.Options = given
	case j.before(stopping):
		j.Options.Nodes, j.Options.NewServiceAddresses = pairs, j.Options.NewServiceAddresses || given.NewServiceAddresses
	case isOther || !maps.Equal(pairs, j.Options.Nodes):
		return finding.New(finding.ConfigInvalid, "this machine's migration is from %s, and its nodes are paired already", j.Options.From).
			WithFix("leave out --from and --node; or undo it first; to keep it and forget the way back, delete %s", Folder)
	}
	j.Options.Skip = slices.Compact(slices.Sorted(slices.Values(append(j.Options.Skip, given.Skip...))))
	return nil
}

func (m *migration) run(ctx context.Context) (err error) {
	if m.before(stopping) {
		if err := m.prepare(ctx); err != nil {
			// Nothing else of the migration is in either cluster yet.
			_ = m.dismissHelpers(context.WithoutCancel(ctx))
			return err
		}
	} else if err := m.resume(ctx); err != nil {
		return err
	}
	for _, next := range []struct {
		until step
		take  func(context.Context) error
	}{{stopped, m.stopApplications}, {copied, m.copyVolumes}, {installed, m.takeOver}, {loaded, m.load}, {done, m.release}} {
		if m.before(next.until) {
			if err := next.take(ctx); err != nil {
				return err
			}
			m.note(m.plan.Findings)
			if err := m.reach(next.until); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *migration) resume(ctx context.Context) (err error) {
	if m.saved, err = readSaved(savedFile, keyFile); err != nil {
		return err
	}
	m.Ground.Typed = m.Ground.Typed.With(m.Typed)
	m.Config.DataDir = last(m.Ground.Typed["data-dir"], m.Config.DataDir)
	if m.replan(); m.before(done) {
		m.Progress(fmt.Sprintf("going on with the migration from %s, after the step %q", m.Snapshot.Server, m.Step))
	}
	if m.plan.InPlace || !m.before(copied) {
		return nil
	}
	_, err = m.meetNewCluster(ctx)
	return err
}

func (m *migration) blocked() error { return finding.Join(finding.Errors(m.plan.Findings)) }

// prepare does all that can be done while the applications run.
func (m *migration) prepare(ctx context.Context) error {
	if err := m.survey(ctx); err != nil {
		return err
	}
	if err := m.Planned(m.plan); err != nil {
		return err
	}
	if err := m.save(); err != nil {
		return err
	}
	if err := m.readyGround(ctx); err != nil {
		return err
	}
	everywhere := func(string) bool { return true }
	// The survey has seen to this machine.
	for _, node := range m.plan.old.byKind["Node"] {
		if name := node.GetName(); name != m.Node && node.has("Ready") {
			m.Progress("looking at the folders and images of " + name)
			if _, err := m.oldShell(ctx, name); err != nil && m.plan.InPlace {
				return err
			}
			if err := m.carrier.findImages(ctx, name); err != nil {
				return err
			}
		}
	}
	for _, check := range []func() error{
		func() error { return m.carrier.measure(ctx, everywhere) },
		func() error { return m.carrier.checkPlaces(ctx, m.Ground, everywhere) }, m.blocked,
		func() error { return m.carrier.copyImages(ctx, m.Ground, m.architectureOf) },
		func() error { return m.carrier.copyEarly(ctx) },
	} {
		if err := check(); err != nil {
			return err
		}
	}
	m.note(m.plan.Findings)
	// The copying may have taken long.
	if err := m.saveOld(ctx, nil); err != nil {
		return err
	}
	return cmp.Or(m.blocked(), ctx.Err())
}

// readyGround unpacks the programs of a machine that is taken over, or else starts the new cluster and asks it for its folders.
func (m *migration) readyGround(ctx context.Context) error {
	if m.plan.InPlace {
		lock, err := m.paths().Create()
		if err == nil {
			lock.Release()
			_, err = payload.Unpack(m.paths().Programs(), append([]string{payload.Datastore, payload.Control}, payload.NodeSet...)...)
		}
		return err
	}
	if !m.paths().HasJoined() {
		if _, err := m.installation(roster.Server, m.plan.settings).Install(ctx, m.Progress); err != nil {
			return err
		}
		if err := m.surveyNewMachines(ctx); err != nil {
			return err
		}
		if err := m.blocked(); err != nil {
			return err
		}
	}
	m.Ground.Folders = map[string]folders{}
	for _, move := range m.plan.Nodes {
		asked, err := api.GetFolders.Call(ctx, m.paths(), move.To)
		if err != nil {
			return err
		}
		m.Ground.Folders[move.To] = folders(asked)
	}
	m.replan()
	return nil
}

func (m *migration) installation(role roster.Role, settings config.Values) service.Installation {
	return service.Installation{Role: role, DropIn: service.InstallDropIn, Settings: settings, Patience: m.Patience, Proxies: m.Proxies}
}

func (m *migration) architectureOf(node string) string {
	for _, member := range m.members {
		if member.Name == node {
			return member.Arch
		}
	}
	return ""
}

func (m *migration) saveOld(ctx context.Context, earlier *snapshot) (err error) {
	if m.Snapshot, err = m.old.read(ctx, earlier); err != nil {
		return err
	}
	m.replan()
	return m.write(savedFile, keyFile)
}

// stopApplications saves the old cluster once more afterwards, since they may have changed it to the last.
func (m *migration) stopApplications(ctx context.Context) error {
	if err := m.openOld(); err != nil {
		return err
	}
	if m.Step == stopping {
		// Those that an earlier run did not get to have gone on since.
		if err := m.saveOld(ctx, m.Snapshot); err != nil {
			return err
		}
	} else if err := m.reach(stopping); err != nil {
		return err
	}
	m.Progress("stopping the applications in the old cluster")
	judge := m.plan.judge
	names := namespacesOf(only(m.plan.old.all, func(o object) bool { return o.podSpec() != nil && judge.isApplication(o) }))
	if err := m.old.stop(ctx, names, m.plan.old, judge.isApplication, m.Patience); err != nil {
		return err
	}
	return m.saveOld(ctx, m.Snapshot)
}

func (m *migration) copyVolumes(ctx context.Context) (err error) {
	if err := m.openOld(); err != nil {
		return err
	}
	// A helper goes on seeing the mounts that there were at its start, so the next run needs new ones.
	defer func() { err = cmp.Or(err, m.dismissHelpers(ctx)) }()
	known := len(m.plan.Findings)
	if err := m.carrier.measure(ctx, func(string) bool { return true }); err != nil {
		return err
	}
	if err := finding.Join(finding.Errors(m.plan.Findings[known:])); err != nil {
		return err
	}
	m.Volumes = nil
	for _, v := range m.carrier.copied() {
		compared, err := m.carrier.copyVolume(ctx, v)
		if err != nil {
			return err
		}
		m.Volumes = append(m.Volumes, compared)
	}
	return m.inviteFollowers(ctx)
}

func (m *migration) dismissHelpers(ctx context.Context) error {
	if m.old == nil || m.plan == nil || !state.Exists(journalFile) {
		return nil
	}
	err := m.old.dismissHelpers(ctx)
	if m.plan.InPlace || err != nil {
		return err
	}
	to, err := m.openNew(ctx)
	if err != nil {
		return err
	}
	return to.dismissHelpers(ctx)
}

func (m *migration) takeOver(ctx context.Context) error {
	if !m.plan.InPlace {
		return nil
	}
	return m.replaceOld(ctx, roster.Server, m.plan.settings)
}

func (m *migration) replaceOld(ctx context.Context, role roster.Role, settings config.Values) error {
	in, err := m.installation(role, settings), m.retire(ctx, m.Progress)
	if files := (k3sFiles{m.K3sDataDir}); err == nil && m.Old.Name == "k3s" {
		if in.Settings, err = files.adopt(m.journal, settings); len(in.Proxies) == 0 {
			in.Proxies = files.proxies(m.Old.Service)
		}
	}
	if err == nil {
		_, err = in.Install(ctx, m.Progress)
	}
	return err
}

func (m *migration) loader(ctx context.Context) (*loader, error) {
	// This waits out a server that is starting, and names one that is stopped.
	if _, err := m.meetNewCluster(ctx); err != nil {
		return nil, err
	}
	to, err := m.openNew(ctx)
	if err != nil {
		return nil, err
	}
	return newLoader(m.plan, to, m.Progress), nil
}

func (m *migration) load(ctx context.Context) error {
	l, err := m.loader(ctx)
	if err = cmp.Or(err, m.reach(loading)); err != nil {
		return err
	}
	if err = l.load(ctx); err == nil {
		err = l.verify(ctx)
	}
	m.note(l.warnings)
	return err
}

func (m *migration) release(ctx context.Context) error {
	l, err := m.loader(ctx)
	if err == nil && m.before(releasing) {
		if err = m.awaitFollowers(ctx, l.to); err == nil {
			err = cmp.Or(l.describeNodes(ctx), l.endWaitForNodes(ctx))
		}
	}
	if err == nil {
		err = m.reach(releasing)
	}
	if err == nil {
		err = l.release(ctx)
	}
	if err == nil && m.plan.enablesTraefik() {
		_, err = api.SetSetting.Call(ctx, m.paths(), api.SettingRequest{Key: "enable", Value: roster.Traefik})
	}
	if err == nil && m.Old.Name == "k3s" {
		err = k3sFiles{m.K3sDataDir}.copyManifests(m.journal, m.paths().Manifests())
	}
	return err
}

func (m *migration) conclude(ctx context.Context) (Comparison, error) {
	l, err := m.loader(ctx)
	if err != nil {
		return Comparison{}, err
	}
	m.Progress("waiting for the pods, to compare both sides")
	c, err := l.compare(ctx, m.Patience)
	c.Volumes, c.Findings = append([]Compared{}, m.Volumes...), slices.Concat([]*finding.Finding{}, c.Findings, m.Findings)
	c.Next = []string{"`muster migrate undo` gives the old cluster back, as it was when its applications stopped."}
	switch {
	case m.checkOldIsThere() != nil:
		c.Next = nil
	case m.Old.Name == "k3s":
		c.Next = append(c.Next, "k3s's uninstall script would kill Muster's pods and clear their folders: run `muster stop --pods` before it, and `muster install` after.")
	case m.Old.Name != "":
		c.Next = append(c.Next, "`kubeadm reset` would clear the folders of Muster's pods: run `muster stop --pods` before it, and `muster install` after.")
	default:
		c.Next = append(c.Next, "Point DNS names and clients at the new machines: "+strings.Join(m.Ground.NewNodes[:min(3, len(m.Ground.NewNodes))], ", ")+".")
	}
	return c, err
}
