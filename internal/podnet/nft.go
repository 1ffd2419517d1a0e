package podnet

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"muster/internal/finding"
)

const nftTimeout = 30 * time.Second

// tool finds a system program even when PATH lacks the sbin directories, as after su.
func tool(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return name
}

// toolPath is the PATH of a child that runs nft.
func toolPath() string { return "PATH=" + filepath.Dir(tool("nft")) + ":/usr/sbin:/usr/bin:/sbin:/bin" }

func runNFT(script string) error {
	_, err := nft(script, "--file", "-")
	return err
}

func nft(input string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), nftTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, tool("nft"), args...)
	command.Env = []string{}
	command.Stdin = strings.NewReader(input)
	output, err := command.Output()
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return nil, finding.New(finding.HostUnsupported, "the program nft is not installed").WithFix("install the nftables package")
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		firstLine, _, _ := bytes.Cut(exit.Stderr, []byte("\n"))
		return nil, finding.New(finding.HostUnsupported, "nft refuses the pod network's rules").
			With("error", "%v: %s", err, firstLine).
			WithFix("use nftables 1.0.1 or later, on a kernel of 5.13 or later that has nf_tables with NAT")
	}
	return output, err
}
