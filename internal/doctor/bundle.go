package doctor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"muster/internal/clock"
	"muster/internal/state"
)

// logTail is how much of each log goes into a bundle.
const logTail = 1 << 20

// Bundle is a support archive. It is built from a list of what may go in: no key,
// kubeconfig, config file or etcd data is ever read.
type Bundle struct {
	Paths state.Paths
	// Reports become NAME.json.
	Reports map[string]any
	// Secrets are texts to strike out wherever they appear.
	Secrets []string
}

// secretShapes strikes out what a component might have logged against its own rules.
var secretShapes = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)` +
	`|muster\d+-[a-z]+-[a-z2-7]{16,}(-[0-9a-f]+)?` + // generated tokens
	`|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*` + // service-account tokens
	`|//[^\s/@"]+@`) // passwords in URLs

func (b Bundle) scrub(data []byte) []byte {
	const struck = "[removed]"
	for _, secret := range b.Secrets {
		if secret == "" {
			continue
		}
		inJSON, _ := json.Marshal(secret)
		for _, quoted := range []string{string(inJSON), strconv.Quote(secret), `"` + secret + `"`} {
			data = bytes.ReplaceAll(data, []byte(quoted[1:len(quoted)-1]), []byte(struck))
		}
	}
	return secretShapes.ReplaceAll(data, []byte(struck))
}

// Write writes the archive, a gzipped tar, to path.
func (b Bundle) Write(ctx context.Context, path string) error {
	files := hostFacts(ctx)
	for name, report := range b.Reports {
		data, err := json.MarshalIndent(report, "", "  ")
		if err != nil {
			return err
		}
		files[name+".json"] = data
	}
	logs, _ := os.ReadDir(b.Paths.Logs())
	for _, log := range logs {
		files["logs/"+log.Name()] = tail(filepath.Join(b.Paths.Logs(), log.Name()))
	}

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		data := b.scrub(files[name])
		if err := archive.WriteHeader(&tar.Header{Name: "muster-bundle/" + name, Mode: 0o600, Size: int64(len(data)), ModTime: clock.Now()}); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	if err := errors.Join(archive.Close(), compressor.Close()); err != nil {
		return err
	}
	return state.WriteFile(path, packed.Bytes())
}

// hostFacts describes the machine. What cannot be read says so in its place.
func hostFacts(ctx context.Context) map[string][]byte {
	files := map[string][]byte{}
	for _, path := range []string{"/etc/os-release", "/etc/resolv.conf", "/proc/version", "/proc/meminfo", "/proc/cgroups"} {
		files["host/"+filepath.Base(path)] = tail(path)
	}
	for name, words := range map[string][]string{
		"addresses": {"ip", "-d", "address"},
		"routes":    {"ip", "route", "show", "table", "all"},
		"nftables":  {"nft", "list", "ruleset"},
	} {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		output, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput()
		cancel()
		if err != nil {
			output = fmt.Appendf(output, "%s: %v\n", words[0], err)
		}
		files["host/"+name] = output
	}
	return files
}

func tail(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return []byte(err.Error())
	}
	defer file.Close()
	// A file that is shorter than that stays at its start.
	_, _ = file.Seek(-logTail, io.SeekEnd)
	data, _ := io.ReadAll(io.LimitReader(file, logTail))
	return data
}
