package sharing

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	records "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/contract"
	"muster/upstream/internal/node/images"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) content.Store {
	store, err := local.NewStore(t.TempDir())
	must(t, err)
	return store
}

func describe(mediaType, text string) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromString(text), Size: int64(len(text))}
}

func giving(text string) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }
}

type listing struct {
	records.Store
	all []records.Image
}

func (l listing) List(context.Context, ...string) ([]records.Image, error) {
	return slices.Clone(l.all), nil
}

func TestWhatIsOnAShelf(t *testing.T) {
	store := newStore(t)
	put := func(mediaType, text string) ocispec.Descriptor {
		must(t, keep(t.Context(), store, describe(mediaType, text), giving(text)))
		return describe(mediaType, text)
	}
	var all []records.Image
	for name, label := range map[string]string{"public": publicLabel, "imported": images.ImportedLabel, "private": "other", "moved": publicLabel, "borrowed": borrowedLabel} {
		manifest, _ := json.Marshal(ocispec.Manifest{
			Config: put(ocispec.MediaTypeImageConfig, `{"os": "linux", "architecture": "arm64"}`), Layers: []ocispec.Descriptor{put(ocispec.MediaTypeImageLayer, name)},
		})
		record := records.Image{Name: "example.test/" + name + ":1", Target: put(ocispec.MediaTypeImageManifest, string(manifest))}
		if record.Labels = map[string]string{label: record.Target.Digest.String()}; name == "moved" {
			record.Labels[label] = digest.FromString("what the tag meant before").String()
		}
		all = append(all, record)
	}
	for server, want := range map[bool]string{false: "public", true: "imported public"} {
		get := func(path string) *httptest.ResponseRecorder {
			reply := httptest.NewRecorder()
			(&shelf{records: listing{all: all}, content: store, server: server}).routes().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
			return reply
		}
		var given []string
		for _, name := range []string{"borrowed", "imported", "moved", "private", "public"} {
			if get("/blobs/"+digest.FromString(name).String()).Body.String() == name {
				given = append(given, name)
			}
			if offered := strings.Contains(get("/offer").Body.String(), brief(digest.FromString(name))); offered != (name == "public") {
				t.Errorf("%s is offered: %v", name, offered)
			}
			for platform, fits := range map[string]string{"linux/arm64": `"fits":true`, "linux/amd64": `"fits":false`} {
				if reply := get("/imported?name=example.test/" + name + ":1&platform=" + platform); strings.Contains(reply.Body.String(), fits) != (server && name == "imported") {
					t.Errorf("of %s for %s it says %s", name, platform, reply.Body)
				}
			}
		}
		if strings.Join(given, " ") != want {
			t.Errorf("a server (%v) gives %v", server, given)
		}
	}
}

func TestOnlyTheRightBytesAreKept(t *testing.T) {
	store, layer := newStore(t), describe(ocispec.MediaTypeImageLayer, "right")
	for _, given := range []string{"wrong", "rig", ""} {
		err := keep(t.Context(), store, layer, giving(given))
		if left, _ := store.ListStatuses(t.Context()); err == nil || len(left) > 0 {
			t.Errorf("%q gives %v, and leaves %v", given, err, left)
		}
	}
	must(t, keep(t.Context(), store, layer, giving("right")))
	must(t, keep(t.Context(), store, layer, nil))
}

func TestWhichPullIsAnonymous(t *testing.T) {
	own, users := t.TempDir(), t.TempDir()
	for _, path := range []string{own + "/mirrored.test/" + contract.AnonymousMark, own + "/login.test/hosts.toml", users + "/theirs.test/client.cert"} {
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, nil, 0o600))
	}
	for registry, want := range map[string]bool{"docker.io": true, "mirrored.test": true, "login.test": false, "theirs.test": false} {
		if isAnonymous([]string{own, users}, registry) != want {
			t.Errorf("%s: want %v", registry, want)
		}
	}
}

func TestTheNewestImportThatFitsCounts(t *testing.T) {
	at := func(hour int) time.Time { return time.Unix(int64(hour)*3600, 0) }
	if server, err := newest(map[string]imported{"a": {At: at(1), Fits: true}, "b": {At: at(2), Fits: true}, "c": {At: at(3)}}); server != "b" || err != nil {
		t.Errorf("got %q, %v", server, err)
	}
	if _, err := newest(map[string]imported{"c": {At: at(3)}}); err == nil {
		t.Error("another platform's is not told of")
	}
}
