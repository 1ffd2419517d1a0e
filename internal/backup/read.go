package backup

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"muster/internal/finding"
	"muster/internal/state"
)

// ExtractTo reads a whole backup, checks all of it, and writes its snapshot to
// snapshotPath. That file is made only once a key has opened the backup, and is
// removed on failure. The name is for findings.
func ExtractTo(source io.Reader, name string, keys Keys, snapshotPath string) (Contents, error) {
	in := &watchedReader{Reader: source}
	payload, opened, err := decrypt(in, name, keys)
	if err != nil {
		return Contents{}, in.explain(name, err)
	}
	file, err := os.OpenFile(snapshotPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return Contents{}, state.ExplainWrite(snapshotPath, err)
	}
	out := &watchedWriter{Writer: file}
	contents, err := unpack(payload, opened, out)
	if failure := errors.Join(out.err, file.Close()); failure != nil {
		err = state.ExplainWrite(snapshotPath, failure)
	} else if err != nil {
		err = in.explain(name, damaged(name, err))
	}
	if err != nil {
		_ = os.Remove(snapshotPath)
		return Contents{}, err
	}
	return contents, nil
}

func damaged(name string, cause error) *finding.Finding {
	return finding.New(finding.BackupDamaged, "%s is cut short or altered", name).With("error", "%.200s", cause.Error())
}

func decrypt(source io.Reader, name string, keys Keys) (io.Reader, label, error) {
	bounded := &io.LimitedReader{R: source, N: largestHeader}
	reader := opener{keys: keys}
	payload, err := age.Decrypt(bounded, &reader)
	bounded.N = math.MaxInt64
	found := reader.label
	_, noKeyFits := errors.AsType[*age.NoIdentityMatchError](err)
	switch {
	case found.format < 1:
		err = finding.New(finding.BackupDamaged, "%s is not a Muster backup, or its start is damaged", name)
	case found.format > Format && (err == nil || noKeyFits):
		err = finding.New(finding.VersionSkew, "%s has format %d, and this Muster reads up to %d", name, found.format, Format).
			WithFix("open it with a Muster as new as the one that wrote it")
	case noKeyFits && !keys.Has(found.recipient):
		err = finding.New(finding.RecoveryKeyWrong, "no recovery key at hand opens %s", name).
			With("cluster", "%.64s", found.clusterID).With("needs", "the key whose public half is %.64s", found.recipient).With("keys tried", "%d", len(keys))
	case err != nil:
		err = damaged(name, err)
	case found.recipient != reader.fitted:
		err = damaged(name, errors.New("its header names another key than the one that opens it"))
	}
	return payload, found, err
}

func unpack(payload io.Reader, opened label, snapshot io.Writer) (Contents, error) {
	decompressed, err := zstd.NewReader(payload, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window), zstd.WithDecoderLowmem(false))
	if err != nil {
		return Contents{}, err
	}
	defer decompressed.Close()
	small, sums, err := readEntries(tar.NewReader(decompressed), snapshot)
	if err != nil {
		return Contents{}, err
	}
	// Only the end of the stream shows that nothing was cut off or appended.
	if _, err := io.ReadFull(decompressed, make([]byte, 1)); err == nil {
		return Contents{}, errors.New("something follows the archive")
	} else if err != io.EOF {
		return Contents{}, err
	}
	return assemble(small, sums, opened)
}

// readEntries copies out the snapshot, and returns the other entries and the checksums of all.
func readEntries(archive *tar.Reader, snapshot io.Writer) (map[string][]byte, map[string]Checksum, error) {
	small, sums := map[string][]byte{}, map[string]Checksum{}
	for room := int64(largestRest); len(sums) < mostEntries; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return small, sums, nil
		}
		if err != nil {
			return nil, nil, err
		}
		name := header.Name
		inPKI, isKey := strings.CutPrefix(name, pkiFolder)
		known := name == snapshotEntry || name == keysEntry || name == manifestEntry || isKey && keyPath().MatchString(inPKI)
		if _, again := sums[name]; again || !known || header.Typeflag != tar.TypeReg {
			return nil, nil, fmt.Errorf("the entry %.80q does not belong in a backup", name)
		}
		switch {
		case name == snapshotEntry && header.Size <= largestSnapshot:
			sums[name], err = copySumming(snapshot, archive)
		case name != snapshotEntry && header.Size <= room:
			var content bytes.Buffer
			sums[name], err = copySumming(&content, archive)
			small[name], room = content.Bytes(), room-header.Size
		default:
			err = fmt.Errorf("the entry %q is too large, at %d bytes", name, header.Size)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, fmt.Errorf("it has %d entries or more", mostEntries)
}

func assemble(small map[string][]byte, sums map[string]Checksum, opened label) (Contents, error) {
	contents := Contents{Keys: map[string][]byte{}}
	manifest := &contents.Manifest
	if err := json.Unmarshal(small[manifestEntry], manifest); err != nil {
		return contents, fmt.Errorf("its manifest cannot be read: %w", err)
	}
	delete(sums, manifestEntry)
	switch {
	case manifest.Format != opened.format || manifest.ClusterID != opened.clusterID || !clusterID().MatchString(manifest.ClusterID):
		return contents, errors.New("its manifest contradicts its header")
	case !maps.Equal(sums, manifest.Files):
		return contents, errors.New("its entries do not have the checksums in its manifest")
	case manifest.SnapshotSize() == 0:
		return contents, errors.New("it holds no snapshot")
	}
	for name, data := range small {
		if inPKI, isKey := strings.CutPrefix(name, pkiFolder); isKey {
			if _, clash := small[path.Dir(name)]; clash {
				return contents, fmt.Errorf("%s is both a file and a folder", path.Dir(name))
			}
			contents.Keys[inPKI] = data
		}
	}
	// Any node knows the public half and could encrypt to it. Only a server could also put the secret half inside.
	contents.RecoveryKeys, _ = parseKeys(small[keysEntry])
	if !contents.RecoveryKeys.Has(opened.recipient) {
		return contents, errors.New("it was not written by a holder of its recovery key")
	}
	return contents, nil
}

// watchedReader keeps its source's own failure, which the layers above it would report as damage.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	if err != nil && err != io.EOF {
		w.err = err
	}
	return n, err
}

func (w *watchedReader) explain(name string, otherwise error) error {
	if w.err == nil {
		return otherwise
	}
	if diagnosed, ok := errors.AsType[*finding.Finding](w.err); ok {
		return diagnosed
	}
	return finding.New(finding.BackupDamaged, "%s cannot be read", name).With("error", "%v", w.err)
}

// watchedWriter is watchedReader for the other end.
type watchedWriter struct {
	io.Writer
	err error
}

func (w *watchedWriter) Write(data []byte) (n int, err error) {
	n, w.err = w.Writer.Write(data)
	return n, w.err
}
