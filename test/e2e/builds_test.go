//go:build e2e && long

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"muster/internal/payload"
	"muster/internal/testkit"
	"muster/internal/version"
	"muster/test/harness"
)

func packedParts(t *testing.T) []string {
	return testkit.Must(filepath.Glob(filepath.Join(harness.Built(t, "build/"+runtime.GOARCH, "build"), "*.zip")))
}

func bareMuster(t *testing.T) string {
	return harness.Built(t, "build/"+runtime.GOARCH+"/muster", "build")
}

func releaseUnderTest(t *testing.T) version.Release {
	return payload.StampOf(harness.Binary(t)).Release
}

func pack(t *testing.T, executable string, parts []string, release version.Release) string {
	packed := filepath.Join(t.TempDir(), "muster")
	testkit.OK(t, payload.Append(packed, executable, parts, release))
	return packed
}

// buildClaiming returns a Muster with the usual programs inside, which says that it has other versions.
func buildClaiming(t *testing.T, change func(*version.Release)) string {
	bare, release := filepath.Join(t.TempDir(), "bare"), releaseUnderTest(t)
	change(&release)
	stamp := fmt.Sprintf("-s -w -X %[1]s.Muster=%s -X %[1]s.Kubernetes=%[3]s -X %[1]s.Etcd=%[4]s", "muster/internal/version", release.Muster, release.Kubernetes, release.Etcd)
	if output, err := exec.Command("go", "build", "-trimpath", "-ldflags", stamp, "-o", bare, "muster/cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return pack(t, bare, packedParts(t), release)
}

// brokenBuild is this Muster with a node program that does not start.
func brokenBuild(t *testing.T) string {
	dir, parts := t.TempDir(), packedParts(t)
	program := filepath.Join(dir, payload.Node)
	testkit.OK(t, os.WriteFile(program, []byte("#!/bin/sh\necho this build is broken >&2\nexit 1\n"), 0o755))
	// All are packed anew, as some are stored as differences from the sound program.
	for i, part := range parts {
		source := strings.TrimSuffix(part, ".zip")
		if filepath.Base(source) == payload.Node {
			source = program
		}
		parts[i] = filepath.Join(dir, filepath.Base(part))
		testkit.OK(t, payload.Compress(source, parts[i], payload.Packing{Level: 1}))
	}
	return pack(t, bareMuster(t), parts, releaseUnderTest(t))
}

// patchedBuild is this Muster with other bytes at an offset of its ELF header, and a checksum that fits them.
func patchedBuild(t *testing.T, offset int, bytes ...byte) string {
	code, bare := testkit.Must(os.ReadFile(bareMuster(t))), filepath.Join(t.TempDir(), "bare")
	copy(code[offset:], bytes)
	testkit.OK(t, os.WriteFile(bare, code, 0o755))
	return pack(t, bare, packedParts(t), releaseUnderTest(t))
}

// armBuild says that it is for ARMv7.
func armBuild(t *testing.T) string {
	const machineField, arm = 18, 40
	return patchedBuild(t, machineField, arm, 0)
}

// crashingBuild dies of a bad address as it starts.
func crashingBuild(t *testing.T) string {
	const entryField = 24
	return patchedBuild(t, entryField, 8, 0, 0, 0)
}
