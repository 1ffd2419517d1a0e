package fleet

import (
	"strings"
	"testing"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/testkit"
)

// fleetOf reads words such as s1:old:down. A name that starts with a is an agent's, and one with e an etcd's.
func fleetOf(description string) (machines []*machine) {
	for word := range strings.FieldsSeq(description) {
		name, traits, _ := strings.Cut(word, ":")
		is := func(trait string) bool { return strings.Contains(traits, trait) }
		m := &machine{Host: Host{Address: word}}
		m.Settings = new(reader).roles(&m.Host, nil, []string{map[byte]string{'s': "server", 'a': "agent", 'e': "etcd"}[name[0]]})
		m.Self.Name, m.Self.Kubernetes, m.Offered.Kubernetes, m.SettingsDiffer, m.Unfinished = name, "v1.37.2", "v1.37.2", is("edited"), is("unfinished")
		if m.Healthy = !is("new") && !is("down"); !is("new") {
			m.Self.ClusterID = map[bool]string{false: "ours", true: "theirs"}[is("foreign")]
		}
		if is("old") {
			m.program = stagedBinary
		}
		if _, minor, given := strings.Cut(traits, "v1."); given {
			m.Self.Kubernetes = "v1." + minor + ".0"
		}
		machines = append(machines, m)
	}
	return machines
}

func TestPlans(t *testing.T) {
	for description, want := range map[string]string{
		"a1:new s1:new s2:new": "create s1 | join a1, join s2",
		"a1:new e1:new s1:new": "create e1 | join s1 | join a1",
		"s1 a1":                "",
		"s1:new s2 a1":         "join s1",
		"a1:old a2:old a3:old s1:old s2:old a4:new": "upgrade s1 | upgrade s2 | join a4 | upgrade a1, upgrade a2 | upgrade a3",
		"s1:edited s2:down s3:down:old a1:down":     "start s2, upgrade s3 | start a1 | reconfigure s1",
		"s1 s2:unfinished a1:old:v1.34":             "reconfigure s2 | upgrade a1",
		"s1:new s1:new:twin":                        string(finding.NameInUse),
		"s1 s2:foreign":                             string(finding.StateOtherCluster),
		"s1:new a1":                                 string(finding.StateOtherCluster),
		"s1:old:v1.35":                              string(finding.VersionSkew),
		"s1:old:v1.38":                              string(finding.VersionSkew),
		"s1:old:v1.36 a1:old:v1.33":                 string(finding.VersionSkew),
	} {
		p, err := makePlan(fleetOf(description), 2)
		var waves []string
		for _, wave := range p.waves {
			var steps []string
			for _, m := range wave {
				steps = append(steps, string(p.actions[m])+" "+m.Self.Name)
			}
			waves = append(waves, strings.Join(steps, ", "))
		}
		if err != nil {
			waves = []string{string(finding.From(err).Code)}
		}
		if got := strings.Join(waves, " | "); got != want {
			t.Errorf("%s: got %q, want %q", description, got, want)
		}
	}
}

func TestOnlyMembersThatTheFileCouldListArePruned(t *testing.T) {
	machines := fleetOf("s1 a1:new")
	machines[0].Members = []api.Member{{Name: "s1"}, {Name: "a1"}, {Name: "stock", Kubeadm: true}, {Name: "gone", Role: roster.Agent, Kubernetes: "v1.37.2"}}
	testkit.Equal(t, testkit.Must(makePlan(machines, 1)).unlisted, machines[0].Members[3:])
}
