package main

import (
	"context"
	"os/exec"
)

// download weighs the binary under gzip, as a release's tarball holds it.
func download(ctx context.Context, b *run) error {
	compressed, err := exec.CommandContext(ctx, "gzip", "--stdout", "--", b.binary).Output()
	if err != nil {
		return err
	}
	b.results.add("download", "MB", "muster", float64(len(compressed))/1e6)
	b.results.setLimit("download", 90)
	return nil
}
