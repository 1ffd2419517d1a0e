package plan

import (
	"cmp"
	"os"
	"os/user"
	"slices"
	"strconv"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

// Check returns what keeps this node from starting, but for the host.
func (p *Plan) Check() error {
	if err := cmp.Or(p.CheckDisk(p.Identity.Membership), p.checkAlone()); err != nil {
		return err
	}
	if p.Joined() {
		return p.checkMembership()
	}
	if state.Exists(p.Paths.Etcd()) {
		return finding.New(finding.StateOtherCluster, "%s holds the data of a cluster that this machine has no record of belonging to", p.Paths.Etcd()).
			WithFix("put %s back; or, to drop that data, run %s", p.Paths.Membership(), finding.Command("muster", "reset"))
	}
	if err := p.checkNewcomer(); err != nil || p.MayFound() {
		return err
	}
	if p.NoEtcd && p.CheckToken() != nil {
		return finding.New(finding.ConfigInvalid, "a server with disable-etcd cannot create a cluster").
			WithFix("give it a server token, or a shared secret and the address of a server that has etcd; it waits until that one is up")
	}
	return p.CheckToken()
}

// CheckSettings is Check, less what a start would need besides these settings.
func (p *Plan) CheckSettings() error {
	if p.Joined() {
		return p.Check()
	}
	return cmp.Or(p.checkAlone(), p.checkNewcomer())
}

// checkAlone compares the settings with one another.
func (p *Plan) checkAlone() error {
	if _, err := p.SharedSecrets(); err != nil {
		return err
	}
	off, on := p.Config.Switches()
	if i := slices.IndexFunc(on, func(name string) bool { return slices.Contains(off, name) }); i >= 0 {
		return finding.New(finding.ConfigInvalid, "%s is both enabled and disabled", on[i]).WithFix("remove one of the two")
	}
	if group := p.Config.WriteKubeconfigGroup; group != "" {
		if _, err := GroupID(group); err != nil {
			return err
		}
	}
	return cmp.Or(p.checkDuties(), kube.CheckArgumentFiles(p.Config))
}

func (p *Plan) checkNewcomer() error {
	// A node that has joined waits for its node-ip instead, since at boot that may not be up yet.
	if err := cmp.Or(p.CheckNodeIPs(), roster.CheckName(p.WantedName()), roster.CheckLabels(p.Role, p.Config.NodeLabels, p.Config.NodeTaints)); err != nil || !p.MayFound() {
		return err
	}
	_, _, err := p.Founder()
	return err
}

// CheckToken refuses a join that has no token, or nowhere to take it.
func (p *Plan) CheckToken() error {
	if !p.Token.Given() {
		return finding.New(finding.ConfigInvalid, "this machine has not joined a cluster, and no token was given").
			WithFix("on a server, run %s; then add --token TOKEN here", finding.Command("muster", "token", "create", "--role", string(p.Role)))
	}
	if len(p.Endpoints()) == 0 {
		return finding.New(finding.TokenMalformed, "this is not a generated token; as a shared secret, it needs a server's address too").
			WithFix("add --server ADDRESS; or, if this was meant to be a generated token, copy it again")
	}
	return nil
}

// CheckNodeIPs refuses an address or an interface that the machine does not have.
func (p *Plan) CheckNodeIPs() error {
	interfaces, err := host.Interfaces()
	if err != nil {
		return err
	}
	if name := p.Config.Interface; name != "" && !slices.ContainsFunc(interfaces, func(candidate host.Interface) bool { return candidate.Name == name }) {
		return finding.New(finding.ConfigInvalid, "flannel-iface %.32q is not an interface of this machine that is up", name).
			With("where", "%s", p.Config.Origin("flannel-iface")).WithFix("correct or remove flannel-iface")
	}
	for _, addr := range p.Config.NodeIPs {
		if !host.Holds(interfaces, addr) {
			return finding.New(finding.ConfigInvalid, "node-ip %s is not an address of this machine", addr).
				With("where", "%s", p.Config.Origin("node-ip")).With("it has", "%v", host.Networks(interfaces)).
				WithFix("correct or remove node-ip; a config file copied from another machine may still hold that machine's")
		}
	}
	return nil
}

// CheckDisk refuses a data directory that belongs to another cluster than the token does, or to two.
func (p *Plan) CheckDisk(membership *state.Membership) error {
	var wanted *pki.Stamp
	if p.Token.Generated != nil {
		wanted = &p.Token.Generated.Cluster
	}
	if membership != nil && wanted != nil && wanted.ClusterID != membership.Cluster.ID && !slices.Contains(membership.FormerClusters, wanted.ClusterID) {
		return state.OtherCluster(p.Paths.Data, membership.Stamp(), wanted.String()).
			WithFix("to stay in the cluster on disk, start without the token; to set that state aside and join the token's, run %s",
				finding.Command("muster", "rejoin", "--token", "TOKEN"))
	}
	return p.Paths.CheckAuthorities(membership, wanted)
}

func (p *Plan) checkMembership() error {
	membership := p.Identity.Membership
	if self := membership.Self; self.Role != p.Role {
		return finding.New(finding.SettingConflict, "%q joined as %s, and was started as %s", self.Name, self.Role.WithArticle(), p.Role.WithArticle()).
			WithFix("start it as %s; to change its role, %s", self.Role.WithArticle(), roster.HowToBecome(p.Role))
	}
	return cmp.Or(membership.Cluster.Settings.Conflict(p.GivenSettings()), CheckUpgrade(p.Paths, membership))
}

func (p *Plan) checkDuties() error {
	cfg := p.Config
	switch {
	case cfg.DisableAPIServer != cfg.DisableManager || cfg.DisableAPIServer != cfg.DisableScheduler:
		return finding.New(finding.ConfigInvalid, "disable-apiserver, disable-controller-manager and disable-scheduler go together").
			WithFix("give all three for a server that runs only etcd, or none; another scheduler can run beside the stock one, under a name of its own")
	case p.Joined() && cfg.Given("disable-etcd") && cfg.DisableEtcd != p.NoEtcd:
		return finding.New(finding.SettingConflict, "disable-etcd was %t when this server joined, and cannot change", p.NoEtcd).
			WithFix("put it back; or have the server leave, and join it afresh")
	case p.NoEtcd && p.NoAPI:
		return finding.New(finding.ConfigInvalid, "a server needs etcd, the control plane or both").WithFix("run this machine as an agent")
	}
	return nil
}

// CheckBackups is no part of Check: a server starts whatever is wrong with them, and reports it. It goes by what is given
// here, and not by what the cluster has stored.
func (p *Plan) CheckBackups() error {
	if info, err := os.Stat(p.Config.SnapshotDir); err == nil && !info.IsDir() {
		return finding.New(finding.ConfigInvalid, "etcd-snapshot-dir %s is not a folder", p.Config.SnapshotDir).With("where", "%s", p.Config.Origin("etcd-snapshot-dir"))
	}
	given := backup.SettingsIn(p.Config)
	if p.Role != roster.Server || !given.ConcernS3() || len(p.Config.BackupMistakes) > 0 {
		return finding.Join(p.Config.BackupMistakes)
	}
	settings, whole := backup.SettingsInForce(p.Config, backup.ClusterOnDisk(p.Config))
	return cmp.Or(settings.CheckSwitch(), settings.Check(whole && given.HasSecrets()))
}

// GroupID finds a group of this machine by its name or number.
func GroupID(name string) (int, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.Atoi(name)
	if err != nil {
		return 0, finding.New(finding.ConfigInvalid, "write-kubeconfig-group %q is not a group on this machine", name)
	}
	return gid, nil
}
