package migrate

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/offline"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/registries"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/state"
	"muster/internal/tree"
	"muster/internal/wire"
)

// Request is one of the commands, as it was typed.
type Request struct {
	Options
	// Config is this machine's settings, of which Typed were given to the command.
	Config *config.Config
	Typed  config.Values
	// Proxies are NAME=VALUE, for the node's image pulls.
	Proxies []string
	// Patience is how long pods may take to stop, and to become ready.
	Patience time.Duration
	// Force lets an undo end a cluster that cannot be backed up.
	Force    bool
	Progress func(string)
	// Planned is called before anything changes, and Consent before an undo. An error ends the command.
	Planned func(*Plan) error
	Consent func(consequence string) error
}

// migration is one command's work on this machine.
type migration struct {
	Request
	*journal
	saved
	plan    *Plan
	carrier *carrier
	old     *cluster
	// shells has those that are open, by whether the node is a new one and by its name.
	shells map[bool]map[string]*shell
	// members are the new cluster's, and own is this machine's name among them.
	members []api.Member
	own     string
}

func newMigration(r Request, j *journal) *migration {
	m := &migration{Request: r, journal: j, shells: map[bool]map[string]*shell{false: {}, true: {}}}
	m.carrier = &carrier{progress: r.Progress, from: m.oldShell, to: m.newShell, early: map[string]tree.Tree{}}
	return m
}

// Survey returns what Run would do, and changes nothing. It measures only what is on this machine.
func Survey(ctx context.Context, r Request) (*Plan, error) {
	j, _ := readJournal()
	if j = cmp.Or(j, &journal{ID: pki.NewID(), Step: begun}); j.Undoing {
		return nil, errHalfUndone
	} else if !j.before(stopping) {
		return nil, finding.New(finding.AlreadyRunning, "this machine has a part in a migration, whose last step is %q", j.Step).
			WithFix("go on with migrate run, or go back with migrate undo; to keep it and forget the way back, delete %s", Folder)
	}
	m := newMigration(r, j)
	err := cmp.Or(j.takeOptions(r.Options), m.survey(ctx))
	return m.plan, err
}

func (m *migration) paths() state.Paths { return state.NewPaths(m.Config.DataDir) }

func (m *migration) openOld() (err error) {
	if m.old == nil {
		m.old, err = openCluster("the old cluster", m.journal.Options.From)
	}
	return err
}

func (m *migration) openNew(ctx context.Context) (*cluster, error) {
	// The node may have been installed since the command's settings were read.
	settings, err := offline.ShowSettings(ctx, m.Config)
	if err != nil {
		return nil, err
	}
	path := m.Config.WriteKubeconfig
	for _, setting := range settings {
		if setting.Key == "write-kubeconfig" {
			path = setting.Values[0]
		}
	}
	return openCluster("the new cluster", path)
}

