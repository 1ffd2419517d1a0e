// Package lab runs many hosts on one Linux machine. A host is a set of
// namespaces and cgroups with a disk of its own, plugged into a private switch.
//
// A lab is its state directory: no process has to stay for it to live on, and
// any number of programs may work on it at once. Every process of a lab enters
// the lab's cgroups before it does anything else, and those are on record before
// they exist, so Down finds everything wherever the creator was interrupted.
package lab

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"muster/internal/finding"
	"muster/internal/pattern"
	"muster/internal/state"
)

// DefaultRoot holds one state directory for each lab.
const DefaultRoot = "/var/lib/muster-lab"

// Options describes a new lab.
type Options struct {
	// Root is the parent of the state directory; empty means DefaultRoot.
	Root   string
	Name   string
	Family Family
	// Binary is what hosts know as muster. It is opened afresh at each boot.
	Binary string
	// Uplink lets hosts reach, over IPv4, whatever the caller can reach.
	Uplink bool
	// Transient lets Sweep take the lab down once the calling process is gone.
	Transient bool
}

// Lab is a handle on a lab. It caches nothing, and is safe for concurrent use.
type Lab struct {
	name string
	dir  string
}

var validName = pattern.Lazy(`^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$`)

func checkName(kind, name string) error {
	if validName().MatchString(name) {
		return nil
	}
	return finding.New(finding.ConfigInvalid, "%.64q cannot name a %s", name, kind).
		WithFix("use at most 32 lower-case letters, digits and inner hyphens")
}

func locate(root, name string) (*Lab, error) {
	if err := checkName("lab", name); err != nil {
		return nil, err
	}
	if err := needRoot(); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Join(rootOrDefault(root), name))
	return &Lab{name: name, dir: dir}, err
}

func rootOrDefault(root string) string {
	if root == "" {
		return DefaultRoot
	}
	return root
}

func needRoot() error {
	if os.Geteuid() == 0 {
		return nil
	}
	return finding.New(finding.HostUnsupported, "the lab needs root, to make namespaces and cgroups").
		WithFix("run the command with sudo")
}

func needPrograms() error {
	for _, need := range [][2]string{{"nsenter", "util-linux"}, {"unshare", "util-linux"}, {"nft", "nftables"}} {
		if _, err := findProgram(need[0]); err != nil {
			return finding.New(finding.HostUnsupported, "the lab needs the program %s", need[0]).
				With("looked in", "%s", systemPath).WithFix("install the package %s", need[1])
		}
	}
	return nil
}

// findProgram looks where hosts look, which may differ from the caller's PATH.
func findProgram(name string) (path string, err error) {
	for _, dir := range filepath.SplitList(systemPath) {
		if path, err = exec.LookPath(filepath.Join(dir, name)); err == nil {
			break
		}
	}
	return path, err
}

// Create makes a lab with a switch and no hosts.
func Create(options Options) (*Lab, error) {
	if _, err := ParseFamily(string(options.Family)); err != nil {
		return nil, err
	}
	if options.Uplink && options.Family == IPv6 {
		return nil, finding.New(finding.ConfigInvalid, "the uplink carries only IPv4, which this lab would not have").
			WithFix("drop --uplink, or choose --ip-family dual")
	}
	l, err := locate(options.Root, options.Name)
	if err != nil {
		return nil, err
	}
	if err := needPrograms(); err != nil {
		return nil, err
	}
	r, err := newRecord(options)
	if err != nil {
		return nil, err
	}
	if err := l.claimDir(); err != nil {
		return nil, err
	}
	err = l.save(r)
	if err == nil {
		err = l.update(l.startSwitch)
	}
	if err == nil && options.Uplink {
		err = l.update(l.startUplink)
	}
	if err != nil {
		return nil, errors.Join(err, l.Down())
	}
	return l, nil
}

func newRecord(options Options) (*record, error) {
	binary, err := resolveBinary(options.Binary)
	if err != nil {
		return nil, err
	}
	r := &record{Format: recordFormat, ID: strings.ToLower(rand.Text()[:8]), Family: options.Family, Binary: binary}
	if r.Cgroups, err = planCgroups("muster-lab-" + options.Name + "-" + r.ID); err != nil {
		return nil, err
	}
	if options.Transient {
		if r.Owner, err = identify(os.Getpid()); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func resolveBinary(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil || path == "" {
		return "", finding.New(finding.ConfigInvalid, "there is no program at %q for the hosts to run", path).
			WithFix("build or install Muster there")
	}
	return filepath.Abs(resolved)
}

func (l *Lab) claimDir() error {
	err := os.MkdirAll(filepath.Dir(l.dir), 0o700)
	if err == nil {
		err = os.Mkdir(l.dir, 0o700)
	}
	if errors.Is(err, fs.ErrExist) {
		return finding.New(finding.AlreadyRunning, "there already is a lab named %q", l.name).With("state", "%s", l.dir).
			WithFix("choose another --name, or remove it with %s", l.CommandLine("down"))
	}
	return state.ExplainWrite(l.dir, err)
}

// Open returns the lab of that name, even one whose creation never finished.
func Open(root, name string) (*Lab, error) {
	l, err := locate(root, name)
	if err != nil {
		return nil, err
	}
	if info, err := os.Lstat(l.dir); err != nil || !info.IsDir() {
		return nil, l.notFound()
	}
	return l, nil
}

func (l *Lab) notFound() error {
	return finding.New(finding.NotFound, "there is no lab named %q", l.name).With("looked in", "%s", filepath.Dir(l.dir)).
		WithFix("start it with %s", l.CommandLine("up"))
}

// List returns the labs under root, by name.
func List(root string) ([]*Lab, error) {
	if err := needRoot(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(rootOrDefault(root))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var labs []*Lab
	for _, entry := range entries {
		if l, err := Open(root, entry.Name()); err == nil {
			labs = append(labs, l)
		}
	}
	return labs, nil
}

// Name returns the lab's name.
func (l *Lab) Name() string { return l.name }

// InDir returns a path in the state directory. Down removes whatever is put there.
func (l *Lab) InDir(parts ...string) string { return filepath.Join(l.dir, filepath.Join(parts...)) }

// DefaultName is the lab that the command line means when it is given no name.
const DefaultName = "default"

// Flags returns the command-line flags that select this lab.
func (l *Lab) Flags() []string {
	var flags []string
	if l.name != DefaultName {
		flags = append(flags, "--name", l.name)
	}
	if root := filepath.Dir(l.dir); root != DefaultRoot {
		flags = append(flags, "--dir", root)
	}
	return flags
}

// CommandLine writes a `muster lab` command for this lab, for use in a fix.
func (l *Lab) CommandLine(verb string, args ...string) string {
	words := append([]string{"muster", "lab", verb}, l.Flags()...)
	return finding.Command(append(words, args...)...)
}
