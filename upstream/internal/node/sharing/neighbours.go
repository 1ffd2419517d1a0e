package sharing

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	records "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/contract"
)

const (
	// neighbourPatience is what one that is off costs a pull. It is then left out for silentRest.
	neighbourPatience, silentRest = 2 * time.Second, 2 * time.Minute
	// longestWait is for a neighbour that is pulling the same image.
	longestWait, waitPoll = 5 * time.Minute, 250 * time.Millisecond
	// A neighbour that sends less than slowestRate bytes a second is no better than the registry.
	slowestRate  = 256 << 10
	registryTime = 15 * time.Second
)

// stage is how far a pull has come.
type stage string

const (
	asking  stage = "asking"
	pulling stage = "pulling"
)

// hostsDir is where containerd finds the registry's settings, if anywhere.
func hostsDir(roots []string, registry string) (string, error) {
	for _, root := range roots {
		if dir, err := config.HostDirFromRoot(root)(registry); !errdefs.IsNotFound(err) {
			return dir, err
		}
	}
	return "", errdefs.ErrNotFound
}

// isAnonymous reports whether the node itself offers the registry no credential. Settings that Muster did not write may hold one.
func isAnonymous(roots []string, registry string) bool {
	dir, err := hostsDir(roots, registry)
	if err != nil {
		return errdefs.IsNotFound(err)
	}
	_, err = os.Stat(filepath.Join(dir, contract.AnonymousMark))
	return err == nil
}

func (s *shelf) setStage(name string, now stage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pulls == nil {
		s.pulls = map[string]stage{}
	}
	if s.pulls[name] = now; now == "" {
		delete(s.pulls, name)
	}
}

// isAhead reports whether a neighbour is to pull first, since none has the image. Of those that ask at the same time, that is the one with the lowest ID.
func isAhead(self string, offers map[string]offer) (ahead bool) {
	for id, said := range offers {
		if said.Has {
			return false
		}
		ahead = ahead || said.Stage == pulling || said.Stage == asking && id < self
	}
	return ahead
}

func (s *service) askNeighbours(ctx context.Context, name string, ids []string) map[string]offer {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		since, silent := s.silent.Load(id)
		return silent && time.Since(since.(time.Time)) < silentRest
	})
	began := time.Now()
	offers, _ := askAll[offer](ctx, s.members, ids, "/offer?name="+url.QueryEscape(name), neighbourPatience)
	for _, id := range ids {
		if _, answered := offers[id]; !answered && time.Since(began) >= neighbourPatience {
			s.silent.Store(id, time.Now())
		}
	}
	return offers
}

// takeFromNeighbours puts what it can of the image into the store. It cannot fail, as containerd fetches the rest. Call ended after that.
func (s *service) takeFromNeighbours(ctx context.Context, name reference.Named, neighbours []string) (ended func()) {
	s.shelf.setStage(name.String(), asking)
	var offers map[string]offer
	for began := time.Now(); ; time.Sleep(waitPoll) {
		if offers = s.askNeighbours(ctx, name.String(), neighbours); !isAhead(s.config.Self, offers) || time.Since(began) > longestWait {
			break
		}
	}
	s.shelf.setStage(name.String(), pulling)
	if maps.DeleteFunc(offers, func(_ string, said offer) bool { return len(said.Blobs) == 0 }); len(offers) > 0 {
		if err := s.borrow(ctx, name.String(), offers); err != nil {
			log.G(ctx).WithError(err).Debug("no layers are taken from neighbours")
		}
	}
	return func() { s.shelf.setStage(name.String(), "") }
}

// borrow has the registry say what the name means, so a neighbour can give only the right bytes or none.
func (s *service) borrow(ctx context.Context, name string, offers map[string]offer) error {
	resolver := docker.NewResolver(docker.ResolverOptions{Hosts: config.ConfigureHosts(ctx, config.HostOptions{
		HostDir: func(registry string) (string, error) { return hostsDir(s.config.HostsDirs, registry) },
	})})
	resolving, cancel := context.WithTimeout(ctx, registryTime)
	defer cancel()
	_, target, err := resolver.Resolve(resolving, name)
	if err != nil {
		return err
	}
	registry, err := resolver.Fetcher(ctx, name)
	if err != nil {
		return err
	}
	store := s.client.ContentStore()
	fetch := records.HandlerFunc(func(ctx context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		// The order of a map spreads the load.
		for id, said := range offers {
			if !slices.Contains(said.Blobs, brief(blob.Digest)) {
				continue
			}
			fetching, cancel := context.WithTimeout(ctx, registryTime+time.Duration(blob.Size/slowestRate)*time.Second)
			err := s.members.fetch(fetching, store, id, blob)
			if cancel(); err == nil {
				return nil, nil
			} else if !errors.Is(err, errNotShared) {
				log.G(ctx).WithError(err).Warnf("the member %s has failed to give %s", id, blob.Digest)
				delete(offers, id)
			}
		}
		// Only a manifest tells which layers there are.
		if records.IsIndexType(blob.MediaType) || records.IsManifestType(blob.MediaType) {
			fetching, cancel := context.WithTimeout(ctx, registryTime)
			defer cancel()
			return nil, keep(fetching, store, blob, func() (io.ReadCloser, error) { return registry.Fetch(fetching, blob) })
		}
		return nil, nil
	})
	return records.Walk(ctx, records.Handlers(fetch, s.ownParts()), target)
}
