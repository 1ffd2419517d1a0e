package images

import (
	"context"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"

	"muster/contract"
)

func list(ctx context.Context, client *containerd.Client) ([]contract.Image, error) {
	records, err := client.ImageService().List(ctx)
	if err != nil {
		return nil, err
	}
	var listed []contract.Image
	for _, record := range withoutAliases(records) {
		listed = append(listed, describe(ctx, client, record))
	}
	return listed, nil
}

func describe(ctx context.Context, client *containerd.Client, record images.Image) contract.Image {
	// An image whose content is incomplete is still worth listing, with no size.
	size, _ := containerd.NewImage(client, record).Size(ctx)
	return contract.Image{
		Name:   record.Name,
		Digest: record.Target.Digest.String(),
		Size:   size,
		Pinned: record.Labels[PinnedLabel] == pinnedValue,
	}
}

// withoutAliases keeps each image under its most telling names: the CRI also
// records it by digest and by ID.
func withoutAliases(records []images.Image) []images.Image {
	rank := func(name string) int {
		switch {
		case strings.HasPrefix(name, "sha256:"):
			return 0
		case strings.Contains(name, "@"):
			return 1
		}
		return 2
	}
	best := map[string]int{}
	for _, r := range records {
		best[r.Target.Digest.String()] = max(best[r.Target.Digest.String()], rank(r.Name))
	}
	var kept []images.Image
	for _, r := range records {
		if rank(r.Name) == best[r.Target.Digest.String()] {
			kept = append(kept, r)
		}
	}
	return kept
}
