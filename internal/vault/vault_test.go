package vault

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/internal/tree"
)

var epoch = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func newVault(t *testing.T) (Vault, Label, backup.Keys) {
	keys := testkit.Must(backup.NewKey())
	label := Label{Format, "c1", "shop/data", "pvc-0a1b2c3d-0000-4000-8000-123456789abc", "m1", keys.Recipient()}
	v := Vault{Dir(t.TempDir()), label.Folder(), testkit.Must(label.Key(keys))}
	testkit.OK(t, Create(t.Context(), v.Store, label))
	return v, label, keys
}

// take backs up one file, as of so many hours after the epoch and on top of the hour before.
func take(t *testing.T, v Vault, hour int, content []byte) (_ Snapshot, sent int64) {
	t.Helper()
	folder, taken, counter := t.TempDir(), epoch.Add(time.Duration(hour)*time.Hour), new(atomic.Int64)
	testkit.OK(t, os.WriteFile(filepath.Join(folder, "secret-name"), content, 0o600))
	lent := Vault{&Lent{Vault: v, Taken: taken, Sent: counter}, v.Folder, v.Key}
	w := testkit.Must(lent.NewWriter(t.Context(), taken.Add(-time.Hour), nil))
	defer w.Close()
	testkit.OK(t, w.Finish(Snapshot{Taken: taken}, testkit.Must(tree.Pass{Folder: folder, Former: w.Former, Keeper: w}.Run(t.Context()))))
	return testkit.Must(v.Snapshot(t.Context(), taken)), counter.Load()
}

