package containers

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/finding"
)

const patience = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, poll(ctx, func() error {
		if !holds() {
			return errors.New("timed out waiting until " + what)
		}
		return nil
	}))
}

// store stands in for containerd. Its archives are text: "image NAME".
type store struct {
	root  string
	board finding.Board

	mu      sync.Mutex
	outages int
	images  []string
	loads   []string
}

func newStore(t *testing.T) *store {
	t.Parallel()
	s := &store{root: t.TempDir()}
	must(t, os.Mkdir(s.path(""), 0o700))
	return s
}

func (s *store) path(name string) string { return filepath.Join(s.root, "images", name) }

func (s *store) write(t *testing.T, name, text string) {
	must(t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s *store) load(_ context.Context, key string) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outages > 0 && key != sandboxKey {
		s.outages--
		return nil, finding.New(finding.NotRunning, "down")
	}
	s.loads = append(s.loads, key)
	text := []byte("image sandbox")
	if key != sandboxKey {
		text, _ = os.ReadFile(s.path(key))
	}
	name, ok := strings.CutPrefix(string(text), "image ")
	if !ok {
		return nil, finding.New(finding.ImageUnreadable, "%s", key)
	}
	s.images = append(s.images, name)
	return []string{name}, nil
}

func (s *store) has(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.images, name)
}

// serve returns when the first pass is over.
func (s *store) serve(t *testing.T) (stop func()) {
	k := &keeper{
		dir: s.path(""), ledgerFile: filepath.Join(s.root, "ledger"), sandboxStamp: "1",
		board: &s.board, log: slog.New(slog.DiscardHandler), load: s.load,
		awaitRuntime: func(ctx context.Context) error { return ctx.Err() },
		checkPinned: func(_ context.Context, names []string) error {
			if !s.has(names[0]) {
				return errors.New("absent")
			}
			return nil
		},
	}
	ctx, cancel := context.WithCancel(t.Context())
	imported := make(chan struct{})
	var serving sync.WaitGroup
	serving.Go(func() { k.serve(ctx, func() { close(imported) }) })
	stop = func() {
		cancel()
		serving.Wait()
	}
	t.Cleanup(stop)
	<-imported
	return stop
}

func TestRestartReadsOnlyWhatChangedOrIsGone(t *testing.T) {
	s := newStore(t)
	for _, name := range []string{"kept", "replaced", "deleted", ".hidden", "copy.part"} {
		s.write(t, name, "image "+name)
	}
	must(t, os.Mkdir(s.path("folder"), 0o700))
	s.serve(t)()
	if want := []string{sandboxKey, "deleted", "kept", "replaced"}; !slices.Equal(s.loads, want) {
		t.Errorf("the first start read %q, want %q", s.loads, want)
	}

	s.loads, s.images = nil, slices.DeleteFunc(s.images, func(name string) bool { return name == "deleted" })
	s.write(t, "replaced", "image successor")
	s.serve(t)()
	if want := []string{"deleted", "replaced"}; !slices.Equal(s.loads, want) {
		t.Errorf("the second start read %q, want %q", s.loads, want)
	}
}

func TestBadArchiveIsAFindingUntilFixedOrRemoved(t *testing.T) {
	s := newStore(t)
	s.write(t, "half", "ima")
	s.write(t, "junk", "junk")
	s.write(t, "sound", "image sound")
	s.serve(t)
	if got := s.board.Current(); len(got) != 2 || !s.has("sound") {
		t.Fatalf("findings are %v, and the sound archive's import is %v", got, s.has("sound"))
	}
	s.write(t, "half", "image whole")
	must(t, os.Remove(s.path("junk")))
	eventually(t, "both findings clear", func() bool { return len(s.board.Current()) == 0 && s.has("whole") })
}

func TestArchiveIsImportedOnceRenamedIntoPlace(t *testing.T) {
	s := newStore(t)
	s.serve(t)
	s.write(t, ".new.tar.x1", "image new")
	must(t, os.Rename(s.path(".new.tar.x1"), s.path("new.tar")))
	eventually(t, "the image is there", func() bool { return s.has("new") })
}

func TestFirstPassOutlastsAnOutage(t *testing.T) {
	s := newStore(t)
	s.outages = 1
	s.board.OnChange = func(f *finding.Finding, _ bool) { t.Errorf("the archive was blamed: %v", f) }
	s.write(t, "a", "image a")
	s.serve(t)
	if !s.has("a") {
		t.Error("the kubelet was let go before the import")
	}
}

func TestDamagedLedgerCostsOnlyAnImport(t *testing.T) {
	s := newStore(t)
	must(t, os.WriteFile(filepath.Join(s.root, "ledger"), []byte("null"), 0o600))
	s.serve(t)
	if !s.has("sandbox") {
		t.Error("the sandbox image is missing")
	}
}
