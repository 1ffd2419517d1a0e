//go:build e2e && long

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
)

func wantInstalledServerRunsAPod(t *testing.T, c *harness.Cluster, h *harness.Host, install harness.Result, binary string) {
	t.Helper()
	wantOutput(t, install, true, "has joined")
	h.Installed(cluster.Server)
	c.Must(cluster.AddImage(h.Lab, harness.Workload(t)))
	h.Shell(`[ "$(readlink "/proc/$(pgrep -f "^$1 server")/exe")" = "$1" ]`, binary)
	c.WantPodRuns(h)
}

func TestInstalledFromTheDeb(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	c.Must(s1.Lab.CopyIn(harness.Built(t, "dist/muster-linux-"+runtime.GOARCH+".deb", "long-test-inputs"), "/root/muster.deb"))
	// A lab host has no record of the packages that it sees.
	s1.Shell("mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates; touch /var/lib/dpkg/status; dpkg --install --ignore-depends=nftables,ca-certificates /root/muster.deb; rm /root/muster.deb")
	s1.Shell("zcat /usr/share/man/man1/muster.1.gz | grep -q 'muster backup restore'; test -s /usr/share/bash-completion/completions/muster")
	wantInstalledServerRunsAPod(t, c, s1, s1.Run("/usr/bin/muster", "install", "server"), "/usr/bin/muster")
}

func TestInstalledFromTheRPM(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	c.Must(s1.Lab.CopyIn(harness.Built(t, "dist/muster-linux-"+runtime.GOARCH+".rpm", "long-test-inputs"), "/root/muster.rpm"))
	testkit.Contains(t, s1.Shell("rpm --query --requires --package /root/muster.rpm"), "nftables", "ca-certificates")
	s1.Shell("rpm --install --nodeps /root/muster.rpm; rpm --verify --nodeps muster")
	wantInstalledServerRunsAPod(t, c, s1, s1.Run("/usr/bin/muster", "install", "server"), "/usr/bin/muster")
	s1.Shell("muster uninstall --yes --purge; rpm --erase muster; test ! -e /usr/bin/muster")
}

func TestPackageVersionsRiseWithTheReleases(t *testing.T) {
	var last string
	for _, described := range []string{"abc1234", "v1.0.0-beta.2", "v1.0.0-rc.1", "v1.0.0-rc.1-3-gabc1234", "v1.0.0-rc.2", "v1.0.0", "v1.0.0-2-gabc1234-dirty", "v1.0.0-10-g0000000", "v1.0.1-rc.1"} {
		version := strings.TrimSpace(harness.Outside(t, harness.Built(t, "packaging/version.sh", "build"), described).Stdout)
		if last != "" {
			testkit.OK(t, harness.Outside(t, "dpkg", "--compare-versions", last, "lt", version).Err())
			testkit.Equal(t, strings.TrimSpace(harness.Outside(t, "rpm", "--eval", fmt.Sprintf("%%{lua: print(rpm.vercmp(%q, %q))}", last, version)).Stdout), "-1")
		}
		last = version
	}
}

func TestInstalledByTheScript(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	site, s1, dist := c.Host("site"), c.Host("s1"), harness.Built(t, "dist", "long-test-inputs")
	site.Serve(80, http.FileServer(http.Dir(dist)).ServeHTTP)
	tarball := "muster-linux-" + runtime.GOARCH + ".tar.gz"
	for _, file := range []string{"install.sh", "SHA256SUMS"} {
		c.Must(s1.Lab.CopyIn(filepath.Join(dist, file), "/root/a release/"+file))
	}
	s1.WriteFile("/root/a release/"+tarball, "damaged", 0o644)
	wantOutput(t, s1.Run("sh", "/root/a release/install.sh", "/root/a release/"+tarball), false, "checksum", "nothing was installed")
	wantInstalledServerRunsAPod(t, c, s1, s1.Run("sh", "/root/a release/install.sh", "http://"+site.At(80)), "/usr/local/bin/muster")
}

func TestInstalledFromAClone(t *testing.T) {
	checkout, prefix := filepath.Join(t.TempDir(), "checkout"), t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec", `git clone --quiet "file://$1" "$2"; make -C "$2" install DESTDIR="$3"`, "sh", harness.Built(t, ".", "build"), checkout, prefix)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	c := harness.Start(t, lab.IPv4)
	c.Must(os.RemoveAll(checkout))
	s1 := c.Host("s1")
	c.Must(s1.Lab.CopyIn(filepath.Join(prefix, "usr/local/bin/muster"), "/usr/local/bin/muster"))
	wantInstalledServerRunsAPod(t, c, s1, s1.Run("/usr/local/bin/muster", "install", "server"), "/usr/local/bin/muster")
}
