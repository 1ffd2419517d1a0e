package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"muster/internal/finding"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// leafCgroup holds a host's own processes on cgroup v2, where a group that
	// hands controllers to children may have no process itself.
	leafCgroup = "init.scope"
	killLimit  = 60 * time.Second
)

// cgroup is one group in one hierarchy.
type cgroup struct {
	// Mount is where the hierarchy is mounted, on this machine and in each host.
	Mount string `json:"mount"`
	// Controllers are the mount options of a v1 hierarchy; v2 has none.
	Controllers string `json:"controllers,omitempty"`
	Dir         string `json:"dir"`
}

func (c cgroup) unified() bool { return c.Controllers == "" }

// cgroups is the same group in every hierarchy.
type cgroups []cgroup

func planCgroups(name string) (cgroups, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	groups := placeCgroups(mounts, string(membership), name)
	if len(groups) == 0 {
		return nil, finding.New(finding.HostUnsupported, "no cgroup file system is mounted under %s", cgroupRoot).
			WithFix("mount cgroup2 there")
	}
	return groups, nil
}

// placeCgroups decides where a lab's groups go. On v1 they are children of the
// caller's, and so stay within its limits. On v2 the caller's group has
// processes and cannot pass controllers down, so they go at the top.
func placeCgroups(mounts []*mountinfo.Info, membership, name string) cgroups {
	var groups cgroups
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, own := fields[1], fields[2]
		first, _, _ := strings.Cut(controllers, ",")
		for _, m := range slices.Backward(mounts) {
			if controllers == "" && m.FSType == "cgroup2" {
				groups = append(groups, cgroup{Mount: m.Mountpoint, Dir: filepath.Join(m.Mountpoint, name)})
				break
			}
			if m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first) && first != "" {
				below := filepath.Clean("/" + strings.TrimPrefix(own, m.Root))
				groups = append(groups, cgroup{Mount: m.Mountpoint, Controllers: controllers, Dir: filepath.Join(m.Mountpoint, below, name)})
				break
			}
		}
	}
	return groups
}

func (groups cgroups) allNamed(name string) bool {
	return len(groups) > 0 && !slices.ContainsFunc(groups, func(c cgroup) bool {
		return filepath.Base(c.Dir) != name || !strings.HasPrefix(filepath.Clean(c.Dir), cgroupRoot+"/")
	})
}

func (groups cgroups) child(name string) cgroups {
	children := slices.Clone(groups)
	for i := range children {
		children[i].Dir = filepath.Join(children[i].Dir, name)
	}
	return children
}

// leaves returns the groups that a running host's processes enter.
func (groups cgroups) leaves() cgroups {
	leaves := slices.Clone(groups)
	for i, c := range leaves {
		if c.unified() {
			leaves[i].Dir = filepath.Join(c.Dir, leafCgroup)
		}
	}
	return leaves
}

func (groups cgroups) create() error {
	for _, c := range groups {
		if err := c.create(); err != nil {
			return finding.New(finding.HostUnsupported, "the lab cannot make a cgroup: %v", err).
				WithFix("run the lab where %s is writable: on a machine, in a VM or in a privileged container", cgroupRoot)
		}
	}
	return nil
}

func (c cgroup) create() error {
	if err := os.Mkdir(c.Dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	parent := filepath.Dir(c.Dir)
	if c.unified() {
		return delegate(parent)
	}
	if !slices.Contains(strings.Split(c.Controllers, ","), "cpuset") {
		return nil
	}
	// A new v1 cpuset has no CPU and no memory, and so admits no process.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(parent, file))
		if err != nil {
			return err
		}
		if err := writeControl(filepath.Join(c.Dir, file), string(value)); err != nil {
			return err
		}
	}
	return nil
}

// delegate passes the controllers that a kubelet uses on to the children of a v2 group.
func delegate(dir string) error {
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for _, name := range strings.Fields(string(available)) {
		if slices.Contains([]string{"cpu", "cpuset", "hugetlb", "io", "memory", "pids"}, name) {
			if err := writeControl(filepath.Join(dir, "cgroup.subtree_control"), "+"+name); err != nil {
				return err
			}
		}
	}
	return nil
}

// settle moves a host's first process from the root of its cgroup namespace
// down to the leaf, which frees the root to have children with controllers.
func (groups cgroups) settle(first Process) error {
	for _, c := range groups {
		if !c.unified() {
			continue
		}
		leaf := filepath.Join(c.Dir, leafCgroup)
		if err := os.Mkdir(leaf, 0o755); err != nil {
			return err
		}
		if err := writeControl(filepath.Join(leaf, "cgroup.procs"), strconv.Itoa(first.PID)); err != nil {
			return err
		}
		return delegate(c.Dir)
	}
	return nil
}

// enterScript joins the cgroups before "--" and then becomes the command after
// it. If Down has removed them, the command never starts.
const enterScript = `for file do shift; [ "$file" = -- ] && break; echo 0 >"$file" || exit 125; done; exec "$@"`

// wrap returns a command line that runs argv in the groups.
func (groups cgroups) wrap(argv ...string) []string {
	words := []string{"/bin/sh", "-c", enterScript, "muster-lab"}
	for _, c := range groups {
		// The shell has one thread, and moving a thread avoids a machine-wide lock.
		file := "tasks"
		if c.unified() {
			file = "cgroup.procs"
		}
		words = append(words, filepath.Join(c.Dir, file))
	}
	return slices.Concat(words, []string{"--"}, argv)
}

// tree lists the groups' directories and all below them, parents first.
func (groups cgroups) tree() []string {
	var dirs []string
	for _, c := range groups {
		// Groups come and go during the walk, so errors are expected.
		_ = filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}

func pidsIn(dir string) []int {
	list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for _, word := range strings.Fields(string(list)) {
		if pid, err := strconv.Atoi(word); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// members returns the processes in the directories. Each list is read again
// after its PIDs are identified, in case one was reused in between.
func members(dirs []string) []Process {
	var found []Process
	for _, dir := range dirs {
		var candidates []Process
		for _, pid := range pidsIn(dir) {
			if p, err := identify(pid); err == nil && !slices.Contains(found, p) {
				candidates = append(candidates, p)
			}
		}
		if len(candidates) > 0 {
			still := pidsIn(dir)
			found = append(found, slices.DeleteFunc(candidates, func(p Process) bool { return !slices.Contains(still, p.PID) })...)
		}
	}
	return found
}

// destroy kills every process in the groups, and removes them.
func (groups cgroups) destroy() error {
	deadline := time.Now().Add(killLimit)
	for {
		dirs := groups.tree()
		if len(dirs) == 0 {
			return nil
		}
		for _, p := range members(dirs) {
			_ = p.Signal(syscall.SIGKILL) // one that survives keeps its group busy, which is reported
		}
		var busy error
		for _, dir := range slices.Backward(dirs) {
			if err := syscall.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				busy = fmt.Errorf("remove the cgroup %s: %w", dir, err)
				// On v1 a frozen process does not die until it thaws.
				_ = writeControl(filepath.Join(dir, "freezer.state"), "THAWED")
			}
		}
		if busy != nil {
			if time.Now().After(deadline) {
				return busy
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}
