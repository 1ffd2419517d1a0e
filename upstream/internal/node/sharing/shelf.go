package sharing

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	records "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/upstream/internal/node/images"
)

const (
	// publicLabel has the digest that a name got from a pull with no credential.
	publicLabel = "muster/public"
	// mostOffered keeps an offer within largestAnswer.
	mostOffered = 1 << 15
)

// shelf is what this node gives other members: what it has pulled with no credential, and on a server what has been imported.
type shelf struct {
	records records.Store
	content content.Store
	server  bool
	pulls   pulls

	mu sync.Mutex
	// blobs has those of each image that has been looked into, by its digest.
	blobs map[digest.Digest][]digest.Digest
}

func (s *shelf) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /offer", s.tellOffer)
	for pattern, answer := range map[string]func(http.ResponseWriter, *http.Request, []records.Image){
		"GET /imported": s.tellImported, "GET /blobs/{digest}": s.giveBlob,
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if all, err := s.records.List(r.Context()); err == nil {
				answer(w, r, all)
			} else {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
	}
	return routes
}

func isPublic(record records.Image) bool {
	return record.Labels[publicLabel] == record.Target.Digest.String()
}

func (s *shelf) isImported(ctx context.Context, record records.Image) bool {
	if label, labelled := record.Labels[images.ImportedLabel]; !s.server || labelled || record.Labels[images.PinnedLabel] == "" {
		return s.server && label == record.Target.Digest.String()
	}
	// The first release left no label. What it pinned was imported, unless that has a registry for its source.
	info, err := s.content.Info(ctx, record.Target.Digest)
	return err == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(info.Labels)), func(key string) bool { return strings.HasPrefix(key, labels.LabelDistributionSource) })
}

// imported is a server's word on what a name means.
type imported struct {
	Target ocispec.Descriptor `json:"target"`
	At     time.Time          `json:"at"`
	// Fits is set if the server has all of it for the platform that was asked about.
	Fits bool `json:"fits"`
}

func (s *shelf) tellImported(w http.ResponseWriter, r *http.Request, all []records.Image) {
	name := r.FormValue("name")
	platform, err := platforms.Parse(r.FormValue("platform"))
	for _, record := range all {
		named, notNamed := reference.ParseNamed(record.Name)
		if err == nil && notNamed == nil && (name == record.Name || name == named.Name()+"@"+record.Target.Digest.String()) && s.isImported(r.Context(), record) {
			_ = json.NewEncoder(w).Encode(imported{record.Target, record.UpdatedAt, fits(r.Context(), s.content, record.Target, platforms.Only(platform))})
			return
		}
	}
	http.NotFound(w, r)
}

func fits(ctx context.Context, store content.Store, target ocispec.Descriptor, platform platforms.MatchComparer) bool {
	available, required, _, missing, err := records.Check(ctx, store, target, platform)
	if err != nil || !available || len(missing) > 0 {
		return false
	}
	// A lone manifest does not say what it is for.
	built, err := records.ConfigPlatform(ctx, store, required[0])
	return err == nil && (built.Architecture == "" || platform.Match(built))
}

// blobsOf may name some that this node has never fetched.
func (s *shelf) blobsOf(ctx context.Context, shared []records.Image) (all []digest.Digest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const mostRemembered = 1024
	if s.blobs == nil || len(s.blobs) > mostRemembered {
		s.blobs = map[digest.Digest][]digest.Digest{}
	}
	for _, image := range shared {
		blobs, known := s.blobs[image.Target.Digest]
		if !known {
			whole := true
			_ = records.Walk(ctx, records.HandlerFunc(func(ctx context.Context, part ocispec.Descriptor) ([]ocispec.Descriptor, error) {
				children, err := records.Children(ctx, s.content, part)
				if whole = whole && ctx.Err() == nil; err == nil {
					blobs = append(blobs, part.Digest)
				}
				return children, nil
			}), image.Target)
			if whole && isPublic(image) {
				s.blobs[image.Target.Digest] = blobs
			}
		}
		all = append(all, blobs...)
	}
	return all
}

// offer is a neighbour's word on what it has. One of another platform gives only Blobs, since its pull would bring other layers.
type offer struct {
	// Stage is that of its own pull of the name that was asked about.
	Stage stage `json:"stage,omitempty"`
	// Has is what that name meant when it last pulled it. A tag may have moved since.
	Has   digest.Digest `json:"has,omitempty"`
	Blobs []string      `json:"blobs"`
}

// brief is enough of a digest to know whom to ask.
func brief(blob digest.Digest) string {
	_, hex, _ := strings.Cut(blob.String(), ":")
	return hex[:min(len(hex), 12)]
}

func (s *shelf) public(ctx context.Context) []records.Image {
	all, _ := s.records.List(ctx)
	return slices.DeleteFunc(all, func(record records.Image) bool { return !isPublic(record) })
}

func meaningIn(listed []records.Image, name string) digest.Digest {
	for _, record := range listed {
		if record.Name == name {
			return record.Target.Digest
		}
	}
	return ""
}

func (s *shelf) tellOffer(w http.ResponseWriter, r *http.Request) {
	name := r.FormValue("name")
	reached := s.pulls.furthest(name)
	// A pull that had ended by then is in this listing.
	public := s.public(r.Context())
	var said offer
	if r.FormValue("platform") == platforms.DefaultString() {
		said.Stage, said.Has = reached, meaningIn(public, name)
	}
	for _, blob := range s.blobsOf(r.Context(), public) {
		said.Blobs = append(said.Blobs, brief(blob))
	}
	slices.Sort(said.Blobs)
	said.Blobs = slices.Compact(said.Blobs)
	said.Blobs = said.Blobs[:min(len(said.Blobs), mostOffered)]
	_ = json.NewEncoder(w).Encode(said)
}

func (s *shelf) giveBlob(w http.ResponseWriter, r *http.Request, all []records.Image) {
	ctx, wanted := r.Context(), digest.Digest(r.PathValue("digest"))
	shared := slices.DeleteFunc(all, func(record records.Image) bool { return !isPublic(record) && !s.isImported(ctx, record) })
	if !slices.Contains(s.blobsOf(ctx, shared), wanted) {
		http.NotFound(w, r)
		return
	}
	blob, err := s.content.ReaderAt(ctx, ocispec.Descriptor{Digest: wanted})
	if err != nil {
		http.NotFound(w, r)
		return
	}
	defer blob.Close()
	w.Header().Set("Content-Length", strconv.FormatInt(blob.Size(), 10))
	// Each read is a call to containerd.
	_, _ = io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(blob, 0, blob.Size()), make([]byte, 512<<10))
}

// publish shares the image that a pull with no credential has brought, which has that ID. Another pull may have moved the name since.
func (s *shelf) publish(ctx context.Context, name, id string) {
	record, err := s.records.Get(ctx, name)
	if err != nil || isPublic(record) {
		return
	}
	if config, err := record.Config(ctx, s.content, platforms.Default()); err == nil && config.Digest.String() == id {
		record.Labels = map[string]string{publicLabel: record.Target.Digest.String()}
		_, _ = s.records.Update(ctx, record, "labels."+publicLabel)
	}
}
