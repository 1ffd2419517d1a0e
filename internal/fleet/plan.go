package fleet

import (
	"slices"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/version"
)

// Action is what is to happen to one machine.
type Action string

// The actions. Unlisted is a member that the file lacks, and that stays for want of --prune.
const (
	Keep        Action = "keep"
	Create      Action = "create"
	Join        Action = "join"
	Start       Action = "start"
	Reconfigure Action = "reconfigure"
	Upgrade     Action = "upgrade"
	Remove      Action = "remove"
	Unlisted    Action = "unlisted"
)

// Change is one line of a plan.
type Change struct {
	Name    string      `json:"name"`
	Address string      `json:"address"`
	Role    roster.Role `json:"role"`
	Action  Action      `json:"action"`
}

// plan is the whole of what is to happen.
type plan struct {
	actions map[*machine]Action
	// waves follow one another. The machines of one are worked on at once.
	waves    [][]*machine
	unlisted []api.Member
}

func (m *machine) action() Action {
	switch {
	case !m.joined():
		return Join
	case m.program != m.installed || m.Self.Muster != m.Offered.Muster:
		return Upgrade
	case m.SettingsDiffer || m.Unfinished:
		return Reconfigure
	case !m.Healthy:
		return Start
	}
	return Keep
}

// makePlan decides from the surveys alone.
func makePlan(machines []*machine, batch int) (plan, error) {
	p := plan{actions: map[*machine]Action{}}
	members := only(machines, (*machine).joined)
	if i := slices.IndexFunc(members, func(m *machine) bool { return len(m.Members) > 0 }); i >= 0 {
		p.unlisted = slices.DeleteFunc(slices.Clone(members[i].Members), func(member api.Member) bool {
			// kubeadm's nodes cannot be listed, and a reinstalled machine takes its name back.
			return member.Kubeadm || slices.ContainsFunc(machines, func(m *machine) bool { return m.Self.Name == member.Name })
		})
	}
	if problems := slices.Concat(checkIdentities(machines), checkSkew(members, p.unlisted)); len(problems) > 0 {
		return p, finding.Join(problems)
	}
	for _, m := range machines {
		p.actions[m] = m.action()
	}
	isServer := func(m *machine) bool { return m.Role == roster.Server }
	if len(members) == 0 {
		founder := only(machines, func(m *machine) bool { return m.has(roster.EtcdDuty) })[0]
		p.actions[founder], p.waves = Create, [][]*machine{{founder}}
	} else if !slices.ContainsFunc(members, isServer) {
		return p, finding.New(finding.StateOtherCluster, "%s is a member of cluster %s, and no host in the file is a server of that", members[0].label(), members[0].Self.ClusterID).
			WithFix("list one of its servers, or restore a backup on one; to start afresh, uninstall Muster there first")
	}
	// Those that are down lose nothing by a restart, and may need one another for a quorum.
	p.waves = append(p.waves, only(members, func(m *machine) bool { return !m.Healthy && isServer(m) }), only(members, func(m *machine) bool { return !m.Healthy && !isServer(m) }))
	rolling := only(members, func(m *machine) bool { return m.Healthy && p.actions[m] != Keep })

	p.waves = slices.AppendSeq(p.waves, slices.Chunk(only(rolling, isServer), 1))
	// A newcomer has the new binary, which may not be newer than the servers'.
	joining := only(machines, func(m *machine) bool { return p.actions[m] == Join })
	if len(members) == 0 && !p.waves[0][0].has(roster.ControlPlaneDuty) {
		p.waves, joining = append(p.waves, only(joining, isServer)), only(joining, func(m *machine) bool { return !isServer(m) })
	}
	p.waves = slices.AppendSeq(append(p.waves, joining), slices.Chunk(only(rolling, func(m *machine) bool { return !isServer(m) }), batch))
	p.waves = slices.DeleteFunc(p.waves, func(wave []*machine) bool { return len(wave) == 0 })
	return p, nil
}

func checkIdentities(machines []*machine) (problems []*finding.Finding) {
	for i, m := range machines {
		for _, earlier := range machines[:i] {
			var problem *finding.Finding
			switch {
			case m.Self.Name == earlier.Self.Name:
				problem = finding.New(finding.NameInUse, "%s and %s both have the name %q", earlier.Address, m.Address, m.Self.Name).
					WithFix("give each a name of its own in the file; if they are one machine, list it once")
			case m.joined() && earlier.joined() && m.Self.ClusterID != earlier.Self.ClusterID:
				problem = finding.New(finding.StateOtherCluster, "%s is in cluster %s, and %s in %s", earlier.Address, earlier.Self.ClusterID, m.Address, m.Self.ClusterID).
					WithFix("correct the address; or uninstall Muster on the one that is to change clusters")
			case m.Offered.Kubernetes != earlier.Offered.Kubernetes:
				problem = finding.New(finding.VersionSkew, "the binaries for %s and %s are of different releases", earlier.Address, m.Address).WithFix("name binaries of one release")
			default:
				continue
			}
			problems = append(problems, problem.With("where", "%s", m.Origin))
			break
		}
	}
	return problems
}

// checkSkew wants every node to fit the servers at each moment of the upgrade, which begins with those.
func checkSkew(members []*machine, unlisted []api.Member) (problems []*finding.Finding) {
	if len(members) == 0 {
		return nil
	}
	next := members[0].Offered.Kubernetes
	for _, m := range members {
		unlisted = append(slices.Clip(unlisted), api.Member{Name: m.Self.Name, Role: m.Role, Kubernetes: m.Self.Kubernetes})
	}
	for _, member := range unlisted {
		if skewed := version.Upgrade(member.Name, member.Role == roster.Server, member.Kubernetes, next); skewed != nil {
			problems = append(problems, skewed)
		}
	}
	return problems
}
