package containers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/state"
	"muster/internal/testkit"
)

func TestRuntimesAreFoundInTheFirstFolderThatHasThem(t *testing.T) {
	toolkit, bin := t.TempDir(), t.TempDir()
	for _, path := range []string{toolkit + "/nvidia-container-runtime", bin + "/nvidia-container-runtime", bin + "/containerd-shim-spin-v2", bin + "/containerd-shim-runsc-v1"} {
		testkit.OK(t, state.WriteFileMode(path, nil, 0o755))
	}
	testkit.OK(t, state.WriteFile(bin+"/crun", nil))
	found := findHandlers([]string{toolkit, bin})
	testkit.HasJSON(t, testkit.JSON(Runtime{}.handlerTables(found)), `{
		"runc": {"runtime_type": "io.containerd.runc.v2"}, "nvidia": {"options": {"BinaryName": "`+toolkit+`/nvidia-container-runtime"}},
		"spin": {"runtime_type": "io.containerd.spin.v2"}, "runsc": {"runtime_type": "io.containerd.runsc.v1", "runtime_path": "`+bin+`/containerd-shim-runsc-v1"}}`)
	testkit.Equal(t, []any{len(found), found[1].Class}, []any{3, "gvisor"})
}

func TestDropInsAreReadAsPeopleSaveThem(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.TOML": "\ufeffversion = 3\r\n", "b.toml": "\n[plugins", "c.toml": `imports = ["/x"]`, "d.toml": strings.Repeat("#", mostDropInBytes+1), "e.toml.bak": "", ".f.toml": "",
	} {
		testkit.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	files := readDropIns(dir)
	testkit.Equal(t, []any{len(files), files[0].text, files[0].mistake}, []any{4, "version = 3\r\n", ""})
	for i, want := range []string{"line 2", "imports other files", "at most 256 KiB"} {
		testkit.Contains(t, files[i+1].mistake, want)
	}
}

func TestBundlesMoveOnlyOnceNoPodRunsFromTheirOldFolder(t *testing.T) {
	r := Runtime{Paths: state.Paths{Run: t.TempDir()}}
	folder := r.Paths.InRun("containerd", "io.containerd.runtime.v2.task")
	leadsTo := func() string {
		testkit.OK(t, r.linkBundles())
		return testkit.Must(filepath.EvalSymlinks(folder))
	}
	testkit.OK(t, os.MkdirAll(folder+"/k8s.io/a-sandbox", 0o700))
	testkit.Equal(t, leadsTo(), folder)
	testkit.OK(t, os.Remove(folder+"/k8s.io/a-sandbox"))
	testkit.Equal(t, []string{leadsTo(), leadsTo()}, []string{r.Paths.PodRoots(), r.Paths.PodRoots()})
}
