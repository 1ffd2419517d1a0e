package worker

import (
	"os"
	"testing"
	"testing/synctest"

	"muster/internal/addon/volumes"
	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/testkit"
)

func TestMissingVolumeIsNamedAtOnceAndOnlyWherePodsRun(t *testing.T) {
	for noPods, want := range map[bool][]finding.Code{false: {finding.VolumeMissing}, true: nil} {
		synctest.Test(t, func(t *testing.T) {
			m := plantest.First(t, "a")
			env, _ := looptest.Env(t)
			m.Node.Self.NoPods = noPods
			disk := volumes.NewDisk(m.Node.Paths, func() string { return "" }, env.Log)
			testkit.Go(t, (&Volumes{Env: env, Node: m.Node, Disk: disk, Copier: &volumes.Copier{Disk: disk}}).Run)
			looptest.Pass(0)
			testkit.Equal(t, looptest.Codes(env), nil)

			dir := volumes.Directory{Root: m.Node.Paths.InData("storage"), Name: "pvc-0a1b2c3d-0000-4000-8000-123456789abc_shop_data"}
			disk.Expected.Set([]volumes.Directory{dir})
			looptest.Pass(0)
			testkit.Equal(t, looptest.Codes(env), want)

			testkit.OK(t, os.MkdirAll(dir.Path(), 0o700))
			looptest.Pass(loop.CheckInterval)
			testkit.Equal(t, looptest.Codes(env), nil)
		})
	}
}
