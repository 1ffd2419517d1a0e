package doctor_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/doctor"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/token"
)

// bundled returns the archive's files, for a node whose kubelet has logged the text.
func bundled(t *testing.T, bundle doctor.Bundle, logged string) map[string]string {
	// With nothing on the path, the archive asks no program about this machine.
	t.Setenv("PATH", t.TempDir())
	bundle.Paths = state.Paths{Data: t.TempDir()}
	for _, path := range []string{bundle.Paths.Key(), bundle.Paths.InData("pki", "secrets-encryption.key"), bundle.Paths.InData("etcd", "db")} {
		testkit.OK(t, state.WriteFile(path, []byte("never to be read")))
	}
	testkit.OK(t, state.WriteFile(filepath.Join(bundle.Paths.Logs(), "kubelet.log"), []byte(logged)))
	path := filepath.Join(t.TempDir(), "support.tar.gz")
	testkit.OK(t, bundle.Write(t.Context(), path))
	testkit.Equal(t, testkit.Must(os.Stat(path)).Mode(), 0o600)

	files := map[string]string{}
	archive := tar.NewReader(testkit.Must(gzip.NewReader(bytes.NewReader(testkit.Must(os.ReadFile(path))))))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		testkit.OK(t, err)
		text := string(testkit.Must(io.ReadAll(archive)))
		testkit.Omits(t, text, "never to be read")
		files[strings.TrimPrefix(header.Name, "muster-bundle/")] = text
	}
}

func TestBundleStrikesWhatLooksSecret(t *testing.T) {
	generated, key := token.Generate(roster.Agent, pki.Stamp{}, nil).Reveal(), string(pki.NewKey().PEM())
	keyLine := strings.Split(key, "\n")[1]
	logged := strings.Join([]string{
		"before", generated, key, "Bearer eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJwb2QifQ.c2lnbmF0dXJl",
		"http://user:hunter2@proxy.example.com:3128", "http://user:hunter2@proxy/", "http://user:hunter2@[2001:db8::1]",
		"registry.example.com/app:1@sha256:0123", "after", key[:100],
	}, "\n")
	log := bundled(t, doctor.Bundle{Secrets: []string{""}}, logged)["logs/kubelet.log"]
	testkit.Omits(t, log, generated[14:30], keyLine, "eyJzdWIi", "hunter2")
	testkit.Contains(t, log, "before\n", "\nafter\n", "registry.example.com/app:1@sha256:0123")
}

func TestBundleStrikesEscapedSecrets(t *testing.T) {
	const secret = `rack<42>&"hunter2"\`
	files := bundled(t, doctor.Bundle{Secrets: []string{secret}, Reports: map[string]any{"status": []string{secret}}}, fmt.Sprintf("%s %[1]q", secret))
	testkit.Equal(t, files["logs/kubelet.log"], `[removed] "[removed]"`)
	testkit.HasJSON(t, files["status.json"], `["[removed]"]`)
}

func TestBundleKeepsTheEndOfALongLog(t *testing.T) {
	log := bundled(t, doctor.Bundle{}, strings.Repeat("-", 1<<20)+"last words")["logs/kubelet.log"]
	testkit.Equal(t, len(log), 1<<20)
	testkit.Equal(t, strings.TrimLeft(log, "-"), "last words")
}
