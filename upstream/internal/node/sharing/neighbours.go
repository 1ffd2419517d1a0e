package sharing

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	records "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/contract"
)

const (
	// A neighbour that sends less than slowestRate bytes a second is no better than the registry.
	slowestRate  = 256 << 10
	registryTime = 15 * time.Second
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

// takeFromNeighbours puts what it can of the image into the store. It cannot fail, as containerd fetches the rest. Call ended after that.
func (s *service) takeFromNeighbours(ctx context.Context, name string, neighbours []string) (ended func()) {
	resolver := docker.NewResolver(docker.ResolverOptions{Hosts: config.ConfigureHosts(ctx, config.HostOptions{
		HostDir: func(registry string) (string, error) { return hostsDir(s.config.HostsDirs, registry) },
	})})
	// The registry says what the name means, so a neighbour can give only the right bytes or none.
	var target ocispec.Descriptor
	meaning := sync.OnceValues(func() (_ digest.Digest, err error) {
		resolving, cancel := context.WithTimeout(ctx, registryTime)
		defer cancel()
		_, target, err = resolver.Resolve(resolving, name)
		return target.Digest, err
	})
	own := s.shelf.pulls.begin(name)
	if offers := s.awaitTurn(ctx, own, neighbours, meaning); len(offers) > 0 {
		if err := s.borrow(ctx, resolver, name, target, offers); err != nil {
			log.G(ctx).WithError(err).Debug("no layers are taken from neighbours")
		}
	}
	return func() { s.shelf.pulls.end(own) }
}

func (s *service) borrow(ctx context.Context, resolver remotes.Resolver, name string, target ocispec.Descriptor, offers map[string]offer) error {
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
