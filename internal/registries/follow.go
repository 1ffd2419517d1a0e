package registries

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"muster/internal/finding"
	"muster/internal/state"
)

const (
	savedVersion = 1
	mostShown    = 5
)

// saved is the last file that had no mistake.
type saved struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	Config
}

func savedFile(paths state.Paths) string { return paths.InData("containerd", "registries.json") }

// lastGood is empty if nothing usable was saved: the user's file is the original.
func lastGood(path string, paths state.Paths) Config {
	var last saved
	if data, err := os.ReadFile(savedFile(paths)); err != nil || json.Unmarshal(data, &last) != nil || last.Version != savedVersion || last.Path != path {
		return Config{}
	}
	return last.Config
}

// InForce is Load, but with an error it returns what this node pulls by meanwhile.
func InForce(path string, paths state.Paths) (Config, error) {
	c, err := Load(path)
	if err != nil {
		c = c.under(lastGood(path, paths))
	}
	return c, err
}

// Follower keeps containerd's files in step with a registries.yaml.
type Follower struct {
	path   string
	layout layout

	files         []string
	sighted, read string
	problem       error
}

// NewFollower returns a Follower for a forwarder that listens at the address.
func NewFollower(path string, paths state.Paths, forwarder netip.AddrPort) *Follower {
	return &Follower{path: path, layout: layout{paths: paths, forwarder: forwarder, secret: rand.Text()}}
}

// Step returns what is wrong with the settings. The first call applies them. Later
// ones take up a change once two in a row have seen it, since a file that is
// being written may look sound and empty.
func (f *Follower) Step() error {
	before := f.sighted
	f.sighted = stamp(f.files)
	if f.files != nil && (f.sighted == f.read || f.sighted != before) {
		return f.problem
	}
	c, files, mistakes := load(f.path)
	if f.files != nil && stamp(f.files) != f.sighted {
		return f.problem
	}
	// With other files the stamp differs, and they are read once more.
	f.files, f.read = files, f.sighted
	var err error
	if mistakes == nil {
		err = state.WriteJSON(savedFile(f.layout.paths), saved{savedVersion, f.path, c})
	} else {
		c = c.under(lastGood(f.path, f.layout.paths))
	}
	if err = cmp.Or(f.layout.publish(c), err); err != nil {
		f.read = ""
	}
	f.problem = cmp.Or(err, summarise(mistakes))
	return f.problem
}

func stamp(files []string) (stamp string) {
	for _, file := range files {
		var stat syscall.Stat_t
		err := syscall.Stat(file, &stat)
		stamp += fmt.Sprintln(err, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
	}
	return stamp
}

// summarise makes one finding of the first mistakes.
func summarise(mistakes error) error {
	all := finding.All(mistakes)
	if len(all) == 0 {
		return nil
	}
	first := all[0]
	for _, other := range all[1:min(len(all), mostShown)] {
		first = first.With("also", "%s", other.Summary)
	}
	return first.With("meanwhile", "the last good settings hold, with the sound entries for other hosts")
}
