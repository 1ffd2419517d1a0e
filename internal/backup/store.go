package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/pattern"
)

// Store is a place that keeps backups by name.
type Store interface {
	// List returns what is named like a backup, of any cluster.
	List(ctx context.Context) ([]Entry, error)
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	Remove(ctx context.Context, name string) error
}

// Kind says why a backup was taken.
type Kind string

// The kinds. Retention concerns scheduled backups alone.
const (
	Scheduled Kind = "scheduled"
	Manual    Kind = "manual"
)

// Entry is a backup in a store, as far as its name tells.
type Entry struct {
	Name string `json:"name"`
	// Cluster is the start of the cluster's ID.
	Cluster string    `json:"cluster"`
	Created time.Time `json:"created"`
	// Server took the backup. Holder is the server that has it, where a running one says so.
	Server string `json:"server"`
	Holder string `json:"holder,omitempty"`
	Kind   Kind   `json:"kind"`
	Size   int64  `json:"size"`
	// Location is a path or an s3:// address.
	Location string `json:"location"`
}

const timeInName = "20060102T150405Z"

var namePattern = pattern.Lazy(`^muster-([0-9a-f]{8})-(\d{8}T\d{6}Z)-([a-z0-9.-]{1,63})-(scheduled|manual)\.backup$`)

// NewEntry names a backup.
func NewEntry(manifest Manifest, kind Kind) Entry {
	entry := Entry{
		Cluster: fmt.Sprintf("%.8s", manifest.ClusterID), Created: manifest.Created.UTC().Truncate(time.Second),
		Server: fmt.Sprintf("%.63s", manifest.Server), Kind: kind,
	}
	entry.Name = fmt.Sprintf("muster-%s-%s-%s-%s.backup", entry.Cluster, entry.Created.Format(timeInName), entry.Server, kind)
	return entry
}

// ParseName is the counterpart of NewEntry.
func ParseName(name string) (entry Entry, ok bool) {
	parts := namePattern().FindStringSubmatch(name)
	if parts == nil {
		return entry, false
	}
	created, err := time.Parse(timeInName, parts[2])
	return Entry{Name: name, Cluster: parts[1], Created: created, Server: parts[3], Kind: Kind(parts[4])}, err == nil
}

// OfCluster returns one cluster's entries, newest first. One that is dated after
// now was taken by a clock that has since been set back, so it counts as older than the rest.
func OfCluster(entries []Entry, cluster string, now time.Time) []Entry {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Cluster != fmt.Sprintf("%.8s", cluster) })
	misdated := func(e Entry) int { return max(0, e.Created.Compare(now.Add(clock.Tolerance))) }
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(misdated(a), misdated(b)), b.Created.Compare(a.Created), cmp.Compare(a.Name, b.Name))
	})
	return entries
}

// Prune deletes the cluster's oldest scheduled backups, until keep are left. It is
// for when fresh has just been stored, and never deletes that one, nor a file
// whose header does not say that it is this cluster's backup. Those named in spared do not count.
func Prune(ctx context.Context, store Store, cluster string, fresh Entry, keep int, spared ...string) error {
	entries, err := store.List(ctx)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(OfCluster(entries, cluster, fresh.Created), func(e Entry) bool {
		return e.Kind != Scheduled || e.Name == fresh.Name || slices.Contains(spared, e.Name)
	})
	if len(others) < keep {
		return nil
	}
	kept := 1
	for _, entry := range others {
		found, err := labelOf(ctx, store, entry.Name)
		switch {
		case err != nil:
			return err
		case found.clusterID != cluster:
		case kept < keep:
			kept++
		default:
			if err := store.Remove(ctx, entry.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func labelOf(ctx context.Context, store Store, name string) (label, error) {
	file, err := store.Open(ctx, name)
	if finding.Is(err, finding.NotFound) {
		return label{}, nil
	}
	if err != nil {
		return label{}, err
	}
	defer file.Close()
	in := &watchedReader{Reader: file}
	found := readLabel(in)
	return found, in.err
}
