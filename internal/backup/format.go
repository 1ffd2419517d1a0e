// Package backup writes and reads the one file that a cluster needs to return on
// an empty machine, and keeps such files in a directory or in S3.
//
// A backup is a tar archive, compressed with zstd and encrypted with age. It holds
// etcd's snapshot, the PKI folder, the recovery keys and, last, the manifest.
package backup

import (
	"errors"
	"io"
	"strconv"
	"time"

	"muster/internal/pattern"

	"filippo.io/age"
)

// Format is the version of the file.
const Format = 1

// The entries of the archive.
const (
	snapshotEntry = "etcd.db"
	pkiFolder     = "pki/"
	keysEntry     = "recovery-keys.txt"
	manifestEntry = "manifest.json"
)

// The limits of what is read.
const (
	largestHeader   = 16 << 10
	largestSnapshot = 64 << 30
	// largestRest holds for all that is not the snapshot, since that is kept in memory.
	largestRest = 16 << 20
	mostEntries = 4096
	window      = 4 << 20
)

// keyPath matches what may lie in the PKI folder. No part starts with a dot, so none leads out of it.
var keyPath = pattern.Lazy(`^(\w[\w.-]{0,127}/)?\w[\w.-]{0,127}$`)

var clusterID = pattern.Lazy(`^[\w-]{1,64}$`)

// Manifest describes a backup.
type Manifest struct {
	Format     int       `json:"format"`
	ClusterID  string    `json:"clusterID"`
	Generation string    `json:"generation"`
	Created    time.Time `json:"created"`
	// Server is the name of the one that took the backup.
	Server     string `json:"server"`
	Muster     string `json:"muster"`
	Kubernetes string `json:"kubernetes"`
	// Arguments are those of that server's control plane. They may hold secrets.
	Arguments map[string][]string `json:"arguments,omitempty"`
	// Files has every other entry of the archive.
	Files map[string]Checksum `json:"files,omitempty"`
}

// Checksum identifies the content of an entry.
type Checksum struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// SnapshotSize is the size of etcd's snapshot, in bytes.
func (m Manifest) SnapshotSize() int64 { return m.Files[snapshotEntry].Size }

// Contents is all of a backup but the snapshot.
type Contents struct {
	Manifest Manifest
	// Keys is the PKI folder, by slash-separated path.
	Keys map[string][]byte
	// RecoveryKeys are the cluster's own.
	RecoveryKeys Keys
}

const labelType = "muster-backup"

// label is what a backup says of itself without a key. It is a stanza in age's
// header, which age authenticates and otherwise ignores.
type label struct {
	format               int
	clusterID, recipient string
}

// Wrap implements age.Recipient.
func (l label) Wrap([]byte) ([]*age.Stanza, error) {
	return []*age.Stanza{{Type: labelType, Args: []string{strconv.Itoa(l.format), l.clusterID, l.recipient}}}, nil
}

// opener is an age.Identity that notes the label on its way.
type opener struct {
	keys  Keys
	label label
	// fitted is the public half of the key that opened the file.
	fitted string
}

// Unwrap implements age.Identity.
func (o *opener) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	for _, stanza := range stanzas {
		if stanza.Type == labelType && len(stanza.Args) >= 3 {
			format, _ := strconv.Atoi(stanza.Args[0])
			o.label = label{format, stanza.Args[1], stanza.Args[2]}
		}
	}
	// Every key is tried, so that an altered label is not taken for a wrong key.
	for _, key := range o.keys {
		if fileKey, err := key.Unwrap(stanzas); !errors.Is(err, age.ErrIncorrectIdentity) {
			o.fitted = key.Recipient().String()
			return fileKey, err
		}
	}
	return nil, age.ErrIncorrectIdentity
}

// readLabel returns the zero label for anything that is not a backup.
func readLabel(source io.Reader) label {
	var reader opener
	_, _ = age.Decrypt(io.LimitReader(source, largestHeader), &reader)
	return reader.label
}
