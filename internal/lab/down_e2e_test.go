//go:build e2e

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	creatorVariable = "LAB_TEST_CREATE"
	downVariable    = "LAB_TEST_DOWN"
)

// TestMain lets the test binary play a creator in a process of its own.
func TestMain(m *testing.M) {
	if name := os.Getenv(creatorVariable); name != "" {
		if err := create(name, os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// create makes a lab of two busy hosts, and prints what argv prints on each.
func create(name string, argv []string) (err error) {
	l, err := Create(Options{Root: testRoot, Name: name, Family: Dual, Binary: standIn, Transient: true})
	if err != nil {
		return err
	}
	if os.Getenv(downVariable) != "" {
		defer func() { err = errors.Join(err, l.Down()) }()
	}
	for _, hostName := range []string{"s1", "a1"} {
		host, err := l.AddHost(hostName)
		if err != nil {
			return err
		}
		// The name in its arguments shows whether this process outlives the lab.
		if err := host.Service("job").Start([]string{"sh", "-c", "sleep infinity; :", name}); err != nil {
			return err
		}
		cmd := host.Command(context.Background(), argv...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
	}
	return nil
}

func creator(t *testing.T, name string, argv ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), creatorVariable+"="+name), os.Stderr
	return cmd
}

func wantNothingLeft(t *testing.T, name string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(testRoot, name)); err == nil {
		t.Errorf("the directory of %s is left", name)
	}
	for _, dir := range (cgroups{{Dir: cgroupRoot}}).tree() {
		if strings.Contains(dir, name) {
			t.Errorf("the cgroup %s is left", dir)
		}
	}
	eventually(t, "no process, mount or namespace of "+name+" is left", func() bool {
		for _, kind := range []string{"cmdline", "mountinfo"} {
			paths, _ := filepath.Glob("/proc/[0-9]*/" + kind)
			for _, path := range paths {
				if text, _ := os.ReadFile(path); strings.Contains(string(text), name) {
					return false
				}
			}
		}
		return true
	})
}

func TestLabOutlivesItsCreatorUntilSwept(t *testing.T) {
	name, kept := uniqueName(), newLab(t, IPv4)
	check(t, creator(t, name, os.Args[0], "true").Run())
	l, err := Open(testRoot, name)
	check(t, err)
	host, err := l.Host("a1")
	check(t, err)
	processes, err := host.Processes()
	check(t, err)
	if !host.Service("job").Running() {
		t.Error("the service ended with its creator")
	}
	check(t, Sweep(testRoot))
	wantNothingLeft(t, name)
	for _, p := range processes {
		eventually(t, fmt.Sprint(p.Args, " has ended"), func() bool { return !p.Alive() })
	}
	if status, err := kept.Status(); err != nil || !status.Up {
		t.Errorf("a lab whose creator lives was swept: %v", err)
	}
}

func TestDownAfterACrashAtAnyPoint(t *testing.T) {
	began := time.Now()
	check(t, creator(t, uniqueName(), os.Args[0], "true").Run())
	whole := time.Since(began)
	check(t, Sweep(testRoot))
	const crashes = 20
	for i := range crashes {
		name := uniqueName()
		cmd := creator(t, name, os.Args[0], "true")
		check(t, cmd.Start())
		crash := time.AfterFunc(whole*time.Duration(i)/crashes, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		crash.Stop()
		l, err := locate(testRoot, name)
		check(t, err)
		check(t, l.Down())
		wantNothingLeft(t, name)
	}
}

// Hiding the v1 hierarchies shows the v2 layout on any machine.
func TestUnifiedHierarchy(t *testing.T) {
	name := uniqueName()
	const script = `umount --lazy /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"`
	const look = `stat -f -c %T /sys/fs/cgroup; grep ^0: /proc/self/cgroup; wc -l </sys/fs/cgroup/cgroup.procs`
	cmd := creator(t, name, "unshare", "--mount", "sh", "-ec", script, "sh", os.Args[0], "sh", "-c", look)
	cmd.Env = append(cmd.Env, downVariable+"=1")
	output, err := cmd.Output()
	check(t, err)
	if want := strings.Repeat("cgroup2fs\n0::/init.scope\n0\n", 2); string(output) != want {
		t.Errorf("the hosts saw %q, want %q", output, want)
	}
	wantNothingLeft(t, name)
}
