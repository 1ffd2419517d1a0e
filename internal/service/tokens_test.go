package service

import (
	"os"
	"path/filepath"
	"testing"

	"muster/internal/config"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestNoFileOfMustersKeepsAToken(t *testing.T) {
	dir := t.TempDir()
	join, install, apply, own := filepath.Join(dir, "99-join.yaml"), filepath.Join(dir, "80-install.yaml"), filepath.Join(dir, "85-apply.yaml"), filepath.Join(dir, "10-own.yaml")
	lasting := config.Values{"server": {"192.0.2.1"}, "node-label": {"zone=a", "rack=b"}}
	withTokens := lasting.With(config.Values{"token": {"it's: #1"}, "agent-token": {"workers"}}).DropIn(dropInComment)
	const byFile = "token-file: /etc/muster/secret # edited by hand\n"
	for path, content := range map[string]string{
		join: withTokens, join + previousSuffix: withTokens, install: withTokens, install + previousSuffix: withTokens,
		apply: byFile, apply + previousSuffix: "", own: withTokens,
	} {
		testkit.OK(t, state.WriteFile(path, []byte(content)))
	}

	testkit.OK(t, forgetTokens(join, install, apply))
	left := map[string]string{}
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(dir, "*"))) {
		left[path] = string(testkit.Must(os.ReadFile(path)))
	}
	// The text is the one that the next installation would write, so that it finds nothing to do.
	struck := lasting.DropIn(dropInComment)
	testkit.Equal(t, left, map[string]string{install: struck, install + previousSuffix: struck, apply: byFile, apply + previousSuffix: "", own: withTokens})
}
