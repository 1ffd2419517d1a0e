// Package vault is the format of volumes' backups, which docs/volume-backups.md specifies, and the places that keep them.
package vault

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/chacha20poly1305"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/tree"
)

// Format is the version of all that a vault holds.
const Format = 1

// LabelFile is where a vault's folder has its Label.
const LabelFile = "label.json"

const (
	packsFolder     = "packs"
	snapshotsFolder = "snapshots"
	timeInName      = "20060102T150405.000Z"
)

// Label says whose backups a vault holds. It is not secret, and the key depends on all of it, so a changed label opens nothing.
type Label struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	// Claim is NAMESPACE/NAME.
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
	// Member is the ID of the node that had the volume, which is the only agent that ever sees the key.
	Member string `json:"member"`
	// Recipient is the public half of the recovery key.
	Recipient string `json:"recipient"`
}

func (l Label) text() string {
	return fmt.Sprintf("muster volume %d\n%s\n%s\n%s\n%s\n%s\n", l.Format, l.Cluster, l.Claim, l.Volume, l.Member, l.Recipient)
}

// Folder is the vault's name in a Store.
func (l Label) Folder() string {
	return fmt.Sprintf("%s-%.8x", l.Volume, sha256.Sum256([]byte(l.text())))
}

// Key opens one vault. Its first half encrypts, and its second names chunks.
type Key []byte

// KeySize is the length of a Key.
const KeySize = 2 * chacha20poly1305.KeySize

// String keeps it out of logs.
func (Key) String() string { return "[a volume's key]" }

// Key derives the vault's from the recovery key.
func (l Label) Key(keys backup.Keys) (Key, error) {
	if l.Format != Format {
		return nil, finding.New(finding.VersionSkew, "the backups of %.320s have format %d, and this Muster reads %d", l.Claim, l.Format, Format).WithFix("use a newer Muster")
	}
	recovery := keys.Only(l.Recipient)
	if recovery == nil {
		return nil, finding.New(finding.RecoveryKeyWrong, "the backups of %.320s are encrypted to a recovery key that is not at hand", l.Claim).With("its public half", "%.80s", l.Recipient)
	}
	return hkdf.Key(sha256.New, []byte(recovery[0].String()), nil, l.text(), KeySize)
}

// Vault is one volume's backups in one place.
type Vault struct {
	Store  Store
	Folder string
	Key    Key
}

// Create puts the label in place, unless it is there.
func Create(ctx context.Context, store Store, label Label) error {
	text, err := json.MarshalIndent(label, "", "  ")
	if err != nil {
		return err
	}
	return store.Write(ctx, label.Folder()+"/"+LabelFile, append(text, '\n'))
}

func (v Vault) packName(pack uint64) string {
	return fmt.Sprintf("%s/%s/%016x", v.Folder, packsFolder, pack)
}

func (v Vault) snapshotName(taken time.Time) string {
	return v.Folder + "/" + snapshotsFolder + "/" + taken.UTC().Format(timeInName)
}

// codec compresses and encrypts. It is for one goroutine.
type codec struct {
	key     Key
	encoder *zstd.Encoder
	decoder *zstd.Decoder
	scratch []byte
}

func (c *codec) id(content []byte) tree.ID {
	mac := hmac.New(sha256.New, c.key[chacha20poly1305.KeySize:])
	mac.Write(content)
	return tree.ID(mac.Sum(nil))
}

// seal appends the content, which then opens only under that name.
func (c *codec) seal(to, content, name []byte) (_ []byte, err error) {
	if c.encoder == nil {
		if c.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(tree.LargestPiece), zstd.WithEncoderCRC(false)); err != nil {
			return nil, err
		}
	}
	cipher, err := chacha20poly1305.NewX(c.key[:chacha20poly1305.KeySize])
	if err != nil {
		return nil, err
	}
	var nonce [chacha20poly1305.NonceSizeX]byte
	_, _ = rand.Read(nonce[:]) // documented never to fail
	c.scratch = c.encoder.EncodeAll(content, c.scratch[:0])
	return cipher.Seal(append(to, nonce[:]...), nonce[:], c.scratch, name), nil
}

func (c *codec) open(to, sealed, name []byte) (_ []byte, err error) {
	if c.decoder == nil {
		if c.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(LargestFile)); err != nil {
			return nil, err
		}
	}
	cipher, err := chacha20poly1305.NewX(c.key[:chacha20poly1305.KeySize])
	if err != nil {
		return nil, err
	}
	if len(sealed) < cipher.NonceSize() {
		return nil, io.ErrUnexpectedEOF
	}
	if c.scratch, err = cipher.Open(c.scratch[:0], sealed[:cipher.NonceSize()], sealed[cipher.NonceSize():], name); err != nil {
		return nil, err
	}
	return c.decoder.DecodeAll(c.scratch, to)
}

// Snapshot is one backup. It names all that it needs, so that none depends on another.
type Snapshot struct {
	Taken time.Time `json:"taken"`
	// Manual is set on one that a person asked for.
	Manual bool `json:"manual,omitempty"`
	// Class and Capacity are those of the volume.
	Class    string `json:"class"`
	Capacity string `json:"capacity"`
	Files    int64  `json:"files"`
	Bytes    int64  `json:"bytes"`
	// List is where the list of files is kept.
	List  []tree.Piece    `json:"list"`
	Packs map[uint64]Pack `json:"packs"`
}

// Pack is how large one is, and how much of that a snapshot uses.
type Pack struct {
	Size int64 `json:"size"`
	Used int64 `json:"used"`
}

func (v Vault) damaged(format string, args ...any) *finding.Finding {
	return finding.New(finding.BackupDamaged, format, args...).WithFix("use another backup; while the volume itself is well, take a new one with the flag --full")
}

// Snapshot reads the one that was taken then.
func (v Vault) Snapshot(ctx context.Context, taken time.Time) (s Snapshot, _ error) {
	name := v.snapshotName(taken)
	sealed, err := v.Store.Read(ctx, name, 0, 0)
	if err != nil {
		return s, err
	}
	text, err := (&codec{key: v.Key}).open(nil, sealed, []byte(name))
	if err != nil || json.Unmarshal(text, &s) != nil || slices.ContainsFunc(s.List, isOutsize) {
		return s, v.damaged("%s is damaged, or was not written with this key", name)
	}
	s.Taken = taken
	return s, nil
}

func isOutsize(p tree.Piece) bool {
	return p.Size < 0 || p.Size > tree.LargestPiece || p.Stored <= 0 || p.Stored > 2*tree.LargestPiece || p.Offset < 0 || p.Offset > LargestFile
}

// packs returns the size of each that the store has.
func (v Vault) packs(ctx context.Context) (map[uint64]int64, error) {
	files, err := v.Store.List(ctx, v.Folder+"/"+packsFolder)
	sizes := map[uint64]int64{}
	for _, file := range files {
		var pack uint64
		if _, err := fmt.Sscanf(file.Name, "%016x", &pack); err == nil {
			sizes[pack] = file.Size
		}
	}
	return sizes, err
}

// CheckPacks fails unless the store has each pack that the snapshot needs, at its size.
func (v Vault) CheckPacks(ctx context.Context, s Snapshot) error {
	sizes, err := v.packs(ctx)
	for id, pack := range s.Packs {
		if err == nil && sizes[id] != pack.Size {
			return v.damaged("%s has %d bytes, and should have %d", v.packName(id), sizes[id], pack.Size)
		}
	}
	return err
}
