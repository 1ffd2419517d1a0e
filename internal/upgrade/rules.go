package upgrade

import (
	"cmp"
	"slices"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/version"
)

// answer is a member's standing. It is nil if the member is out of reach.
type answer = *protocol.UpgradeStanding

// verdict is what a member's answer means for its turn: Due, Upgraded or LeftOut. With Due, a reason is why it must wait.
func verdict(member *roster.Member, standing answer) (roster.Stage, *finding.Finding) {
	switch {
	case standing == nil:
		return roster.Due, finding.New(finding.NodeOffline, "%s is out of reach", member.Name).WithFix("bring it back, and it is upgraded then; or remove it")
	case standing.Current:
		return roster.Upgraded, nil
	case standing.Refusal != nil:
		return roster.LeftOut, standing.Refusal.SeenBy(member.Name).AsWarning()
	case standing.Unfit != nil:
		return roster.Due, standing.Unfit.SeenBy(member.Name)
	case standing.Trouble != nil:
		return roster.Due, unhealthy(member, standing)
	}
	return roster.Due, nil
}

func unhealthy(member *roster.Member, standing answer) *finding.Finding {
	return standing.Trouble.SeenBy(member.Name).With("upgrade", "waits until %s is healthy", member.Name).AsError()
}

// predates is the answer of a build that does not know the request.
func predates(member *roster.Member) answer {
	return &protocol.UpgradeStanding{Refusal: finding.New(finding.VersionSkew, "%s runs Muster %s, which cannot be upgraded over its session", member.Name, member.Muster).
		WithFix("upgrade it once in another way: by the new binary's install on that machine, by its package, or by apply")}
}

// inOrder returns the members with the servers first.
func inOrder(members *roster.State) []*roster.Member {
	all := members.In(roster.Active)
	slices.SortStableFunc(all, func(a, b *roster.Member) int { return cmp.Compare(b.Role, a.Role) })
	return all
}

// weigh decides before anything has changed. An error among the findings refuses the upgrade.
func weigh(members *roster.State, request api.UpgradeRequest, answers map[string]answer, works func(id string) bool) api.Upgrade {
	planned := api.Upgrade{State: api.UpgradePlanned, Release: request.Release, Findings: []*finding.Finding{}}
	note := func(f *finding.Finding) {
		if f != nil && !slices.ContainsFunc(planned.Findings, f.Same) {
			planned.Findings = append(planned.Findings, f)
		}
	}
	var restarts []*finding.Finding
	for _, member := range inOrder(members) {
		standing, isServer := answers[member.ID], member.Role == roster.Server
		stage, reason := verdict(member, standing)
		if member.Kubeadm {
			turn := (&roster.Upgrade{ID: "planned"}).TurnOf(member)
			stage, reason = turn.Stage, turn.Reason
		}
		planned.Nodes = append(planned.Nodes, describe(member, standing != nil, stage))
		note(version.Upgrade(member.Name, isServer, member.Kubernetes, request.Kubernetes))
		if isServer && standing != nil && !member.NoEtcd {
			note(version.EtcdStep(member.Name, standing.Etcd, request.Etcd))
		}
		_, unfit := pickFile(request.Files, member.Name, member.Arch, "")
		switch {
		case stage == roster.LeftOut && isServer && (reason.Code == finding.VersionSkew || version.IsNewerMinor(request.Kubernetes, member.Kubernetes)):
			// An old build that led etcd would give nobody a turn, and no agent may be newer than its servers.
			note(reason.With("upgrade", "cannot go on without this server").AsError())
		case stage == roster.Due && unfit != nil:
			note(unfit)
		case stage == roster.Due && standing != nil && standing.Unfit != nil:
			note(reason)
		case isServer && standing != nil && standing.Trouble != nil:
			note(unhealthy(member, standing))
		case reason != nil:
			note(reason.AsWarning())
		case isServer && stage == roster.Due:
			restarts = append(restarts, roster.CheckRestart(member.Peer, members.Peers(), works))
		}
	}
	note(cmp.Or(restarts...))
	finding.Sort(planned.Findings)
	return planned
}

