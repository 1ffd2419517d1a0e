// Package images imports and lists containerd's images for the supervisor, which
// does not link containerd. The outcome is one JSON object on standard output.
package images

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"muster/contract"
)

const (
	// Namespace is the CRI's.
	Namespace = "k8s.io"
	// PinnedLabel keeps the kubelet from collecting an image.
	PinnedLabel = "io.cri-containerd.pinned"
	pinnedValue = "pinned"
	// ImportedLabel has the digest that a name got from an archive. A pull may move the name, and leaves its labels.
	ImportedLabel = "muster/imported"
)

// Main runs "list SOCKET", or "import SOCKET SNAPSHOTTER" on the archive that
// standard input holds.
func Main() error {
	var action func(context.Context, *containerd.Client) ([]contract.Image, error)
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "list":
		action = list
	case len(args) == 3 && args[0] == "import":
		action = func(ctx context.Context, client *containerd.Client) ([]contract.Image, error) {
			return importArchive(ctx, client, os.Stdin, args[2])
		}
	default:
		return errors.New("usage: images list SOCKET | images import SOCKET SNAPSHOTTER < ARCHIVE")
	}
	ctx, stop := signal.NotifyContext(namespaces.WithNamespace(context.Background(), Namespace), syscall.SIGTERM)
	defer stop()
	return json.NewEncoder(os.Stdout).Encode(perform(ctx, os.Args[2], action))
}

func perform(ctx context.Context, socket string, action func(context.Context, *containerd.Client) ([]contract.Image, error)) contract.ImagesOutcome {
	client, err := containerd.New(socket)
	if err != nil {
		return contract.ImagesOutcome{Error: err.Error(), Cause: contract.RuntimeUnavailable}
	}
	defer func() { _ = client.Close() }()
	found, err := action(ctx, client)
	if err == nil {
		return contract.ImagesOutcome{Images: found}
	}
	return contract.ImagesOutcome{Images: found, Error: err.Error(), Cause: causeOf(err)}
}

func causeOf(err error) string {
	switch {
	case errdefs.IsUnavailable(err), errdefs.IsCanceled(err), status.Code(err) == codes.Unavailable:
		return contract.RuntimeUnavailable
	case errors.Is(err, errWindow):
		return contract.WindowTooLarge
	// containerd's API has no code for a full disk: only the errno's text crosses it.
	case strings.Contains(err.Error(), syscall.ENOSPC.Error()), strings.Contains(err.Error(), syscall.EDQUOT.Error()):
		return contract.DiskFull
	}
	return ""
}
