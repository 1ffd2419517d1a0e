package backup

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"muster/internal/finding"
	"muster/internal/testkit"
)

// fakeS3 is a bucket far from the usual region, with Object Lock, whose listings come two objects to a page.
type fakeS3 struct {
	*S3
	server  *httptest.Server
	options S3Options
	pages   atomic.Int32
	denying atomic.Bool
}

func startS3(t *testing.T) *fakeS3 {
	fake, backend := &fakeS3{}, s3mem.New()
	testkit.OK(t, backend.CreateBucket("backups"))
	handler := gofakes3.New(backend).Server()
	fake.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fake.denying.Load() {
			http.Error(w, "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", http.StatusForbidden)
			return
		}
		switch query := r.URL.Query(); {
		case query.Has("location"):
			fmt.Fprint(w, "<LocationConstraint>eu-north-1</LocationConstraint>")
			return
		case !strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/"):
			http.Error(w, "<Error><Code>PermanentRedirect</Code></Error>", http.StatusMovedPermanently)
			return
		case r.Method == http.MethodPut && r.Header.Get("Content-Md5") == "":
			http.Error(w, "<Error><Code>InvalidRequest</Code></Error>", http.StatusBadRequest)
			return
		case query.Has("list-type"):
			fake.pages.Add(1)
			query.Set("max-keys", "2")
			r.URL.RawQuery = query.Encode()
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(fake.server.Close)
	authority := filepath.Join(t.TempDir(), "ca.crt")
	testkit.OK(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: fake.server.Certificate().Raw}), 0o600))
	fake.options = S3Options{Endpoint: fake.server.URL, EndpointCA: authority, Bucket: "backups", Folder: "/site/a/", AccessKey: "id", SecretKey: "hush-hush"}
	fake.S3 = testkit.Must(NewS3(fake.options))
	return fake
}

func (f *fakeS3) put(t *testing.T, name string, content []byte) error {
	path := filepath.Join(t.TempDir(), "upload")
	testkit.OK(t, os.WriteFile(path, content, 0o600))
	return f.Upload(t.Context(), name, path)
}

func inEachStore(t *testing.T, test func(t *testing.T, store Store, put func(name string, content []byte))) {
	t.Run("folder", func(t *testing.T) {
		dir := Dir(t.TempDir())
		test(t, dir, func(name string, content []byte) { testkit.OK(t, os.WriteFile(dir.Path(name), content, 0o600)) })
	})
	t.Run("S3", func(t *testing.T) {
		fake := startS3(t)
		test(t, fake, func(name string, content []byte) { testkit.OK(t, fake.put(t, name, content)) })
		if fake.pages.Load() < 3 {
			t.Error("no listing had several pages")
		}
	})
}

func entryAt(cluster string, hour int, kind Kind) Entry {
	return NewEntry(Manifest{ClusterID: cluster, Server: "s-1.lan", Created: noon.Add(time.Duration(hour) * time.Hour)}, kind)
}

func names(t *testing.T, store Store) (listed []string) {
	for _, entry := range testkit.Must(store.List(t.Context())) {
		listed = append(listed, entry.Name)
	}
	return slices.Sorted(slices.Values(listed))
}

func TestRetentionDeletesOnlyTheClustersOldScheduledBackups(t *testing.T) {
	own, foreign := encode(t, sampleContents(ownCluster), noise(9)), encode(t, sampleContents(otherCluster), noise(9))
	inEachStore(t, func(t *testing.T, store Store, put func(string, []byte)) {
		fresh := entryAt(ownCluster, 10, Scheduled)
		stay := map[string][]byte{
			fresh.Name:                               own,
			entryAt(ownCluster, 8, Scheduled).Name:   own,
			entryAt(ownCluster, 9, Scheduled).Name:   []byte("a person's file, which takes no backup's place"),
			entryAt(ownCluster, 1, Manual).Name:      own,
			entryAt(ownCluster, 2, Scheduled).Name:   foreign,
			entryAt(otherCluster, 3, Scheduled).Name: foreign,
		}
		var want []string
		for name, content := range stay {
			put(name, content)
			want = append(want, name)
		}
		put("muster-notes.txt", own)
		for _, hour := range []int{4, 5, 6, 500} {
			put(entryAt(ownCluster, hour, Scheduled).Name, own)
		}
		testkit.OK(t, Prune(t.Context(), store, ownCluster, fresh, 2))
		testkit.Equal(t, names(t, store), slices.Sorted(slices.Values(want)))
		testkit.OK(t, testkit.Must(store.Open(t.Context(), "muster-notes.txt")).Close())

		testkit.OK(t, Prune(t.Context(), store, ownCluster, fresh, 0))
		testkit.Contains(t, fmt.Sprint(names(t, store)), fresh.Name)
		testkit.Code(t, testkit.Err(store.Open(t.Context(), entryAt(ownCluster, 8, Scheduled).Name)), finding.NotFound)
	})
}

func TestALargeBackupReachesS3InParts(t *testing.T) {
	fake, content := startS3(t), noise(17<<20)
	testkit.OK(t, fake.put(t, "large", content))
	download := testkit.Must(fake.Open(t.Context(), "large"))
	defer download.Close()
	testkit.Equal(t, slices.Equal(testkit.Must(io.ReadAll(download)), content), true)
	testkit.Equal(t, fake.Location("large"), "s3://backups/site/a/large")
}