func describe(member *roster.Member, online bool, stage roster.Stage) api.UpgradeNode {
	return api.UpgradeNode{Name: member.Name, Role: member.Role, Arch: member.Arch, Muster: member.Muster, Online: online, Stage: stage}
}

// round is what the leader does next.
type round struct {
	// turns begins some, and ends those that have nothing to do.
	turns map[string]roster.Turn
	// waiting is why no turn begins. It is only a warning once all that is left is members who may be away for long.
	waiting *finding.Finding
	done    bool
}

// nextRound is for an upgrade that is running, and in no member's turn. It asks as few members as it can.
func nextRound(members *roster.State, leader string, ask func(*roster.Member) answer, works func(id string) bool) round {
	up, next := members.Cluster.Upgrade, round{turns: map[string]roster.Turn{}}
	due := slices.DeleteFunc(inOrder(members), func(member *roster.Member) bool { return up.TurnOf(member).Stage != roster.Due })
	// The leader is the last of the servers, which saves elections.
	if i := slices.IndexFunc(due, func(member *roster.Member) bool { return member.ID == leader }); i >= 0 {
		for ; i+1 < len(due) && due[i+1].Role == roster.Server; i++ {
			due[i], due[i+1] = due[i+1], due[i]
		}
	}
	next.done = len(due) == 0
	var away *finding.Finding
	begun := 0
	for _, member := range due {
		standing, isServer := ask(member), member.Role == roster.Server
		stage, reason := verdict(member, standing)
		if stage == roster.Due && reason == nil && begun == 0 {
			if next.waiting = checkServers(members, member, ask, works); next.waiting != nil {
				return next
			}
		}
		switch {
		case stage != roster.Due:
			next.turns[member.ID] = roster.Turn{Upgrade: up.ID, Stage: stage, Reason: reason}
		case reason != nil && isServer && standing != nil:
			next.waiting = reason
			return next
		case reason != nil:
			away = cmp.Or(away, reason.AsWarning())
		default:
			next.turns[member.ID] = roster.Turn{Upgrade: up.ID, Stage: roster.Fetching}
			if begun++; isServer || begun >= up.Batch {
				return next
			}
		}
	}
	if len(next.turns) == 0 {
		next.waiting = away
	}
	return next
}

// checkServers wants those in reach healthy, and to have the files, so that any of them can carry on.
func checkServers(members *roster.State, next *roster.Member, ask func(*roster.Member) answer, works func(id string) bool) *finding.Finding {
	for _, server := range members.Servers() {
		switch standing := ask(server); {
		case standing == nil:
		case standing.Trouble != nil:
			return unhealthy(server, standing)
		case !standing.Holds && standing.Stalled != nil:
			return standing.Stalled.SeenBy(server.Name).AsError()
		case !standing.Holds:
			return finding.New(finding.ServerBusy, "%s is fetching the files", server.Name).WithFix("wait").AsError()
		}
	}
	if risk := roster.CheckRestart(next.Peer, members.Peers(), works); risk != nil {
		return risk.AsError()
	}
	return nil
}

// Describe returns the latest upgrade as it stands.
func Describe(members *roster.State, online []string) api.Upgrade {
	up := members.Cluster.Upgrade
	described := api.Upgrade{State: api.NoUpgrade, Nodes: []api.UpgradeNode{}, Findings: []*finding.Finding{}}
	if up == nil {
		return described
	}
	described.ID, described.State, described.Release, described.Started, described.By, described.Backup = up.ID, up.Phase, up.Release, up.Started, up.By, up.Backup
	if reason := cmp.Or(up.Failure, up.Waiting); reason != nil && up.Phase != roster.UpgradeAborted {
		described.Findings = append(described.Findings, reason)
	}
	for _, member := range inOrder(members) {
		turn := up.TurnOf(member)
		if up.Phase == roster.UpgradeDone && turn.Stage == roster.Due {
			// It has joined since.
			continue
		}
		described.Nodes = append(described.Nodes, describe(member, slices.Contains(online, member.ID), turn.Stage))
		if turn.Stage == roster.LeftOut && turn.Reason != nil {
			described.Findings = append(described.Findings, turn.Reason)
		}
	}
	return described
}
