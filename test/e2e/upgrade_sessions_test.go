//go:build e2e && long

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/internal/version"
	"muster/test/browser"
	"muster/test/harness"
)

const (
	olderVersion = "v0.0.1-older"
	newerFile    = "/root/newer"
	olderFile    = "/root/older"
)

func olderBuild(t *testing.T) string {
	return buildClaiming(t, func(r *version.Release) { r.Muster = olderVersion })
}

// installBuild makes the host a node that has been installed from the binary. The first is the founder.
func installBuild(t *testing.T, c *harness.Cluster, h *harness.Host, binary string, role cluster.Role, flags ...string) *harness.Host {
	c.Must(cluster.AddImage(h.Lab, harness.Workload(t)))
	c.Must(h.Lab.CopyIn(binary, olderFile))
	c.Must(h.Lab.CopyIn(harness.Binary(t), newerFile))
	var input harness.Input
	if h.Name != "s1" {
		input.Env = []string{"MUSTER_TOKEN=" + c.Token(role)}
	}
	c.Must(h.RunWith(input, slices.Concat([]string{olderFile, "install", string(role)}, flags)...).Err())
	h.Installed(role)
	return h
}

// bootInstalled does what systemd would at a boot.
func bootInstalled(h *harness.Host, role cluster.Role) {
	h.Boot()
	startInstalled(h, role)
}

func startInstalled(h *harness.Host, role cluster.Role) {
	h.Shell(`setsid "$1" "$2" >>/var/log/muster.log 2>&1 &`, releasedMuster, string(role))
	h.Installed(role)
}

type upgradeReport struct {
	State    string
	Backup   string
	Nodes    []struct{ Name, Muster, Stage string }
	Findings []*finding.Finding
}

func (r upgradeReport) stages() string {
	words := []string{r.State}
	for _, node := range r.Nodes {
		words = append(words, node.Name+":"+node.Stage)
	}
	return strings.Join(words, " ")
}

func upgradeOn(h *harness.Host, args ...string) (report upgradeReport, exit int) {
	result := h.RunWith(harness.Input{Patience: 4 * harness.Patience}, slices.Concat([]string{"muster", "upgrade", "-o", "json"}, args)...)
	_ = json.Unmarshal([]byte(result.Stdout), &report)
	return report, result.Code
}

func wantUpgrade(t *testing.T, h *harness.Host, exit int, stages string, args ...string) upgradeReport {
	t.Helper()
	report, got := upgradeOn(h, args...)
	if got != exit || report.stages() != stages {
		t.Fatalf("upgrade %v exits %d with %q, want %d with %q:\n%s", args, got, report.stages(), exit, stages, harness.Texts(report.Findings))
	}
	return report
}

func awaitUpgrade(c *harness.Cluster, h *harness.Host, parts ...string) (report upgradeReport) {
	c.Within(3*harness.Patience, fmt.Sprint("the upgrade shows ", parts), func() error {
		report, _ = upgradeOn(h, "status")
		shown := report.stages() + "\n" + harness.Texts(report.Findings)
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(shown, part) }) {
			return fmt.Errorf("it shows %s", shown)
		}
		return nil
	})
	return report
}

func beginUpgrade(c *harness.Cluster, h *harness.Host, args ...string) *lab.Service {
	command := h.Lab.Service("upgrade")
	c.Must(command.Start(append([]string{"muster", "upgrade"}, args...)))
	return command
}

// wantOnBuild wants the node well, on the file's build, and nothing of a trial left.
func wantOnBuild(c *harness.Cluster, h *harness.Host, file string) {
	h.WantWell()
	c.Eventually(h.Name+" has only "+file, func() error {
		return h.Run("sh", "-exc", `cmp "$1" "$2"; cmp "$1" "/proc/$(pgrep -f "^$2 (server|agent)")/exe"; [ "$(ls -A /usr/local/bin | grep muster)" = muster ]`, "sh", file, releasedMuster).Err()
	})
}

