package containers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/payload"
)

// List returns the node's images, sorted by name.
func (r Runtime) List(ctx context.Context) ([]contract.Image, error) {
	result, err := r.runImages(ctx, nil, "list", r.Paths.ContainerdSocket())
	if err != nil {
		return nil, err
	}
	if result.Error != "" {
		return nil, r.notRunning(result.Error)
	}
	return append([]contract.Image{}, result.Images...), nil
}

// Import imports, unpacks and pins the images of an archive, and returns their
// names. The file "-" is standard input. With an error, the names are those that
// were imported all the same.
func (r Runtime) Import(ctx context.Context, file string) ([]string, error) {
	if file == "-" {
		return r.importFrom(ctx, "standard input", os.Stdin)
	}
	archive, err := os.Open(file)
	if err != nil {
		return nil, finding.New(finding.ImageUnreadable, "%v", err).WithFix("check the file's name and permissions")
	}
	defer func() { _ = archive.Close() }()
	return r.importFrom(ctx, file, archive)
}

func (r Runtime) importFrom(ctx context.Context, source string, archive io.Reader) ([]string, error) {
	result, err := r.runImages(ctx, archive, "import", r.Paths.ContainerdSocket(), r.snapshotter())
	if err != nil {
		return nil, err
	}
	var names []string
	for _, image := range result.Images {
		names = append(names, image.Name)
	}
	switch {
	case result.Error == "":
		return names, nil
	case result.Cause == contract.RuntimeUnavailable:
		return names, r.notRunning(result.Error)
	case result.Cause == contract.WindowTooLarge:
		return names, finding.New(finding.ImageUnreadable, "%s cannot be imported", source).With("error", "%s", result.Error).
			WithFix("on a machine with more memory, decompress it with zstd -d --long=31, and compress it again without --long")
	case result.Cause == contract.DiskFull:
		return names, finding.New(finding.DiskFull, "there is no room in %s to import %s", r.Paths.Data, source)
	}
	return names, finding.New(finding.ImageUnreadable, "%s cannot be imported", source).With("error", "%s", result.Error)
}

func (r Runtime) runImages(ctx context.Context, input io.Reader, args ...string) (contract.ImagesOutcome, error) {
	// containerd's client would wait for the socket to appear.
	if _, err := os.Stat(r.Paths.ContainerdSocket()); err != nil {
		return contract.ImagesOutcome{}, r.notRunning(err.Error())
	}
	command := exec.CommandContext(ctx, r.Programs.Path(payload.Node), args...)
	command.Args[0] = "images"
	command.Env = []string{}
	command.Stdin = input
	// Asked rather than killed, it releases what it has written so far.
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = 2 * time.Second
	var result contract.ImagesOutcome
	output, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		firstLine, _, _ := bytes.Cut(exit.Stderr, []byte("\n"))
		return result, fmt.Errorf("images %s: %w: %s", args[0], err, firstLine)
	}
	if err == nil {
		err = json.Unmarshal(output, &result)
	}
	return result, err
}
