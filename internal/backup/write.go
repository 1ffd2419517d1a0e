package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// Write streams a backup to out, encrypted to the first recovery key. It fills in
// the manifest's format and checksums.
func Write(out io.Writer, contents Contents, snapshot io.Reader, snapshotSize int64) error {
	if len(contents.RecoveryKeys) == 0 {
		return errors.New("there is no recovery key")
	}
	manifest, recipient := contents.Manifest, contents.RecoveryKeys[0].Recipient()
	manifest.Format, manifest.Files = Format, map[string]Checksum{}
	small := map[string][]byte{keysEntry: []byte(contents.RecoveryKeys.Text(manifest.ClusterID))}
	for path, data := range contents.Keys {
		if !keyPath().MatchString(path) {
			return fmt.Errorf("a backup cannot hold a key file named %q", path)
		}
		small[pkiFolder+path] = data
	}
	encrypted, err := age.Encrypt(out, recipient, label{Format, manifest.ClusterID, recipient.String()})
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressed)
	add := func(name string, content io.Reader, size int64) error {
		err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: manifest.Created})
		if err == nil {
			manifest.Files[name], err = copySumming(archive, content)
		}
		return err
	}
	if err := add(snapshotEntry, snapshot, snapshotSize); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(small)) {
		if err := add(name, bytes.NewReader(small[name]), int64(len(small[name]))); err != nil {
			return err
		}
	}
	encoded, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return err
	}
	if err := add(manifestEntry, bytes.NewReader(encoded), int64(len(encoded))); err != nil {
		return err
	}
	for _, layer := range []io.Closer{archive, compressed, encrypted} {
		if err := layer.Close(); err != nil {
			return err
		}
	}
	return nil
}

func copySumming(to io.Writer, from io.Reader) (Checksum, error) {
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(to, hash), from)
	return Checksum{size, hex.EncodeToString(hash.Sum(nil))}, err
}
