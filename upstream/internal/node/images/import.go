package images

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/contract"
)

const (
	maxArchiveSize = 256 << 30 // once decompressed
	maxIndexSize   = 4 << 20
)

// importArchive differs from containerd's own import in that a name appears only
// when its image is unpacked and fits this machine. A bad archive therefore never
// displaces a good image.
func importArchive(ctx context.Context, client *containerd.Client, r io.Reader, snapshotter string) ([]contract.Image, error) {
	ctx, release, err := client.WithLease(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = release(context.WithoutCancel(ctx)) }() // it also expires by itself

	index, err := ingest(ctx, client.ContentStore(), r)
	if err != nil {
		return nil, err
	}
	records, err := choose(index, platforms.Default())
	if err != nil {
		return nil, err
	}
	var imported []contract.Image
	var errs []error
	for _, record := range records {
		if err := Install(ctx, client, record, snapshotter); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", record.Name, err))
			continue
		}
		imported = append(imported, describe(ctx, client, record))
	}
	return imported, errors.Join(errs...)
}

func ingest(ctx context.Context, store content.Store, r io.Reader) (ocispec.Index, error) {
	var index ocispec.Index
	plain, err := decompress(r)
	if err != nil {
		return index, err
	}
	defer func() { _ = plain.Close() }()
	limited := &io.LimitedReader{R: plain, N: maxArchiveSize}
	descriptor, err := archive.ImportIndex(ctx, privateWrites{store, rand.Text()}, limited)
	switch {
	case limited.N == 0:
		return index, fmt.Errorf("it holds more than %d GiB", maxArchiveSize>>30)
	case err != nil:
		return index, err
	case descriptor.Size > maxIndexSize:
		return index, fmt.Errorf("its index is larger than %d MiB", maxIndexSize>>20)
	}
	data, err := content.ReadBlob(ctx, store, descriptor)
	if err == nil {
		err = json.Unmarshal(data, &index)
	}
	return index, err
}

// privateWrites keeps one import's unfinished writes from all others. containerd
// names a write after the file in the tar, and would resume the remains of a
// truncated archive with the bytes of a different one.
type privateWrites struct {
	content.Store
	prefix string
}

func (s privateWrites) Writer(ctx context.Context, options ...content.WriterOpt) (content.Writer, error) {
	return s.Store.Writer(ctx, append(options, func(o *content.WriterOpts) error {
		o.Ref = s.prefix + "-" + o.Ref
		return nil
	})...)
}

// choose returns the index's named images that can run on the platform, under
// the full names by which the kubelet asks for them.
func choose(index ocispec.Index, platform platforms.Matcher) ([]images.Image, error) {
	var records []images.Image
	var foreign *ocispec.Platform
	for _, manifest := range index.Manifests {
		name := cmp.Or(manifest.Annotations[images.AnnotationImageName], manifest.Annotations[ocispec.AnnotationRefName])
		if manifest.Annotations[images.AnnotationImageName] == "" && !strings.ContainsAny(name, "/:@") {
			continue // no name, or a tag with no repository
		}
		if manifest.Platform != nil && !platform.Match(*manifest.Platform) {
			foreign = manifest.Platform
			continue
		}
		full, err := reference.ParseDockerRef(name)
		if err != nil {
			return nil, fmt.Errorf("image name %q: %w", name, err)
		}
		records = append(records, images.Image{Name: full.String(), Target: manifest, Labels: map[string]string{PinnedLabel: pinnedValue, ImportedLabel: manifest.Digest.String()}})
	}
	switch {
	case len(records) > 0:
		return records, nil
	case foreign != nil:
		return nil, wrongPlatform(*foreign)
	}
	return nil, errors.New("no image in it has a name; save the image by REPOSITORY:TAG, not by its ID")
}

func wrongPlatform(p ocispec.Platform) error {
	return fmt.Errorf("it is for %s, and this machine is %s", platforms.Format(p), platforms.DefaultString())
}

// Install unpacks an image whose content is there, and then gives it its name.
func Install(ctx context.Context, client *containerd.Client, record images.Image, snapshotter string) error {
	store, platform := client.ContentStore(), platforms.Default()
	// The labels tell containerd's collector which blobs the image needs.
	children := images.SetChildrenLabels(store, images.ChildrenHandler(store))
	if err := images.Walk(ctx, images.LimitManifests(images.FilterPlatforms(children, platform), platform, 1), record.Target); err != nil {
		return err
	}
	// A server keeps what the archive has for other platforms, for the nodes that run them.
	_ = images.Walk(ctx, images.HandlerFunc(func(ctx context.Context, part ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		if found, err := children(ctx, part); err == nil && record.Labels[ImportedLabel] != "" {
			return found, nil
		}
		return nil, nil
	}), record.Target)
	// An index need not say what platform an image is for, and containerd does not look further.
	candidate := containerd.NewImage(client, record)
	spec, err := candidate.Spec(ctx)
	if err != nil {
		return err
	}
	if spec.Architecture != "" && !platform.Match(spec.Platform) {
		return wrongPlatform(spec.Platform)
	}
	// Unsynced, a power cut would leave empty files in a layer that counts as unpacked.
	durably := containerd.WithUnpackApplyOpts(diff.WithSyncFs(true))
	if err := candidate.Unpack(ctx, snapshotter, durably); err != nil {
		return err
	}
	named, err := reference.ParseNamed(record.Name)
	if err != nil {
		return err
	}
	// Pods may ask by digest. That name has no pin, so that an image can be
	// collected once its tag has moved on.
	byDigest := images.Image{Name: named.Name() + "@" + record.Target.Digest.String(), Target: record.Target}
	if _, err := client.ImageService().Create(ctx, byDigest); err != nil && !errdefs.IsAlreadyExists(err) {
		return err
	}
	_, err = client.ImageService().Create(ctx, record)
	if errdefs.IsAlreadyExists(err) {
		_, err = client.ImageService().Update(ctx, record, "target", "labels")
	}
	return err
}
