package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
)

// Found is a vault in a place, as far as that can be told without its key.
type Found struct {
	Label
	// Place is a node's name, a folder, or an s3:// address.
	Place string      `json:"place"`
	Taken []time.Time `json:"taken"`
}

// Find lists the vaults of a store, or if volume is not empty those of that volume. It passes over what is no vault.
func Find(ctx context.Context, store Store, place, volume string) (all []Found, _ error) {
	const longestLabel = 4096
	folders, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		if !strings.HasPrefix(folder.Name, volume) {
			continue
		}
		found := Found{Place: place}
		text, err := store.Read(ctx, folder.Name+"/"+LabelFile, 0, longestLabel)
		if finding.Is(err, finding.NotFound) || err == nil && (json.Unmarshal(text, &found.Label) != nil || found.Format == Format && found.Folder() != folder.Name) {
			continue
		}
		var snapshots []File
		if err == nil {
			snapshots, err = store.List(ctx, folder.Name+"/"+snapshotsFolder)
		}
		if err != nil {
			return nil, err
		}
		found.Taken = timesOf(snapshots)
		all = append(all, found)
	}
	return all, nil
}

func timesOf(snapshots []File) (times []time.Time) {
	for _, file := range snapshots {
		if taken, err := time.Parse(timeInName, file.Name); err == nil {
			times = append(times, taken)
		}
	}
	return times
}

// Copy is one backup in one place.
type Copy struct {
	Label
	Place string    `json:"place"`
	Taken time.Time `json:"taken"`
}

// Open returns its vault and its snapshot.
func (c Copy) Open(ctx context.Context, store Store, keys backup.Keys) (v Vault, s Snapshot, err error) {
	v = Vault{Store: store, Folder: c.Folder()}
	if v.Key, err = c.Key(keys); err == nil {
		s, err = v.Snapshot(ctx, c.Taken)
	}
	return v, s, err
}

// Copies returns the newest first, and of equals those on machines. One that is dated after now
// was taken by a clock that has since been set back, so it counts as older than the rest.
func Copies(vaults []Found, now time.Time) (copies []Copy) {
	for _, found := range vaults {
		for _, taken := range found.Taken {
			copies = append(copies, Copy{found.Label, found.Place, taken})
		}
	}
	misdated := func(c Copy) int { return max(0, c.Taken.Compare(now.Add(clock.Tolerance))) }
	remote := func(c Copy) int { return strings.Count(c.Place, backup.S3Scheme) }
	slices.SortFunc(copies, func(a, b Copy) int {
		return cmp.Or(misdated(a)-misdated(b), b.Taken.Compare(a.Taken), remote(a)-remote(b), cmp.Compare(a.Place, b.Place))
	})
	return copies
}

// Choose returns the copies of the claim's newest backup that was taken no later than at, or if that is zero of its newest.
func Choose(copies []Copy, claim string, at time.Time) ([]Copy, error) {
	ofClaim := slices.DeleteFunc(slices.Clone(copies), func(c Copy) bool { return c.Claim != claim })
	if len(ofClaim) == 0 {
		return nil, finding.New(finding.NotFound, "there is no backup of %.320s", claim).WithFix("check the name against %s", finding.Command("muster", "volume", "backups"))
	}
	// A time that is given in seconds takes in the whole of its second.
	i := slices.IndexFunc(ofClaim, func(c Copy) bool {
		return at.IsZero() || !c.Taken.After(at) || at.Nanosecond() == 0 && c.Taken.Truncate(time.Second).Equal(at)
	})
	if i < 0 {
		return nil, finding.New(finding.NotFound, "no backup of %s is as old as %s", claim, clock.Stamp(at)).With("oldest", "%s", clock.Stamp(ofClaim[len(ofClaim)-1].Taken)).
			WithFix("choose a time from %s", finding.Command("muster", "volume", "backups", claim))
	}
	chosen := ofClaim[i]
	return slices.DeleteFunc(ofClaim, func(c Copy) bool { return !c.Taken.Equal(chosen.Taken) || c.Label != chosen.Label }), nil
}

// Prune deletes the snapshots, and then the packs that no other uses. A vault that is left with none goes. Nobody may be writing to it.
func (v Vault) Prune(ctx context.Context, doomed []time.Time) error {
	for _, taken := range doomed {
		if err := v.Store.Remove(ctx, v.snapshotName(taken)); err != nil {
			return err
		}
	}
	// The packs are listed first, so that one which comes meanwhile is not taken for unused.
	unused, packsErr := v.packs(ctx)
	snapshots, err := v.Store.List(ctx, v.Folder+"/"+snapshotsFolder)
	if err = cmp.Or(packsErr, err); err != nil {
		return err
	}
	for _, taken := range timesOf(snapshots) {
		snapshot, err := v.Snapshot(ctx, taken)
		// One that is damaged is of no use, but with a wrong key all seem so.
		if err != nil {
			return err
		}
		for pack := range snapshot.Packs {
			delete(unused, pack)
		}
	}
	for pack := range unused {
		if err := v.Store.Remove(ctx, v.packName(pack)); err != nil {
			return err
		}
	}
	if len(snapshots) > 0 {
		return nil
	}
	return v.Store.Remove(ctx, v.Folder+"/"+LabelFile)
}

// CopyTo gives another store the snapshot, and what that lacks of its packs. It needs no key but for the snapshot's list of them.
func (v Vault) CopyTo(ctx context.Context, other Store, label Label, s Snapshot) error {
	present, err := Vault{Store: other, Folder: v.Folder}.packs(ctx)
	if err = cmp.Or(err, Create(ctx, other, label)); err != nil {
		return err
	}
	var names []string
	for id, pack := range s.Packs {
		if size, there := present[id]; there && size != pack.Size {
			err = cmp.Or(err, other.Remove(ctx, v.packName(id)))
		}
		if present[id] != pack.Size {
			names = append(names, v.packName(id))
		}
	}
	for _, name := range append(names, v.snapshotName(s.Taken)) {
		var data []byte
		if err == nil {
			data, err = v.Store.Read(ctx, name, 0, 0)
		}
		if err == nil {
			err = other.Write(ctx, name, data)
		}
	}
	return err
}