func TestUpgradeReachesEveryNodeOverItsSession(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	older := olderBuild(t)
	install := func(name string, role cluster.Role, flags ...string) *harness.Host {
		return installBuild(t, c, c.Host(name), older, role, flags...)
	}
	s1, s2, s3 := install("s1", cluster.Server, harness.NoPods), install("s2", cluster.Server, harness.NoPods), install("s3", cluster.Server, harness.NoPods)
	a1, hidden := install("a1", cluster.Agent), installBuild(t, c, c.Host("hidden", lab.BehindNAT()), older, cluster.Agent)
	off, own := install("off", cluster.Agent, harness.NoPods), install("own", cluster.Agent, harness.NoPods, "--disable-upgrade")
	byHand := c.Host("typed", lab.WithBinary(older))
	byHand.Join(cluster.Agent, c.Token(cluster.Agent), harness.NoPods)
	byHand.WantJoined()
	member := c.Holder("off")
	off.PowerOff()
	off.Installed("")
	c.WantOffline(member)
	c.WantVoters(s1, s2, s3)

	c.Run("bad input is named, and nothing changes", func(t *testing.T, c *harness.Cluster) {
		c.Must(s1.Lab.CopyIn(armBuild(t), "/root/arm"))
		c.Must(s1.Lab.CopyIn(latestRelease(t), "/root/release"))
		c.Must(s1.Lab.CopyIn(buildClaiming(t, func(r *version.Release) { r.Etcd = "v3.5.0" }), "/root/old-etcd"))
		s1.Shell(`head -c 50000000 "$1" >/root/cut; cp "$1" /root/flipped; printf xxxx | dd of=/root/flipped bs=1 seek=40000000 conv=notrunc`, newerFile)
		for file, want := range map[string]struct {
			code    finding.Code
			mention string
		}{
			"/root/cut": {finding.ConfigInvalid, "cut short"}, "/root/flipped": {finding.ConfigInvalid, "checksum"}, "/etc/hosts": {finding.ConfigInvalid, "neither a Muster"},
			"/root/absent": {finding.ConfigInvalid, "cannot be read"}, "/root/release": {finding.ConfigInvalid, "cannot hand out"},
			"/root/arm": {finding.HostUnsupported, "none of the files is for that architecture"}, "/root/old-etcd": {finding.VersionSkew, "etcd v3.5.0"},
		} {
			c.WantFailure(s1.Report("upgrade", file), want.code, want.mention)
		}
		c.WantFailure(a1.Report("upgrade", newerFile), finding.NotAllowed, "only servers")
		a1.Shell("mkdir /var/lib/muster/upgrade-files; mount -t tmpfs -o size=200m none /var/lib/muster/upgrade-files")
		c.WantFailure(s1.Report("upgrade", newerFile), finding.DiskFull, "a1", "too little room")
		a1.Shell("umount /var/lib/muster/upgrade-files")
		wantUpgrade(t, s1, 0, "none", "status")
	})

	planned := wantUpgrade(t, s1, 0, "planned s1:due s2:due s3:due a1:due hidden:due off:due own:left-out typed:left-out", newerFile, "--dry-run")
	testkit.Contains(t, harness.Texts(planned.Findings), "off is out of reach", "own has disable-upgrade set")
	wantUpgrade(t, s1, 0, "none", "status")

	stop, writes := keepAsking(c, c.Host("client"), a1), c.KeepWriting(s3)
	// s1 leads, and so comes last of the servers.
	command := beginUpgrade(c, s2, newerFile, "--batch", "2")
	awaitUpgrade(c, s1, "s2:installing")
	c.Must(command.Signal(syscall.SIGKILL))
	s1.Output("muster", "upgrade", "pause")
	awaitUpgrade(c, s1, "paused s1:due s2:upgraded s3:due")

	// The server that began it is lost. With three, no other may restart until it is back or removed.
	s2.Destroy()
	s2.Installed("")
	c.Eventually("it resumes", func() error { return s1.Muster("upgrade", "resume").Err() })
	held := awaitUpgrade(c, s3, "running s1:due s2:upgraded s3:due", string(finding.QuorumAtRisk))
	s3.TypeFix(held.Findings[0], harness.Fix{Words: map[string]string{"NAME": "s2"}})
	done := awaitUpgrade(c, s3, "running s1:upgraded s3:upgraded a1:upgraded hidden:upgraded off:due own:left-out typed:left-out", "off is out of reach")
	if failures, calls := stop(); len(failures) > 0 || calls == 0 {
		t.Errorf("of %d calls to the Service, these failed: %q", calls, failures)
	}
	writes.WantNoneLost()
	testkit.Contains(t, done.Backup, "/var/lib/muster/backups/")
	window, err := browser.Start(t.Context(), s3.Lab)
	c.Must(err)
	dashboard := page{window, t, c}
	dashboard.open(s3, "ui")
	dashboard.reads("main", "is running: 4 of 7 nodes upgraded")
	dashboard.press("Upgrade")
	dashboard.reads("main", "Due when it is back", "Left out", "own has disable-upgrade set", "muster upgrade pause")
	dashboard.look("upgrade")
	testkit.Equal(t, testkit.Must(window.Errors()), nil)

	bootInstalled(off, cluster.Agent)
	awaitUpgrade(c, s1, "done", "off:upgraded")
	for _, h := range []*harness.Host{s1, s3, a1, hidden, off} {
		wantOnBuild(c, h, newerFile)
		c.Eventually("the files are gone from "+h.Name, func() error {
			return h.Run("sh", "-c", `[ "$(ls /var/lib/muster/upgrade-files)" = trial.json ]`).Err()
		})
	}
	wantOnBuild(c, own, olderFile)
	c.WantPodRuns(hidden)

	c.Run("a node that was started by hand takes part once it is installed", func(t *testing.T, _ *harness.Cluster) {
		report := wantUpgrade(t, s1, 0, "planned s1:upgraded s3:upgraded a1:upgraded hidden:upgraded off:upgraded own:left-out typed:left-out", newerFile)
		i := slices.IndexFunc(report.Findings, func(f *finding.Finding) bool { return f.ObservedBy == "typed" })
		byHand.Stop()
		byHand.TypeFix(report.Findings[i], harness.Fix{})
		byHand.Installed(cluster.Agent)
		wantUpgrade(t, s1, 0, "done s1:upgraded s3:upgraded a1:upgraded hidden:upgraded off:upgraded own:left-out typed:upgraded", newerFile)
	})
}

