package volumes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/kube/kubetest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

const (
	someClaim  = "shop/data-db-0"
	claimPath  = "/api/v1/namespaces/shop/persistentvolumeclaims/data-db-0"
	volumePath = "/api/v1/persistentvolumes/" + someVolume
	podPath    = "/api/v1/namespaces/shop/pods/db-0"
)

// site is the nodes a, b and c with real folders, a Steward, and an API in memory. The one volume begins on b.
type site struct {
	t       *testing.T
	api     *kubetest.API
	members *roster.State
	keys    backup.Keys
	nodes   map[string]*Copier
	steward *Steward
	resign  func()
	// budget is how many more writes the links carry.
	budget atomic.Int64
	off    sync.Map
	// events are the hooks and the freezes so far.
	events []string
}

func onSite(t *testing.T, story func(*testing.T, *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, api: &kubetest.API{}, keys: testkit.Must(backup.NewKey()), nodes: map[string]*Copier{}}
		s.members, _ = rostertest.Servers("a b c")
		s.budget.Store(1 << 40)
		for name := range s.members.Members {
			disk := newDisk(t, new(string))
			disk.Paths.Run = t.TempDir()
			s.nodes[name] = &Copier{Disk: disk, Backups: disk.Paths.Backups(), KubeletDir: t.TempDir(), PodCgroup: func(uid string) string { return uid }, Exec: s.exec, WhileFrozen: s.whileFrozen}
			s.api.Write("/api/v1/nodes/"+name, `{}`)
		}
		s.api.Write("/api/v1/namespaces/shop", `{}`)
		s.api.Write(claimPath, fmt.Sprintf(`{"metadata": {"creationTimestamp": %s}, "spec": {"volumeName": %q, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}`, testkit.JSON(time.Now()), someVolume))
		dir := testkit.Must(s.nodes["b"].Disk.make(someName))
		c := testkit.Must(list[claim](t.Context(), s.api.Client(), claimsResource))[0]
		s.api.Write(volumePath, testkit.JSON(volumeFor(someVolume, c, classNamed(nil, ""), "b", dir)))
		s.api.Write(podPath, `{"spec": {"nodeName": "b", "containers": [{"name": "db"}], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]}, "status": {"phase": "Running"}}`)
		s.write("first")
		s.elect()
		defer func() { s.resign() }()
		story(t, s)
	})
}

// elect replaces the Steward with one that remembers nothing.
func (s *site) elect() {
	if s.resign != nil {
		s.resign()
	}
	members := func() *roster.State { return s.members }
	s.steward = &Steward{
		Client: s.api.Client(), Members: members, Log: slog.New(slog.DiscardHandler), Plan: func() backup.Plan { return backup.Plan{Retention: 2} },
		Places: &Places{
			Members: members, Open: s.open, Online: s.online,
			Bucket: func(context.Context) (*backup.S3, error) { return nil, nil }, Keys: func(context.Context) (backup.Keys, error) { return s.keys, nil },
		},
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	wait := s.steward.Lead(ctx)
	s.resign = func() { cancel(); wait() }
}

func (s *site) online(context.Context) (ids []string) {
	for name := range maps.Keys(s.nodes) {
		if _, off := s.off.Load(name); !off {
			ids = append(ids, name)
		}
	}
	return ids
}

type fragile struct {
	net.Conn
	budget *atomic.Int64
}

func (f fragile) Write(data []byte) (int, error) {
	if f.budget.Add(-1) < 0 {
		_ = f.Close()
		return 0, io.ErrClosedPipe
	}
	return f.Conn.Write(data)
}

func (s *site) open(_ context.Context, id string) (net.Conn, error) {
	if _, off := s.off.Load(id); off {
		return nil, errors.New("it is off")
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		s.nodes[id].Requests().Answer(s.t.Context(), fragile{far, &s.budget})
	}()
	return fragile{near, &s.budget}, nil
}

func (s *site) exec(_ context.Context, _, container string, command []string, _ time.Duration) error {
	if s.events = append(s.events, fmt.Sprint(container, command)); command[len(command)-1] == "false" {
		return errors.New("exit status 1")
	}
	return nil
}

func (s *site) whileFrozen(ctx context.Context, _ []string, _ time.Duration, work func(context.Context) error) (time.Duration, error) {
	s.events = append(s.events, "frozen")
	return 0, work(ctx)
}

// where returns the place of a claim's volume, and has Kubernetes bind it.
func (s *site) where(key string) (node, path string) {
	s.t.Helper()
	cluster := testkit.Must(survey(s.t.Context(), s.api.Client()))
	c, _ := cluster.claim(key)
	v, exists := cluster.volumes[c.Spec.VolumeName]
	node, dir, err := v.place()
	if !exists || err != nil || v.DeletionTimestamp != nil {
		s.t.Fatalf("the claim %s has the volume %+v", key, v)
	}
	s.api.Write("/api/v1/persistentvolumes/"+v.Name, `{"status": {"phase": "Bound"}}`)
	return node, dir.Path()
}

var bulk = func() []byte {
	data := make([]byte, 150<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

func (s *site) write(note string) {
	_, path := s.where(someClaim)
	must(s.t, errors.Join(os.WriteFile(filepath.Join(path, "note"), []byte(note), 0o600), os.WriteFile(filepath.Join(path, "bulk"), bulk, 0o600)))
}

// read returns NODE:NOTE, if the volume is whole.
func (s *site) read(key string) string {
	s.t.Helper()
	node, path := s.where(key)
	if data, err := os.ReadFile(filepath.Join(path, "bulk")); string(data) != string(bulk) {
		s.t.Fatalf("the volume on %s is not whole: %v", node, err)
	}
	return node + ":" + string(testkit.Must(os.ReadFile(filepath.Join(path, "note"))))
}

func (s *site) try(request Request) (Job, error) {
	time.Sleep(time.Second)
	request.Claim = someClaim
	job, err := s.steward.Start(s.t.Context(), request)
	for err == nil && !job.Done {
		job, err = s.steward.Follow(s.t.Context(), job.ID)
	}
	synctest.Wait()
	if err = errors.Join(err, job.Failure.OrNil()); err != nil && finding.From(err).Code == finding.Unknown {
		s.t.Errorf("%+v fails with no diagnosis: %v", request, err)
	}
	return job, err
}

func (s *site) do(request Request) Job {
	s.t.Helper()
	job, err := s.try(request)
	testkit.OK(s.t, err)
	return job
}

// setAside returns the notes of the copies that wait on the node.
func (s *site) setAside(node string) (notes []string) {
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(s.nodes[node].Disk.Paths.Volumes(), ".deleted", "*", "note"))) {
		notes = append(notes, string(testkit.Must(os.ReadFile(path))))
	}
	return notes
}
