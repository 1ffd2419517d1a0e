package containers

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/state"
)

func TestConfigFollowsTheHost(t *testing.T) {
	for _, c := range []struct {
		runtime Runtime
		want    []string
	}{
		{Runtime{}, []string{"SystemdCgroup = false", "restrict_oom_score_adj = false", "snapshotter = 'overlayfs'"}},
		{
			Runtime{SystemdCgroups: true, RestrictOOMScore: true, Snapshotter: "native"},
			[]string{"SystemdCgroup = true", "restrict_oom_score_adj = true", "snapshotter = 'native'"},
		},
		{Runtime{Paths: state.NewPaths("/mnt/it's here")}, []string{`root = "/mnt/it's here/containerd"`, "socket_dir = '/run/muster/containerd/s'"}},
	} {
		config, err := toml.Marshal(c.runtime.settings(nil, nil))
		must(t, err)
		for _, want := range c.want {
			if !slices.Contains(strings.Split(string(config), "\n"), want) {
				t.Errorf("no line %s in\n%s", want, config)
			}
		}
	}
}

func TestProxySettingsStayOutOfArguments(t *testing.T) {
	const proxy = "HTTPS_PROXY=http://user:secret@proxy.test"
	process := Runtime{Programs: payload.Programs{Dir: "/programs"}, ProxyEnv: []string{proxy}}.Process()
	if !slices.Contains(process.Env, proxy) || !strings.HasPrefix(process.Env[0], "PATH=/programs:") {
		t.Errorf("the environment is %q", process.Env)
	}
	if strings.Contains(strings.Join(process.Args, " "), "secret") {
		t.Errorf("the arguments are %q", process.Args)
	}
}

func TestCommandsWithoutContainerdSaySo(t *testing.T) {
	r := Runtime{Paths: state.Paths{Run: t.TempDir()}}
	_, listErr := r.List(t.Context())
	_, importErr := r.Import(t.Context(), os.DevNull)
	for _, err := range []error{listErr, importErr, r.StopPods(t.Context())} {
		if !finding.Is(err, finding.NotRunning) {
			t.Errorf("got %v, want not-running", err)
		}
	}
	if _, err := r.Import(t.Context(), r.Paths.InRun("absent.tar")); !finding.Is(err, finding.ImageUnreadable) {
		t.Errorf("a missing file gives %v", err)
	}
}