func (m *migration) readNew(ctx context.Context) (*cluster, *index, error) {
	to, err := m.openNew(ctx)
	if err != nil {
		return nil, nil, err
	}
	theirs, err := to.read(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	return to, theirs.index(), nil
}

func (m *migration) survey(ctx context.Context) (err error) {
	here := Detect()
	from := &m.journal.Options.From
	if *from = cmp.Or(*from, kubeconfigs[here.Name]); *from == "" {
		return finding.New(finding.ConfigInvalid, "this machine has neither k3s nor kubeadm, and no other cluster was named").WithFix("add --from KUBECONFIG")
	} else if m.From == "" && !state.Exists(*from) && os.Geteuid() == 0 {
		return errNotFirst
	}
	if *from, err = filepath.Abs(*from); err != nil {
		return err
	}
	if err := m.openOld(); err != nil {
		return err
	}
	if err := m.old.checkRights(ctx); err != nil {
		return err
	}
	if m.Snapshot, err = m.old.read(ctx, nil); err != nil {
		return err
	}
	m.Ground = ground{Typed: m.Typed}
	if m.Ground.Self, err = selfAmong(m.Snapshot.index().byKind["Node"]); err != nil {
		return err
	}
	if m.Node = m.Ground.Self; m.Node != "" {
		m.Old, err = here, m.surveyInPlace(ctx, here)
	} else {
		err = m.surveyNewMachines(ctx)
	}
	if err != nil {
		return err
	}
	isSelf := func(node string) bool { return m.plan.InPlace && node == m.Node }
	if err := m.carrier.measure(ctx, isSelf); err != nil || !m.plan.InPlace {
		return err
	}
	return cmp.Or(m.carrier.findImages(ctx, m.Node), m.carrier.checkPlaces(ctx, m.Ground, isSelf))
}

var errNotFirst = finding.New(finding.NotAllowed, "this node has no part in a migration yet, and cannot begin one").
	WithFix("run migrate run on a server of the old cluster first: it prints the command for this machine")

// replan is also how a later run comes to the same plan.
func (m *migration) replan() {
	p := makePlan(m.ID, m.Snapshot, m.Ground, m.journal.Options)
	if m.plan, m.carrier.plan = p, p; p.InPlace {
		m.K3sDataDir, m.PodRanges = p.k3sDataDir(), p.podRanges()
		if dropped := (k3sFiles{m.K3sDataDir}).sift(p.settings); len(dropped) > 0 {
			p.warn(some(dropped)+" name k3s's own folders or keys, and do not carry over", "give them to this command with other paths")
		}
	}
	p.Settings = p.settings.Show()
}

func (p *Plan) podRanges() (ranges []netip.Prefix) {
	written := slices.Clone(p.settings["cluster-cidr"])
	for _, node := range p.old.byKind["Node"] {
		written = append(written, texts(node.Object, "spec", "podCIDRs")...)
	}
	for _, one := range written {
		if prefix, err := netip.ParsePrefix(one); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// foldersOf takes a node that has not been asked to have the usual ones.
func (p *Plan) foldersOf(node string, on ground) folders {
	if asked, known := on.Folders[node]; known {
		return asked
	}
	paths := state.NewPaths(state.DefaultDataDir)
	if node == p.Self {
		paths.Data = last(p.settings["data-dir"], paths.Data)
	}
	return folders{last(p.settings["default-local-storage-path"], paths.Volumes()), paths.Images()}
}

func (m *migration) surveyInPlace(ctx context.Context, here Installation) error {
	node, _ := m.Snapshot.index().get("Node", "", m.Node)
	switch {
	case m.paths().HasJoined():
		return finding.New(finding.ConfigInvalid, "this machine is a node of the cluster at %s, and runs Muster already", m.Snapshot.Server).WithFix("name the old cluster's kubeconfig with --from")
	case here.Name == "":
		return finding.New(finding.HostUnsupported, "this machine is a node of the old cluster, and Muster can take over only k3s and kubeadm in place").WithFix("run this on a new machine instead")
	case !node.isControlPlane():
		return errNotFirst
	}
	var unread []*finding.Finding
	if here.Name == "k3s" {
		m.Ground.Written, unread = config.ReadAll(k3sConfig)
	}
	// Muster's own config file may say where data is to go.
	for key, value := range map[string]string{"data-dir": m.Config.DataDir, "default-local-storage-path": m.Config.LocalStoragePath} {
		if m.Config.Given(key) {
			m.Ground.Typed = m.Ground.Typed.With(config.Values{key: {value}})
		}
	}
	m.replan()
	p := m.plan
	p.block(here.checkService())
	if here.Name == "k3s" {
		_, mistakes := registries.Load(last(p.settings["private-registry"], k3sRegistries))
		for _, f := range append(unread, finding.All(mistakes)...) {
			p.Findings = append(p.Findings, f.AsWarning())
		}
		if templates, _ := filepath.Glob(m.K3sDataDir + "/agent/etc/containerd/*.tmpl"); len(templates) > 0 {
			p.warn(templates[0]+" does not carry over", "write what you need of it as a drop-in for Muster's containerd")
		}
	}
	p.Findings = append(p.Findings, preflight(ctx, roster.Server, p.settings)...)
	return nil
}

// preflight overlooks the ports and the networks that the old cluster has for now.
func preflight(ctx context.Context, role roster.Role, settings config.Values) []*finding.Finding {
	cfg, err := config.LoadWith(offline.ScopeOf(role), service.InstallDropIn, settings)
	if err != nil {
		return finding.All(err)
	}
	var found []*finding.Finding
	for _, f := range slices.Concat(finding.All(offline.Preflight(ctx, cfg, role)), host.Check(host.Needs{DataDir: cfg.DataDir, Pods: true})) {
		if f.Severity == finding.Error && f.Code != finding.PortInUse && f.Code != finding.CIDROverlap && !slices.ContainsFunc(found, f.Same) {
			found = append(found, f)
		}
	}
	return found
}

// surveyNewMachines takes a machine that has no Muster yet for the new cluster's only node.
func (m *migration) surveyNewMachines(ctx context.Context) error {
	if !m.paths().HasJoined() {
		hostname, _ := os.Hostname()
		m.Ground.NewNodes = []string{strings.ToLower(cmp.Or(m.Config.NodeName, hostname))}
		m.replan()
		_, _, err := m.installation(roster.Server, m.plan.settings).Survey(ctx)
		m.plan.Findings = append(m.plan.Findings, finding.All(err)...)
		return nil
	}
	status, err := m.meetNewCluster(ctx)
	if err != nil {
		return err
	}
	m.Ground.NewNodes = nil
	for _, member := range m.members {
		if slices.Contains(member.Duties, roster.WorkerDuty) && member.Online {
			m.Ground.NewNodes = append(m.Ground.NewNodes, member.Name)
		}
	}
	if len(m.Ground.NewNodes) == 0 {
		return finding.New(finding.MigrationBlocked, "the new cluster has no node online that runs pods").WithFix("join an agent first")
	}
	_, theirs, err := m.readNew(ctx)
	if err != nil {
		return err
	}
	m.replan()
	m.plan.checkFit(theirs, status.Cluster.Settings)
	return nil
}

func (m *migration) meetNewCluster(ctx context.Context) (api.Status, error) {
	status, err := api.GetStatus.Call(ctx, m.paths(), wire.None{})
	if err != nil {
		return status, err
	}
	if status.Node.Role != roster.Server {
		return status, finding.New(finding.NotAllowed, "this machine is an agent, and only servers can do that").WithFix("run the command on a server")
	}
	list, err := api.ListMembers.Call(ctx, m.paths(), wire.None{})
	m.members, m.own = list.Members, status.Node.Name
	return status, err
}

func (m *migration) kubectl() (string, error) {
	programs, err := payload.Unpack(m.paths().Programs(), payload.Kubectl)
	return programs.Path(payload.Kubectl), err
}

func (m *migration) oldShell(ctx context.Context, name string) (*shell, error) {
	if name == m.Node {
		return localShell(name), nil
	}
	node, _ := m.plan.old.get("Node", "", name)
	return m.helper(ctx, false, m.old, node, imageOn(node, m.plan.old.byKind["Pod"], ""))
}

func (m *migration) newShell(ctx context.Context, name string) (*shell, error) {
	if m.plan.InPlace {
		return m.oldShell(ctx, name)
	} else if name == m.own {
		return localShell(name), nil
	} else if open := m.shells[true][name]; open != nil {
		return open, nil
	}
	to, err := m.openNew(ctx)
	if err != nil {
		return nil, err
	}
	node, err := to.get(ctx, newObject(nodes, "", name))
	if err != nil {
		return nil, to.explain("read the node "+name, err)
	}
	return m.helper(ctx, true, to, node, imageOn(node, nil, containers.SandboxImage))
}

func (m *migration) helper(ctx context.Context, isNew bool, in *cluster, node object, image string) (*shell, error) {
	if open := m.shells[isNew][node.GetName()]; open != nil {
		return open, nil
	}
	kubectl, err := m.kubectl()
	if err != nil {
		return nil, err
	}
	sh, err := in.shellOn(ctx, kubectl, node, image)
	if err == nil {
		m.shells[isNew][node.GetName()] = sh
	}
	return sh, err
}

func leftBehind(cause error, summary, fix string) *finding.Finding {
	f := finding.New(finding.LeftBehind, "%s", summary).WithFix("%s", fix)
	f.Evidence = finding.From(cause).Evidence
	return f
}