func TestS3ThatDoesNotServeSaysWhy(t *testing.T) {
	fake := startS3(t)
	wantCause := func(store *S3, cause string) {
		t.Helper()
		fake := &fakeS3{S3: store}
		for _, err := range []error{fake.put(t, "name", noise(9)), testkit.Err(store.List(t.Context())), testkit.Err(store.Open(t.Context(), "name"))} {
			testkit.Code(t, err, finding.S3Unavailable)
			testkit.Contains(t, finding.From(err).Text(), cause)
			testkit.Omits(t, finding.From(err).Text(), "hush-hush")
		}
	}
	misnamed, distrusting := fake.options, fake.options
	misnamed.Bucket, distrusting.EndpointCA = "other", ""
	wantCause(testkit.Must(NewS3(misnamed)), "create the bucket")
	wantCause(testkit.Must(NewS3(distrusting)), "certificate")
	fake.denying.Store(true)
	wantCause(fake.S3, "check etcd-s3-access-key")
	fake.server.Close()
	wantCause(fake.S3, strings.TrimPrefix(fake.server.URL, "https://"))
}

func TestS3SettingsAreCheckedWithoutContact(t *testing.T) {
	for cause, options := range map[string]S3Options{
		"needs etcd-s3-bucket": {Endpoint: "s3.example"},
		"not a bucket's name":  {Endpoint: "s3.example", Bucket: "backups/site"},
		"go together":          {Endpoint: "s3.example", Bucket: "backups", AccessKey: "id"},
		"plain HTTP":           {Endpoint: "http://s3.example", Bucket: "backups"},
		"is HTTPS":             {Endpoint: "https://s3.example", Bucket: "backups", Insecure: true},
		"not the address":      {Endpoint: "https://id:hush-hush@s3.example", Bucket: "backups"},
	} {
		_, err := NewS3(options)
		testkit.Code(t, err, finding.ConfigInvalid)
		testkit.Contains(t, err.Error(), cause)
		testkit.Omits(t, finding.From(err).Text(), "hush-hush")
	}
	for _, endpoint := range []string{"s3.example", " HTTPS://S3.example/ ", "[2001:db8::1]:9000"} {
		testkit.OK(t, testkit.Err(NewS3(S3Options{Endpoint: endpoint, Bucket: "backups"})))
	}
}

func TestAFailedWriteLeavesTheEarlierFile(t *testing.T) {
	dir, earlier := Dir(t.TempDir()), encode(t, sampleContents(ownCluster), noise(9))
	writing := func(failure error) func(io.Writer) error {
		return func(out io.Writer) error { return errors.Join(testkit.Err(out.Write([]byte("new"))), failure) }
	}
	testkit.OK(t, os.WriteFile(dir.Path("backup"), earlier, 0o600))
	testkit.OK(t, os.WriteFile(dir.Path(partialPrefix+ownCluster), nil, 0o600))
	if _, err := WriteFile(dir.Path("backup"), writing(io.ErrUnexpectedEOF)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	testkit.Equal(t, testkit.Must(os.ReadFile(dir.Path("backup"))), earlier)
	testkit.Equal(t, len(testkit.Must(os.ReadDir(string(dir)))), 1)

	testkit.Equal(t, testkit.Must(WriteFile(dir.Path("backup"), writing(nil))), 3)
	// What is there now is no backup, and so is not replaced.
	testkit.Code(t, testkit.Err(WriteFile(dir.Path("backup"), writing(nil))), finding.ConfigInvalid)
	testkit.Code(t, testkit.Err(WriteFile(dir.Path("absent/backup"), writing(nil))), finding.BackupFailed)
}

func FuzzParseName(f *testing.F) {
	f.Add(entryAt(ownCluster, 0, Manual).Name)
	f.Fuzz(func(t *testing.T, name string) {
		if entry, ok := ParseName(name); ok {
			testkit.Equal(t, NewEntry(Manifest{ClusterID: entry.Cluster, Created: entry.Created, Server: entry.Server}, entry.Kind), entry)
		}
	})
}

func TestRetentionSparesTheBackupThatWasRestored(t *testing.T) {
	dir, restored, fresh := Dir(t.TempDir()), entryAt(ownCluster, 1, Scheduled), entryAt(ownCluster, 4, Scheduled)
	for hour := 1; hour <= 4; hour++ {
		testkit.OK(t, os.WriteFile(dir.Path(entryAt(ownCluster, hour, Scheduled).Name), encode(t, sampleContents(ownCluster), noise(9)), 0o600))
	}
	testkit.OK(t, Prune(t.Context(), dir, ownCluster, fresh, 2, restored.Name))
	testkit.Equal(t, names(t, dir), []string{restored.Name, entryAt(ownCluster, 3, Scheduled).Name, fresh.Name})
}

func TestAnotherServersBackupIsTakenWholeOrNotAtAll(t *testing.T) {
	dir, name := Dir(t.TempDir()), entryAt(ownCluster, 1, Manual).Name
	sending := func(text string) func() (io.Reader, error) {
		return func() (io.Reader, error) { return strings.NewReader(text), nil }
	}
	testkit.Code(t, dir.Accept("../"+name, 5, sending("whole")), finding.ProtocolError)
	testkit.Equal(t, dir.Accept(name, 5, sending("cut")), io.EOF)
	testkit.Equal(t, len(testkit.Must(os.ReadDir(string(dir)))), 0)
	testkit.OK(t, dir.Accept(name, 5, sending("whole, and what follows")))
	testkit.OK(t, dir.Accept(name, 5, nil))
	testkit.Code(t, dir.Accept(name, 7, sending("another")), finding.BackupFailed)
	testkit.Equal(t, string(testkit.Must(os.ReadFile(dir.Path(name)))), "whole")
}
