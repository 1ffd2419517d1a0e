package harness

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
)

// fixStories lists, by scenario, the fixes that it must type. Each is given by words that stand in
// one finding's summary or fix alone. These are the fixes that replace their code's general one.
var fixStories = map[string][]string{
	"TestApplicationOutlivesItsNode":            {"go back to the last backup with", "then run this command with no --move-to"},
	"TestApplyKeepsTheQuorumWhileAServerIsGone": {"bring the missing servers back, or remove each"},
	"TestAuthoritiesAreWarnedOfBeforeTheyEnd":   {"the cluster's authorities end at"},
	"TestBadBackupsChangeNothing":               {"choose a backup of this cluster"},
	"TestCharts":                                {"to leave the release as it is", "to forget which objects that file had"},

	"TestContestedRestoreReplacesAClusterThatIsThenLost/as_the_agent_says": {"on the side whose data is to count"},
	"TestContestedRestoreReplacesAClusterThatIsThenLost/as_the_copy_says":  {"if this is to replace it"},

	"TestDamagedServerComesBackAsAServer": {
		"to return to the newest backup", "with a backup that was kept elsewhere", "put a copy of it at", "the cluster has no majority without it",
		"under a new key", "on a server again", "have the others admit it afresh",
	},
	"TestDataDiskThatIsNotMountedYet":             {"if this copy is the one to use", "if it was moved", "correct data-dir, or move the folder there", "goes on by itself; if they are gone"},
	"TestDiagnosis":                               {"start it as you did before"},
	"TestExposedKeys":                             {"may still hold the cluster's keys"},
	"TestIdentity":                                {"or --with-node-id", "then add --token TOKEN here", "because the config file is", "because the registries' file is"},
	"TestInstall":                                 {"keep that across reboots"},
	"TestInstallChangesARole":                     {"to finish the change of role"},
	"TestKeys":                                    {"hand out a new one"},
	"TestLabelsAndTaintsFollowTheConfig":          {"to consent to them"},
	"TestManifestsAndCharts":                      {"back, or annotate"},
	"TestPracticeNeverRollsProductionBack":        {"to make the older servers follow it"},
	"TestRefusedTokens":                           {"and use the token that it prints"},
	"TestRemoval":                                 {"start Muster on it, and ask it", "switch that machine off first"},
	"TestRenumberWithOneServer":                   {"if the servers have moved"},
	"TestRestoreABackupOlderThanJoinsAndRemovals": {"if it still belongs"},
	"TestRestoreOneServerOfThree":                 {"start its fellow servers first", "and the cluster resumes by itself"},

	"TestStockKubeadmJoinsAfterTheFirstServerIsGone": {"belongs to a machine that joined by kubeadm"},

	"TestSitesOfOneFamilyEachAndOneBehindAProxy": {"which only the mesh can make up for"},
	"TestTheReleaseBeforeIsToldThatItHasNoMesh":  {"upgrade this machine; or", "which cannot change its backend"},

	"TestThreeNodes":              {"without systemd, run", "what made that rule"},
	"TestThreeServersAreReplaced": {"has founded a cluster of its own", "start it, or open the path to it; if", "to have it back as a server"},
	"TestTwoClusters":             {"if that cluster replaces the old one", "to drop that data", "to stay in the cluster on disk"},
	"TestVolumesAndMetrics":       {"copy it back under the name"},

	"TestKubeadmIsTakenOverInPlaceAndGivenBack": {"to see how its applications would move"},
	"TestKubeadmMovesToNewMachinesAndBack":      {"finish that with"},
	"TestUpgradeGoesBackAndSurvivesKills":       {"to leave it at that"},
	"TestUpgradeReachesEveryNodeOverItsSession": {"replace the binary there in your own way"},
}

// wantStoriesTold fails a scenario that has run whole, and has not typed the fixes that are listed for it.
func (c *Cluster) wantStoriesTold(t *testing.T) {
	if t.Failed() || strings.Contains(flag.Lookup("test.run").Value.String()+flag.Lookup("test.skip").Value.String(), "/") {
		return
	}
	typed := slices.Concat(slices.Collect(maps.Values(c.fixed))...)
	for _, words := range fixStories[t.Name()] {
		if !slices.ContainsFunc(typed, func(f *finding.Finding) bool { return Mentions(f, words) }) {
			t.Errorf("no story typed the fix with the words %q", words)
		}
	}
}