// killOnSight has the host kill -9 the first process whose command line matches, and returns a wait for that.
func killOnSight(c *harness.Cluster, h *harness.Host, pattern string) (await func()) {
	killer := h.Lab.Service("killer")
	c.Must(killer.Start([]string{"sh", "-c", `until pid=$(pgrep -f "$PATTERN"); do sleep 0.01; done; kill -9 $pid`}, "PATTERN="+pattern))
	return func() {
		c.Eventually("a process like "+pattern+" is killed", func() error {
			if killer.Running() {
				return os.ErrNotExist
			}
			return nil
		})
	}
}

func TestUpgradeGoesBackAndSurvivesKills(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	older := olderBuild(t)
	s1 := installBuild(t, c, c.Host("s1"), older, cluster.Server, harness.NoPods)
	a1 := installBuild(t, c, c.Host("a1", lab.BehindNAT()), older, cluster.Agent)
	a2 := installBuild(t, c, c.Host("a2"), older, cluster.Agent, harness.NoPods)
	c.Must(s1.Lab.CopyIn(brokenBuild(t), "/root/broken"))
	c.Must(s1.Lab.CopyIn(crashingBuild(t), "/root/crashing"))
	pod := c.WantPodRuns(a1)

	c.Run("a binary that cannot start changes nothing", func(t *testing.T, c *harness.Cluster) {
		report := wantUpgrade(t, s1, 1, "failed s1:failed a1:due a2:due", "/root/crashing")
		testkit.Contains(t, harness.Texts(report.Findings), "did not install itself", "segmentation fault")
		wantOnBuild(c, s1, olderFile)
		s1.WantFixWorks(s1.WantFinding(finding.UpgradeFailed, "s1"), harness.Fix{})
	})
	c.Run("a node whose components crash goes back, though it is cut off and its installer is killed", func(t *testing.T, c *harness.Cluster) {
		// The server runs no pods, and so is well on this build.
		beginUpgrade(c, s1, "/root/broken", "--timeout", "40s")
		c.Eventually("a1 runs the broken build", func() error { return a1.Run("grep", "-rq", "this build is broken", "/var/lib/muster/logs").Err() })
		a1.Cut()
		killOnSight(c, a1, " install --timeout")()
		c.Eventually("a1 runs the old build", func() error {
			return a1.Run("sh", "-c", `cmp "$1" "/proc/$(pgrep -f "^$2 agent")/exe"`, "sh", olderFile, releasedMuster).Err()
		})
		a1.Heal()
		awaitUpgrade(c, s1, "failed s1:upgraded a1:failed a2:due", "old binary")
		wantOnBuild(c, a1, olderFile)
		wantUndisturbed(t, c, pod)
	})
	c.Run("it goes back when its time is up", func(t *testing.T, c *harness.Cluster) {
		report := wantUpgrade(t, s1, 1, "failed s1:upgraded a1:failed a2:due", "/root/broken", "--timeout", "15s")
		testkit.Contains(t, harness.Texts(report.Findings), "old binary", "this build is broken")
		wantOnBuild(c, a1, olderFile)
	})
	c.Run("so does one that is upgraded by install", func(_ *testing.T, c *harness.Cluster) {
		c.Must(a1.Lab.CopyIn(brokenBuild(t), "/root/broken"))
		wantOutput(t, a1.Run("/root/broken", "install", "--timeout", "15s"), false, string(finding.UpgradeFailed), "old binary")
		wantOnBuild(c, a1, olderFile)
	})

	files := []string{newerFile, olderFile}
	killLeaderAt := func(stage string) func() {
		return func() {
			s1.Shell(`tail -n 0 -s 0.01 -F /var/log/muster.log | { grep -qm 1 "upgrade: a1 is $2"; kill -9 $(pgrep -f "^$1 server") $(pgrep -x tail); }`, releasedMuster, stage)
			c.Eventually("the leader has let go of its folder", func() error { return s1.Run("flock", "-n", "/var/lib/muster", "true").Err() })
			startInstalled(s1, cluster.Server)
		}
	}
	for i, kill := range []struct {
		name string
		kill func()
	}{
		{"the command, as it begins", func() { killOnSight(c, s1, "^muster upgrade /root")() }},
		{"the server's guard", func() { killOnSight(c, s1, "upgrade-guard")() }},
		{"the server's installer", func() { killOnSight(c, s1, " install --timeout")() }},
		{"the agent's guard, once it has an installer", func() {
			c.Eventually("a1 installs", func() error { return a1.Run("pgrep", "-f", " install --timeout").Err() })
			a1.Run("sh", "-c", `kill -9 $(pgrep -f "upgrade-guar[d]")`)
		}},
		{"the leader, while an agent fetches", killLeaderAt("fetching")},
		{"the leader, while it drains", killLeaderAt("draining")},
		{"the leader, while an agent installs", killLeaderAt("installing")},
	} {
		c.Run("kill -9 of "+kill.name, func(t *testing.T, c *harness.Cluster) {
			if i == 0 {
				c.Kubectl("delete", "pod", pod.Name(), "--now")
				c.Apply(spreadService)
				c.Kubectl("delete", "pdb", "web")
			}
			file := files[i%2]
			args := []string{file, "--drain=" + fmt.Sprint(strings.Contains(kill.name, "drains"))}
			command := beginUpgrade(c, s1, args...)
			kill.kill()
			_, _ = command.Wait(t.Context())
			s1.WantWell()
			if report, exit := upgradeOn(s1, args...); exit != 0 || !strings.HasSuffix(report.stages(), " s1:upgraded a1:upgraded a2:upgraded") {
				t.Fatalf("the rerun exits %d with %s\n%s", exit, report.stages(), harness.Texts(report.Findings))
			}
			for _, h := range []*harness.Host{s1, a1, a2} {
				wantOnBuild(c, h, file)
			}
			testkit.Omits(t, c.Kubectl("get", "nodes"), "SchedulingDisabled")
		})
	}
}

