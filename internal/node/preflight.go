package node

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// prepare checks all that can be checked before the first side effect, and then takes the lock.
func prepare(ctx context.Context, options *Options) (*plan, state.Lock, error) {
	cfg, err := options.Config()
	if err != nil {
		return nil, nil, err
	}
	paths := state.NewPaths(cfg.DataDir)
	if err := host.RequireRoot("run a node"); err != nil {
		// A mistake in the command itself is worth more than being told to repeat it under sudo.
		_, tokenErr := parseToken(cfg)
		return nil, nil, cmp.Or(tokenErr, err)
	}
	lock, err := paths.Lock()
	if err != nil {
		return nil, nil, err
	}
	adopted := paths.Staged()
	if err = cmp.Or(paths.CheckState(), paths.CheckOwnership()); err == nil && adopted {
		err = adopt(paths)
	}
	lock.Release()
	if err == nil && adopted {
		// The new identity has a memory of its own.
		cfg, err = options.Config()
	}
	if err != nil {
		return nil, nil, err
	}

	identity, err := paths.LoadIdentity()
	if err != nil {
		return nil, nil, err
	}
	if adopted && identity.Membership != nil {
		options.Role = identity.Membership.Self.Role
	}
	p, err := newPlan(ctx, cfg, options.Role, identity)
	if err != nil {
		return nil, nil, err
	}
	if err := p.check(); err != nil {
		return nil, nil, err
	}
	if err := p.awaitHost(ctx); err != nil {
		return nil, nil, err
	}
	lock, err = paths.Create()
	return p, lock, err
}

// Preflight returns what would keep a node from starting with these settings. It changes nothing.
func Preflight(ctx context.Context, cfg *config.Config, role roster.Role) error {
	paths := state.NewPaths(cfg.DataDir)
	if err := cmp.Or(host.RequireRoot("run a node"), paths.CheckFormat(), paths.CheckState(), paths.CheckOwnership()); err != nil {
		return err
	}
	status, notRunning := GetStatus.Call(ctx, paths, wire.None{})
	if notRunning == nil {
		if err := sameDataDir(status, paths); err != nil {
			return err
		}
	}
	identity, err := paths.LoadIdentity()
	if err != nil {
		return err
	}
	p, err := newPlan(ctx, cfg, role, identity)
	if err != nil {
		return err
	}
	return cmp.Or(p.check(), CheckBuild(ctx, cfg, status), finding.Join(finding.Errors(p.checkHost(notRunning != nil))))
}

// check compares the settings with one another, with the disk and with the machine's addresses.
func (p *plan) check() error {
	if err := p.checkDisk(p.identity.Membership); err != nil {
		return err
	}
	if _, err := p.sharedSecrets(); err != nil {
		return err
	}
	off, on := p.config.Switches()
	if i := slices.IndexFunc(on, func(name string) bool { return slices.Contains(off, name) }); i >= 0 {
		return finding.New(finding.ConfigInvalid, "%s is both enabled and disabled", on[i]).WithFix("remove one of the two")
	}
	if err := cmp.Or(p.checkDuties(), p.checkBackups()); err != nil {
		return err
	}
	if group := p.config.WriteKubeconfigGroup; group != "" {
		if _, err := groupID(group); err != nil {
			return err
		}
	}
	if p.joined() {
		return p.checkMembership()
	}
	if state.Exists(p.paths.Etcd()) {
		return finding.New(finding.StateOtherCluster, "%s holds the data of a cluster that this machine has no record of belonging to", p.paths.Etcd()).
			WithFix("put %s back; or, to drop that data, run %s", p.paths.Membership(), finding.Command("muster", "reset"))
	}
	// A node that has joined waits for its node-ip instead, since at boot that may not be up yet.
	if err := cmp.Or(p.checkNodeIPs(), roster.CheckName(p.wantedName()), roster.CheckLabels(p.role, p.config.NodeLabels, p.config.NodeTaints)); err != nil {
		return err
	}
	if p.mayFound() {
		_, _, err := p.founder()
		return err
	}
	return p.checkToken()
}

