package upgrade

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/version"
)

var (
	oldRelease = version.Release{Muster: "v1.0.0", Kubernetes: "v1.36.4", Etcd: "v3.6.1"}
	newRelease = version.Release{Muster: "v1.1.0", Kubernetes: "v1.37.0", Etcd: "v3.7.0"}
	files      = []roster.UpgradeFile{{Arch: "amd64", Kind: roster.Binary, Digest: "d1", Build: "b1"}}
)

// describedCluster reads words such as "s1 s2:away a1:ill". A name that starts with s is a server's.
func describedCluster(description string) (*roster.State, map[string]answer) {
	members, answers := roster.NewState(), map[string]answer{}
	members.Cluster = &roster.Cluster{Format: roster.Format}
	for word := range strings.FieldsSeq(description) {
		name, trait, _ := strings.Cut(word, ":")
		member := &roster.Member{Phase: roster.Active, Peer: roster.Peer{ID: name, Name: name, Role: roster.Agent}}
		member.Arch, member.Muster, member.Kubernetes = "amd64", oldRelease.Muster, oldRelease.Kubernetes
		if name[0] == 's' {
			member.Role, member.Voter = roster.Server, true
		}
		standing := &protocol.UpgradeStanding{Release: oldRelease, Holds: trait != "lacking", Current: trait == "current"}
		switch trait {
		case "away":
			standing = nil
		case "ill":
			standing.Trouble = finding.New(finding.ComponentFailing, "its kubelet crashes")
		case "opted-out":
			standing.Refusal = finding.New(finding.UpgradeSkipped, "it has opted out")
		case "full":
			standing.Unfit = finding.New(finding.DiskFull, "it has no room")
		case "ancient":
			standing = predates(member)
		case "arm":
			member.Arch = "arm64"
		case "kubeadm":
			member.Kubeadm, standing = true, nil
		}
		members.Members[name], answers[name] = member, standing
	}
	return members, answers
}

func TestWhatIsRefusedBeforehand(t *testing.T) {
	patch := version.Release{Muster: "v1.0.1", Kubernetes: "v1.36.5", Etcd: "v3.6.2"}
	for _, c := range []struct {
		cluster string
		to      version.Release
		want    string
	}{
		{"s1 s2 s3 a1", newRelease, ""},
		{"s1 a1:away", newRelease, "warning node-offline"},
		{"s1 a1:ill", newRelease, "warning component-failing"},
		{"s1 a1:opted-out a2:kubeadm", newRelease, "warning upgrade-skipped, warning upgrade-skipped"},
		{"s1 a1:ancient", newRelease, "warning version-skew"},
		{"s1 s2 s3:ancient", patch, "error version-skew"},
		{"s1 s2 s3:opted-out", patch, "warning upgrade-skipped"},
		{"s1 s2 s3:opted-out", newRelease, "error upgrade-skipped"},
		{"s1:ill a1", newRelease, "error component-failing"},
		{"s1 a1:arm", newRelease, "error host-unsupported"},
		{"s1 a1:full", newRelease, "error disk-full"},
		{"s1 s2 s3:away", newRelease, "error quorum-at-risk, warning node-offline"},
		{"s1 s2 s3 s4 s5:away", newRelease, "warning node-offline"},
		{"s1", version.Release{Kubernetes: "v1.38.0", Etcd: "v3.6.1"}, "error version-skew"},
		{"s1", version.Release{Kubernetes: "v1.36.4", Etcd: "v3.5.9"}, "error version-skew"},
		{"s1", version.Release{Kubernetes: "v1.36.4", Etcd: "v3.8.0"}, "error version-skew"},
	} {
		members, answers := describedCluster(c.cluster)
		planned := weigh(members, api.UpgradeRequest{Release: c.to, Files: files}, answers, func(id string) bool { return answers[id] != nil })
		var got []string
		for _, f := range planned.Findings {
			got = append(got, string(f.Severity)+" "+string(f.Code))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s to %v: got %q, want %q", c.cluster, c.to, got, c.want)
		}
	}
}

func TestWhoseTurnIsNext(t *testing.T) {
	for description, want := range map[string]string{
		"s1 s2 s3 a1":                     "s2:fetching",
		"s1 s2:current s3:current a1":     "s1:fetching s2:upgraded s3:upgraded",
		"s1:current a1 a2 a3":             "a1:fetching a2:fetching s1:upgraded",
		"s1:current a1:away a2:ill a3":    "a3:fetching s1:upgraded",
		"s1:current a1:opted-out a2":      "a1:left-out a2:fetching s1:upgraded",
		"s1 s2 s3:lacking":                "server-busy",
		"s1 s2 s3:ill":                    "component-failing",
		"s1 s2 s3:away":                   "quorum-at-risk",
		"s1:current s2:current s3:ill a1": "component-failing s2:upgraded",
	} {
		members, answers := describedCluster(description)
		testkit.OK(t, members.BeginUpgrade(roster.Upgrade{ID: "u1", Release: newRelease, Files: files, UpgradeOptions: roster.UpgradeOptions{Batch: 2}}))
		next := nextRound(members, "s1", func(member *roster.Member) answer { return answers[member.ID] }, func(id string) bool { return answers[id] != nil })
		var got []string
		for id, turn := range next.turns {
			got = append(got, id+":"+string(turn.Stage))
		}
		if next.waiting != nil {
			got = append(got, string(next.waiting.Code))
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", description, got, want)
		}
	}
}

func TestFileForAMachine(t *testing.T) {
	given := []roster.UpgradeFile{{Arch: "arm64", Kind: roster.Tarball}, {Arch: "amd64", Kind: roster.RPM}, {Arch: "amd64", Kind: roster.Deb}}
	for _, c := range []struct {
		arch        string
		owner, want roster.FileKind
	}{{"arm64", "", roster.Tarball}, {"amd64", "", roster.RPM}, {"amd64", roster.Deb, roster.Deb}, {"arm64", roster.Deb, ""}, {"arm", "", ""}} {
		file, unfit := pickFile(given, "n", c.arch, c.owner)
		testkit.Equal(t, file.Kind, c.want)
		testkit.Equal(t, unfit != nil, c.want == "")
	}
}
