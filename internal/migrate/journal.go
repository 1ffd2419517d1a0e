package migrate

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/state"
)

// Folder is beside the data directory, and outlasts a reset, since it is the way back.
const Folder = "/var/lib/muster-migration"

const (
	journalFile    = Folder + "/progress.json"
	savedFile      = Folder + "/cluster.age"
	keptKubeletDir = Folder + "/kubelet"
	// keyFile is apart from what it opens, so that a copy of the folder gives no Secret away.
	keyFile = "/etc/muster/migration.key"
	format  = 1
)

// step is the last one that a migration has taken.
type step string

const (
	// Until stopping, nothing has changed for the applications.
	begun    step = "begun"
	stopping step = "stopping"
	stopped  step = "stopped"
	copied   step = "copied"
	// The next four are only for a machine that is taken over in place.
	retiring  step = "retiring"
	keptAside step = "kept-aside"
	retired   step = "retired"
	installed step = "installed"
	loading   step = "loading"
	loaded    step = "loaded"
	releasing step = "releasing"
	done      step = "done"
)

var steps = []step{begun, stopping, stopped, copied, retiring, keptAside, retired, installed, loading, loaded, releasing, done}

// journal is how far this machine's part in a migration has come. It has no secret.
type journal struct {
	Format  int     `json:"format"`
	ID      string  `json:"id"`
	Step    step    `json:"step"`
	Undoing bool    `json:"undoing,omitempty"`
	Options Options `json:"options"`

	// Node is the old one that this machine is, if it is taken over in place. One that Follows has been given this file by the first.
	Node    string       `json:"node,omitempty"`
	Follows bool         `json:"follows,omitempty"`
	Old     Installation `json:"old,omitzero"`
	// Arguments is k3s's record of the node's flags.
	Arguments  string         `json:"arguments,omitempty"`
	K3sDataDir string         `json:"k3sDataDir,omitempty"`
	PodRanges  []netip.Prefix `json:"podRanges,omitempty"`

	// Files are those that have been copied into Muster's folders on this machine.
	Files    []string           `json:"files,omitempty"`
	Volumes  []Compared         `json:"volumes,omitempty"`
	Findings []*finding.Finding `json:"findings,omitempty"`
}

// InProgress reports whether this machine has a part in a migration that has stopped the applications, and is not done.
func InProgress() bool {
	j, _ := readJournal()
	return j != nil && !j.before(stopping) && j.before(done)
}

// readJournal returns nil if there is none.
func readJournal() (*journal, error) {
	data, err := os.ReadFile(journalFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	j := &journal{}
	if err = cmp.Or(err, json.Unmarshal(data, j)); err == nil && j.Format > format {
		return nil, finding.New(finding.VersionSkew, "a newer Muster has begun the migration in %s", Folder).WithFix("use that one")
	}
	if err == nil && (j.ID == "" || !slices.Contains(steps, j.Step)) {
		err = errors.New("it names no migration or no step")
	}
	if err != nil {
		return nil, state.Damaged(journalFile, err).WithFix("put a copy of it back; the old cluster's data is as it was, and the manual tells how to start it by hand")
	}
	return j, nil
}

func (j *journal) save() error {
	j.Format = format
	return cmp.Or(state.WriteJSON(journalFile, j), state.SyncDir("/var/lib"))
}

func (j *journal) before(s step) bool { return slices.Index(steps, j.Step) < slices.Index(steps, s) }

func (j *journal) reach(s step) error {
	j.Step = s
	return j.save()
}

// note keeps warnings for the comparison, which another run may be the one to make.
func (j *journal) note(warnings []*finding.Finding) {
	for _, f := range warnings {
		if f.Severity == finding.Warning && !slices.ContainsFunc(j.Findings, f.Same) {
			j.Findings = append(j.Findings, f)
		}
	}
}

// saved is the old cluster, with all else that its plan is made from.
type saved struct {
	Format   int       `json:"format"`
	Snapshot *snapshot `json:"snapshot"`
	Ground   ground    `json:"ground"`
}

func readKey(path string) (*age.X25519Identity, error) {
	written, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return age.ParseX25519Identity(strings.TrimSpace(string(written)))
}

func (s saved) write(path, keyPath string) error {
	key, err := readKey(keyPath)
	if err != nil {
		if key, err = age.GenerateX25519Identity(); err == nil {
			err = state.WriteFile(keyPath, []byte(key.String()+"\n"))
		}
	}
	if err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return state.ExplainWrite(path, err)
	}
	defer func() { _ = pending.Cleanup() }()
	sealed, err := age.Encrypt(pending, key.Recipient())
	if err != nil {
		return state.ExplainWrite(path, err)
	}
	packed, _ := gzip.NewWriterLevel(sealed, gzip.BestSpeed)
	s.Format = format
	if err = cmp.Or(json.NewEncoder(packed).Encode(s), packed.Close(), sealed.Close()); err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	return state.ExplainWrite(path, cmp.Or(err, state.SyncDir(filepath.Dir(path))))
}

func readSaved(path, keyPath string) (s saved, _ error) {
	err := func() error {
		key, err := readKey(keyPath)
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		opened, err := age.Decrypt(file, key)
		if err != nil {
			return err
		}
		plain, err := gzip.NewReader(opened)
		if err != nil {
			return err
		}
		if err := json.NewDecoder(io.LimitReader(plain, 4*mostBytes)).Decode(&s); err != nil || s.Format != format || s.Snapshot == nil {
			// The decoder's own words could quote a Secret.
			return errors.New("it is damaged, or of a newer Muster")
		}
		return nil
	}()
	if err != nil {
		return s, state.Damaged(path, err).WithFix("put it and %s back; or undo the migration, and begin it again", keyPath)
	}
	return s, nil
}

// lock keeps two commands from working on one migration.
func lock() (unlock func(), _ error) {
	if err := host.RequireRoot("migrating"); err != nil {
		return nil, err
	}
	file, err := os.OpenFile("/run/muster-migration.lock", os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		_ = file.Close()
		return nil, finding.New(finding.AlreadyRunning, "another migrate command is at work on this machine").WithFix("wait for it, or end it")
	}
	return func() { _ = file.Close() }, nil
}
