package sharing

import (
	"context"
	"fmt"
	"net/url"
	"time"

	records "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"muster/upstream/internal/node/images"
)

const (
	// borrowedLabel has the digest that a name got from a server.
	borrowedLabel  = "muster/from-server"
	serverPatience = 10 * time.Second
)

// otherPlatform is why an image that has been imported is of no use here.
type otherPlatform struct{}

func (otherPlatform) Error() string {
	return "a server has imported this image, but not for " + platforms.Format(platforms.DefaultSpec())
}

// newest picks the latest import that fits. It fails if there are only others.
func newest(answers map[string]imported) (server string, _ error) {
	for id, answer := range answers {
		if best := answers[server]; answer.Fits && (server == "" || answer.At.After(best.At) || answer.At.Equal(best.At) && id < server) {
			server = id
		}
	}
	if server == "" && len(answers) > 0 {
		return "", otherPlatform{}
	}
	return server, nil
}

// takeImported returns the image's ID, or nothing if no server has it.
func (s *service) takeImported(ctx context.Context, name reference.Named, servers []string) (id string, _ error) {
	question := url.Values{"name": {name.String()}, "platform": {platforms.Format(platforms.DefaultSpec())}}
	answers, failures := askAll[imported](ctx, s.members, servers, "/imported?"+question.Encode(), serverPatience)
	record, absent := s.client.ImageService().Get(ctx, name.String())
	server, err := newest(answers)
	if server == "" {
		// While its server is away, the name must not come to mean whatever a registry has under it.
		if absent == nil && (len(failures) > 0 || len(servers) == 0) && record.Labels[borrowedLabel] == record.Target.Digest.String() {
			return s.awaitKnown(ctx, record)
		}
		return "", err
	}
	target, store := answers[server].Target, s.client.ContentStore()
	if digested, ok := name.(reference.Digested); ok && digested.Digest() != target.Digest {
		return "", fmt.Errorf("the server offers %.80s in its place", target.Digest)
	}
	if absent == nil && record.Target.Digest == target.Digest {
		return s.awaitKnown(ctx, record)
	}
	fetch := records.HandlerFunc(func(ctx context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		return nil, s.members.fetch(ctx, store, server, blob)
	})
	if err := records.Walk(ctx, records.Handlers(fetch, s.ownParts()), target); err != nil {
		return "", err
	}
	// The images folder would take an image that has lost its pin for one that is gone, and import it over this one.
	kept := map[string]string{borrowedLabel: target.Digest.String()}
	if pin := record.Labels[images.PinnedLabel]; pin != "" {
		kept[images.PinnedLabel], kept[images.ImportedLabel] = pin, "replaced"
	}
	record = records.Image{Name: name.String(), Target: target, Labels: kept}
	if err := images.Install(ctx, s.client, record, s.config.Snapshotter); err != nil {
		return "", err
	}
	return s.awaitKnown(ctx, record)
}

// ownParts leads from an index or a manifest to what this machine needs of it.
func (s *service) ownParts() records.HandlerFunc {
	platform := platforms.Default()
	return records.LimitManifests(records.FilterPlatforms(records.ChildrenHandler(s.client.ContentStore()), platform), platform, 1)
}

// awaitKnown returns once the CRI has noticed the record, which it learns of by an event.
func (s *service) awaitKnown(ctx context.Context, record records.Image) (id string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, serverPatience)
	defer cancel()
	config, err := record.Config(ctx, s.client.ContentStore(), platforms.Default())
	for ; err == nil; time.Sleep(10 * time.Millisecond) {
		var known *cri.ImageStatusResponse
		if known, err = s.containerd.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: record.Name}}); known.GetImage().GetId() == config.Digest.String() {
			return config.Digest.String(), nil
		}
	}
	return "", err
}
