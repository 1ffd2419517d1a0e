package state_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
)

func homedPaths(t *testing.T) state.Paths {
	paths := newServer().installed(t)
	paths.Homes = filepath.Join(t.TempDir(), "etc", "homes.json")
	return paths
}

func TestStateThatIsNotThereIsNotANewMachine(t *testing.T) {
	paths := homedPaths(t)
	away := paths.Data + ".away"
	testkit.OK(t, paths.RecordState())
	testkit.OK(t, paths.CheckState())

	testkit.OK(t, os.Rename(paths.Data, away))
	testkit.Code(t, paths.CheckState(), finding.DataMissing)
	testkit.Equal(t, finding.From(paths.CheckState()).Commands(), []string{"muster reset"})
	testkit.Equal(t, paths.HasJoined(), true)
	// An empty mount point, into which someone has dropped a file.
	put(t, paths.InData("manifests", "app.yaml"), "")
	testkit.Code(t, paths.CheckState(), finding.DataMissing)

	elsewhere, moved := paths, paths
	elsewhere.Data, moved.Data = t.TempDir(), away
	testkit.Code(t, elsewhere.CheckState(), finding.DataMissing)
	testkit.OK(t, moved.CheckState())

	testkit.OK(t, paths.ForgetHomes())
	testkit.OK(t, paths.CheckState())
	testkit.Equal(t, state.Exists(paths.Homes), false)
}

func TestCopyUnderAMountPointIsNotTheState(t *testing.T) {
	paths := homedPaths(t)
	put(t, paths.Homes, testkit.JSON(map[string]any{"format": 1, "homes": []state.Home{{Path: paths.Data, Holds: state.HoldsState, Mount: state.RealPath(paths.Data)}}}))
	testkit.Code(t, paths.CheckState(), finding.DataMissing)
	testkit.Contains(t, finding.From(paths.CheckState()).Fix, "mount "+state.RealPath(paths.Data))
}

func TestFolderOutsideTheDataDirectoryIsMissedToo(t *testing.T) {
	paths, outside := homedPaths(t), filepath.Join(t.TempDir(), "backups")
	for _, dir := range []string{outside, paths.Backups()} {
		testkit.OK(t, paths.Occupy(dir, state.HoldsBackups))
		testkit.OK(t, os.RemoveAll(dir))
	}
	testkit.OK(t, paths.Occupy(paths.Backups(), state.HoldsBackups))
	testkit.Code(t, paths.Occupy(outside, state.HoldsBackups), finding.DataMissing)
	testkit.Equal(t, state.Exists(outside), false)
	put(t, filepath.Join(outside, state.FolderStamp), "")
	testkit.OK(t, paths.Occupy(outside, state.HoldsBackups))
}

func TestDamagedListOfHomesStopsNothing(t *testing.T) {
	paths := homedPaths(t)
	for _, text := range []string{"", "\x00\x00", `{"homes":[{"path":"relative","holds":"state"}]}`} {
		put(t, paths.Homes, text)
		testkit.OK(t, paths.CheckState())
		testkit.OK(t, paths.RecordState())
		testkit.Equal(t, len(paths.LoadHomes()), 1)
	}
}

func TestOnlyAStampedFolderOfAKnownFormatMayBeWiped(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  finding.Code
	}{
		"another program's":       {map[string]string{"bin/app": "", "logs/app.log": ""}, finding.ConfigInvalid},
		"with a file named alike": {map[string]string{"format": "csv", "etcd/member": ""}, finding.ConfigInvalid},
		"a newer Muster's":        {map[string]string{"format": "2\n", "etcd/member": ""}, finding.VersionSkew},
		"Muster's":                {map[string]string{"format": "1\n", "etcd/member": ""}, ""},
		"made ready":              {map[string]string{"images/app.tar": ""}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			paths := newPaths(t)
			for path, text := range c.files {
				put(t, paths.InData(path), text)
			}
			testkit.Code(t, paths.CheckWipe(), c.want)
			if c.want == finding.ConfigInvalid {
				testkit.Code(t, testkit.Err(paths.Create()), c.want)
				testkit.Equal(t, contents(paths.Data), c.files)
			}
		})
	}
}

func TestMembershipKeepsTheFieldsOfANewerBuild(t *testing.T) {
	server := newServer()
	paths := server.installed(t)
	stored := strings.Replace(testkit.JSON(server.Membership), `"remembered":{`, `"mesh":{"on":true},"remembered":{"relay":"s2"`, 1)
	put(t, paths.Membership(), stored)
	server.Membership.Confirmed = true
	testkit.OK(t, paths.SaveMembership(server.Membership))
	testkit.HasJSON(t, contents(paths.Data)["membership.json"], `{"confirmed":true,"mesh":{"on":true},"remembered":{"relay":"s2"}}`)

	testkit.OK(t, paths.SaveMembership(newServer().Membership))
	testkit.Omits(t, contents(paths.Data)["membership.json"], "mesh", "relay")
}