// packageOf wraps a binary as a release's package of that kind does.
func packageOf(t *testing.T, binary, kind, version string) string {
	dir := t.TempDir()
	recipe, target := filepath.Join(dir, "nfpm.yaml"), filepath.Join(dir, "muster."+kind)
	testkit.OK(t, os.WriteFile(recipe, fmt.Appendf(nil, `{name: muster, arch: %s, version: %s, maintainer: none, deb: {compression: gzip}, rpm: {compression: "gzip:1"},
		contents: [{src: %q, dst: /usr/bin/muster, file_info: {mode: 0755}}]}`, runtime.GOARCH, version, binary), 0o600))
	nfpm := testkit.Must(filepath.Glob(harness.Built(t, "build/tools", "long-test-inputs") + "/nfpm-*"))[0]
	if output, err := exec.Command(nfpm, "package", "--config", recipe, "--packager", kind, "--target", target).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return target
}

func TestUpgradeKeepsPackageManagersInStep(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	older, s1, deb, rpm := olderBuild(t), c.Host("s1"), c.Host("deb"), c.Host("rpm")
	installBuild(t, c, s1, older, cluster.Server, harness.NoPods)
	// A lab host has no record of the packages that it sees.
	deb.Shell("mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates; touch /var/lib/dpkg/status")
	checks := map[*harness.Host]string{deb: "dpkg --verify muster; dpkg-query --show muster", rpm: "rpm --verify muster; rpm --query muster"}
	for h, command := range map[*harness.Host]string{deb: "dpkg --install", rpm: "rpm --install"} {
		c.Must(h.Lab.CopyIn(packageOf(t, older, h.Name, "1.0.0"), "/root/package"))
		h.Shell(command + " /root/package")
		c.Must(h.RunWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + c.Token(cluster.Agent)}}, "/usr/bin/muster", "install", "agent", "--disable-agent="+fmt.Sprint(h == rpm)).Err())
		h.Installed(cluster.Agent)
		c.Must(s1.Lab.CopyIn(packageOf(t, harness.Binary(t), h.Name, "2.0.0"), "/root/new."+h.Name))
	}
	wantPackage := func(h *harness.Host, version string) {
		h.WantWell()
		said := h.Shell(checks[h] + `; [ -z "$(ls -A /usr/local/bin | grep muster)" ]; cmp /usr/bin/muster "/proc/$(pgrep -f "bin/muster agen[t]")/exe"`)
		if testkit.Contains(t, said, version); strings.Contains(said, "\n") {
			t.Errorf("the package's files differ:\n%s", said)
		}
	}
	c.WantFailure(s1.Report("upgrade", newerFile, "/root/new.deb"), finding.HostUnsupported, "rpm has Muster from a package")
	s1.Shell("head -c 30000000 /root/new.rpm >/root/cut.rpm")
	c.WantFailure(s1.Report("upgrade", "/root/cut.rpm"), finding.ConfigInvalid, "cut short")
	for _, kind := range []string{"deb", "rpm", "tar.gz"} {
		c.Must(s1.Lab.CopyIn(harness.Built(t, "dist/muster-linux-"+runtime.GOARCH+"."+kind, "long-test-inputs"), "/root/dist/"+kind))
	}
	wantUpgrade(t, s1, 0, "planned s1:due deb:due rpm:due", "/root/dist/deb", "/root/dist/rpm", "/root/dist/tar.gz", "--dry-run")

	broken := brokenBuild(t)
	for _, kind := range []string{"deb", "rpm"} {
		c.Must(s1.Lab.CopyIn(packageOf(t, broken, kind, "1.5.0"), "/root/broken."+kind))
	}
	wantUpgrade(t, s1, 1, "failed s1:upgraded deb:failed rpm:due", "/root/broken.deb", "/root/broken.rpm", "--timeout", "20s")
	wantPackage(deb, "1.0.0")

	wantUpgrade(t, s1, 0, "done s1:upgraded deb:upgraded rpm:upgraded", "/root/new.deb", "/root/new.rpm")
	wantOnBuild(c, s1, newerFile)
	wantPackage(deb, "2.0.0")
	wantPackage(rpm, "2.0.0")
}