func filesOf(t *testing.T, v Vault, s Snapshot) map[string]string {
	t.Helper()
	var archive bytes.Buffer
	testkit.OK(t, tree.Tar(&archive, func(to tree.Receiver) error { return v.Play(t.Context(), s, to) }))
	files := map[string]string{}
	for in := tar.NewReader(&archive); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		testkit.OK(t, err)
		if header.Typeflag != tar.TypeDir {
			files[filepath.Base(header.Name)] = header.Linkname + string(testkit.Must(io.ReadAll(in)))
		}
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func stored(v Vault, folder string) []string {
	return testkit.Must(filepath.Glob(filepath.Join(string(v.Store.(Dir)), v.Folder, folder, "*")))
}

func TestEachBackupStandsAloneAndSendsOnlyWhatIsNew(t *testing.T) {
	v, _, _ := newVault(t)
	content := noise(1, 10<<20)
	first, _ := take(t, v, 0, content)
	content = append(content[:5<<20:5<<20], append([]byte("inserted"), content[5<<20:]...)...)
	second, sent := take(t, v, 1, content)
	if sent > 2*tree.LargestPiece {
		t.Errorf("an insertion has cost %d bytes", sent)
	}
	testkit.OK(t, v.Prune(t.Context(), []time.Time{first.Taken}))
	if filesOf(t, v, second)["secret-name"] != string(content) {
		t.Error("the second needed the first")
	}
	third, _ := take(t, v, 2, []byte("plain words"))
	testkit.OK(t, v.Prune(t.Context(), []time.Time{second.Taken}))
	testkit.Equal(t, len(stored(v, packsFolder)), 1)
	for _, path := range append(stored(v, packsFolder), stored(v, snapshotsFolder)...) {
		testkit.Omits(t, string(testkit.Must(os.ReadFile(path))), "plain words", "secret-name")
	}
	testkit.OK(t, v.Prune(t.Context(), []time.Time{third.Taken}))
	testkit.Equal(t, len(testkit.Must(os.ReadDir(string(v.Store.(Dir))))), 0)
}

func TestDamageIsNamed(t *testing.T) {
	for want, damage := range map[string]func([]byte) []byte{
		"is damaged": func(data []byte) []byte { data[len(data)/2]++; return data },
		"is missing": func(data []byte) []byte { return data[:len(data)/2] },
	} {
		v, _, _ := newVault(t)
		s, _ := take(t, v, 0, noise(2, 1<<20))
		testkit.OK(t, v.Verify(t.Context(), s))
		pack := stored(v, packsFolder)[0]
		testkit.OK(t, os.WriteFile(pack, damage(testkit.Must(os.ReadFile(pack))), 0o600))
		err := v.Verify(t.Context(), s)
		testkit.Code(t, err, finding.BackupDamaged)
		testkit.Contains(t, finding.From(err).Text(), want, filepath.Base(pack))
	}
}

func TestNothingOpensUnderAnotherName(t *testing.T) {
	v, label, keys := newVault(t)
	s, _ := take(t, v, 0, []byte("old"))
	later := epoch.Add(time.Hour)
	testkit.OK(t, v.Store.Write(t.Context(), v.snapshotName(later), testkit.Must(v.Store.Read(t.Context(), v.snapshotName(s.Taken), 0, 0))))
	testkit.Code(t, testkit.Err(v.Snapshot(t.Context(), later)), finding.BackupDamaged)

	testkit.Code(t, testkit.Err(label.Key(testkit.Must(backup.NewKey()))), finding.RecoveryKeyWrong)
	label.Member = "m2"
	testkit.Code(t, testkit.Err(Vault{v.Store, v.Folder, testkit.Must(label.Key(keys))}.Snapshot(t.Context(), s.Taken)), finding.BackupDamaged)
	label.Format++
	testkit.Code(t, testkit.Err(label.Key(keys)), finding.VersionSkew)
}

func TestANodeOnlyAddsToItsOwnVault(t *testing.T) {
	v, label, _ := newVault(t)
	s, _ := take(t, v, 0, []byte("old"))
	label.Claim = "bank/data"
	ctx, lent, pack := t.Context(), &Lent{Vault: v, Taken: epoch.Add(time.Hour), Sent: new(atomic.Int64)}, v.packName(s.List[0].Pack)
	for _, err := range []error{
		lent.Remove(ctx, pack), lent.Write(ctx, pack, nil), lent.Write(ctx, v.snapshotName(epoch.Add(2*time.Hour)), nil), lent.Write(ctx, v.Folder+"/"+LabelFile, nil),
		lent.Write(ctx, label.Folder()+"/packs/0000000000000001", nil), testkit.Err(lent.List(ctx, "")),
		testkit.Err(lent.Read(ctx, label.Folder()+"/"+LabelFile, 0, 0)), testkit.Err(lent.Read(ctx, v.Folder+"/../"+label.Folder()+"/"+LabelFile, 0, 0)),
		testkit.Err(v.Store.Read(ctx, "../../etc/passwd", 0, 0)),
	} {
		testkit.Code(t, err, finding.NotAllowed)
	}
}

func TestBackupsLeaveADiskItsReserve(t *testing.T) {
	const gib = 1 << 30
	for _, c := range [][3]int64{{3 * gib, 8 * gib, gib}, {12 * gib, 100 * gib, 2 * gib}, {9 * gib, 100 * gib, 0}, {100 * gib, 4000 * gib, 80 * gib}, {60, 90, 30}} {
		testkit.Equal(t, roomOf(c[0], c[1]), c[2])
	}
}

func TestWhichBackupIsChosen(t *testing.T) {
	hour := func(n int) time.Time { return epoch.Add(time.Duration(n)*time.Hour + time.Millisecond) }
	mine := Label{Claim: "shop/data"}
	copies := Copies([]Found{{mine, "s3://b", []time.Time{hour(1), hour(2)}}, {mine, "pi", []time.Time{hour(2), hour(900)}}, {Label{Claim: "other"}, "pi", []time.Time{hour(3)}}}, hour(4))
	for at, want := range map[time.Time]string{{}: "pi s3://b", hour(2).Truncate(time.Second): "pi s3://b", hour(2).Add(-time.Second): "s3://b", hour(0): ""} {
		chosen, _ := Choose(copies, mine.Claim, at)
		var places []string
		for _, c := range chosen {
			places = append(places, c.Place)
		}
		testkit.Equal(t, strings.Join(places, " "), want)
	}
}

func TestFormatOneOpens(t *testing.T) {
	store := Dir("testdata/v1")
	copies := Copies(testkit.Must(Find(t.Context(), store, "", "")), time.Now())
	v, s, err := copies[0].Open(t.Context(), store, testkit.Must(backup.ReadKeyFile("testdata/v1/recovery.key")))
	testkit.OK(t, err)
	testkit.Equal(t, filesOf(t, v, s), map[string]string{"note": "kept", "link": "note", "sparse": strings.Repeat("\x00", 1<<16) + "end"})
}