func (p *plan) checkToken() error {
	if !p.token.Given() {
		return finding.New(finding.ConfigInvalid, "this machine has not joined a cluster, and no token was given").
			WithFix("on a server, run %s; then add --token TOKEN here", finding.Command("muster", "token", "create", "--role", string(p.role)))
	}
	if len(p.endpoints()) == 0 {
		return finding.New(finding.TokenMalformed, "this is not a generated token; as a shared secret, it needs a server's address too").
			WithFix("add --server ADDRESS; or, if this was meant to be a generated token, copy it again")
	}
	return nil
}

func (p *plan) checkNodeIPs() error {
	interfaces, err := host.Interfaces()
	if err != nil {
		return err
	}
	if name := p.config.Interface; name != "" && !slices.ContainsFunc(interfaces, func(candidate host.Interface) bool { return candidate.Name == name }) {
		return finding.New(finding.ConfigInvalid, "flannel-iface %.32q is not an interface of this machine that is up", name).
			With("where", "%s", p.config.Origin("flannel-iface")).WithFix("correct or remove flannel-iface")
	}
	for _, addr := range p.config.NodeIPs {
		if !host.Holds(interfaces, addr) {
			return finding.New(finding.ConfigInvalid, "node-ip %s is not an address of this machine", addr).
				With("where", "%s", p.config.Origin("node-ip")).With("it has", "%v", host.Networks(interfaces)).
				WithFix("correct or remove node-ip; a config file copied from another machine may still hold that machine's")
		}
	}
	return nil
}

// checkDisk refuses a data directory that belongs to another cluster than the token does, or to two.
func (p *plan) checkDisk(membership *state.Membership) error {
	var wanted *pki.Stamp
	if p.token.Generated != nil {
		wanted = &p.token.Generated.Cluster
	}
	if membership != nil && wanted != nil && wanted.ClusterID != membership.Cluster.ID && !slices.Contains(membership.FormerClusters, wanted.ClusterID) {
		return state.OtherCluster(p.paths.Data, membership.Stamp(), wanted.String()).
			WithFix("to stay in the cluster on disk, start without the token; to set that state aside and join the token's, run %s",
				finding.Command("muster", "rejoin", "--token", "TOKEN"))
	}
	return p.paths.CheckAuthorities(membership, wanted)
}

func (p *plan) checkMembership() error {
	membership := p.identity.Membership
	if self := membership.Self; self.Role != p.role {
		return finding.New(finding.SettingConflict, "%q joined as %s, and was started as %s", self.Name, self.Role.WithArticle(), p.role.WithArticle()).
			WithFix("start it as %s; to change its role, enrol it afresh with a token for the other", self.Role.WithArticle())
	}
	return cmp.Or(membership.Cluster.Settings.Conflict(p.givenSettings()), checkUpgrade(p.paths, membership))
}

// orphanGrace is how long the children of a killed run may take to die and let go of their ports.
const orphanGrace = 5 * time.Second

// awaitHost returns the errors of checkHost.
func (p *plan) awaitHost(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, orphanGrace)
	defer cancel()
	// Only a run that was killed leaves its socket behind.
	killed := state.Exists(p.paths.ControlSocket())
	for {
		err := finding.Join(finding.Errors(p.checkHost(true)))
		if !killed || !finding.Is(err, finding.PortInUse) || !latest.Sleep(ctx, pollInterval) {
			return err
		}
	}
}

// checkHost asks whether the machine can run this node. A node that is running holds its own ports.
func (p *plan) checkHost(withPorts bool) []*finding.Finding {
	needs := host.Needs{DataDir: p.paths.Data, Pods: !p.noPods}
	if !withPorts {
		return host.Check(needs)
	}
	needs.TCPPorts = []netip.AddrPort{netip.AddrPortFrom(link.Localhost, link.BalancerPort)}
	if p.role == roster.Server {
		needs.TCPPorts = append(needs.TCPPorts, p.doorAddress())
	}
	if !p.noPods {
		needs.TCPPorts = append(needs.TCPPorts, netip.AddrPortFrom(netip.IPv4Unspecified(), kube.KubeletPort), netip.AddrPortFrom(link.Localhost, kube.KubeletHealthPort))
		needs.UDPPorts = p.overlayPorts()
	}
	return host.Check(needs)
}

// doorAddress is where a server listens. Go takes the unspecified IPv4 address to mean both families.
func (p *plan) doorAddress() netip.AddrPort {
	return netip.AddrPortFrom(cmp.Or(p.local.BindAddress, netip.IPv4Unspecified()), p.port)
}
