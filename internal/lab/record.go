package lab

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/state"
)

const (
	recordFormat   = 1
	recordFile     = "lab.json"
	maxRecordBytes = 1 << 20
)

// record is the state file.
type record struct {
	Format  int             `json:"format"`
	ID      string          `json:"id"`
	Family  Family          `json:"family"`
	Binary  string          `json:"binary"`
	Owner   Process         `json:"owner,omitzero"`
	Cgroups cgroups         `json:"cgroups"`
	Switch  Process         `json:"switch,omitzero"`
	Uplink  *uplink         `json:"uplink,omitempty"`
	Hosts   []*hostRecord   `json:"hosts"`
	Routers []*routerRecord `json:"routers,omitempty"`
	// Numbered counts the host numbers given out. None is given twice, so an
	// address that a host has left stays dead.
	Numbered int `json:"numbered"`
}

type hostRecord struct {
	Name     string   `json:"name"`
	Hostname string   `json:"hostname"`
	Hardware Hardware `json:"hardware"`
	Binary   string   `json:"binary"`
	Size     Size     `json:"size,omitzero"`
	Drive    string   `json:"drive,omitempty"`
	Family   Family   `json:"family"`
	Segment  Segment  `json:"segment"`
	Router   string   `json:"router,omitempty"`
	Number   int      `json:"number"`
	Port     string   `json:"port"`
	Cut      bool     `json:"cut"`
	Init     Process  `json:"init,omitzero"`
}

func (r *record) host(name string) *hostRecord {
	if i := slices.IndexFunc(r.Hosts, func(h *hostRecord) bool { return h.Name == name }); i >= 0 {
		return r.Hosts[i]
	}
	return nil
}

func (l *Lab) load() (*record, error) {
	path := l.InDir(recordFile)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, l.notFound()
	} else if err != nil {
		return nil, err
	}
	defer closeQuietly(file)
	var r record
	err = json.NewDecoder(io.LimitReader(file, maxRecordBytes)).Decode(&r)
	if r.Format > recordFormat {
		return nil, finding.New(finding.VersionSkew, "%s has format %d, and this Muster knows %d", path, r.Format, recordFormat).
			WithFix("use the Muster that made the lab")
	}
	if err == nil {
		err = r.check(l.name)
	}
	if err != nil {
		return nil, finding.New(finding.StateDamaged, "%s cannot be read: %v", path, err).
			WithFix("restart this machine, which ends the lab's processes, and then delete %s", l.dir)
	}
	return &r, nil
}

// check keeps a damaged file from aiming Down at something that is not the lab's.
func (r *record) check(name string) error {
	if r.Format != recordFormat || !validName().MatchString(r.ID) {
		return errors.New("it is not a lab's state file")
	}
	if !r.Cgroups.allNamed("muster-lab-" + name + "-" + r.ID) {
		return errors.New("it lists cgroups that are not this lab's")
	}
	for _, h := range r.Hosts {
		if h == nil || !validName().MatchString(h.Name) || !slices.Contains(segments, h.Segment) && (h.Segment != Site || r.router(h.Router) == nil) {
			return errors.New("it lists a host with no valid name or segment")
		}
	}
	return nil
}

func (l *Lab) save(r *record) error { return state.WriteJSON(l.InDir(recordFile), r) }

// lock excludes every other change to the lab, from this process or another.
func (l *Lab) lock() (unlock func(), err error) {
	dir, err := os.Open(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, l.notFound()
	} else if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return func() { closeQuietly(dir) }, nil
}

// update runs change under the lock. It saves even after an error, because the
// record then describes how far the change got.
func (l *Lab) update(change func(*record) error) error {
	unlock, err := l.lock()
	if err != nil {
		return err
	}
	defer unlock()
	r, err := l.load()
	if err != nil {
		return err
	}
	return errors.Join(change(r), l.save(r))
}

// closeQuietly closes what was only read, where failing to close loses nothing.
func closeQuietly(c io.Closer) { _ = c.Close() }
