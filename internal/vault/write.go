package vault

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/finding"
	"muster/internal/tree"
)

// fullPack is the size from which a pack is sent.
const fullPack = 4 << 20

// place is where a piece is kept.
type place struct {
	pack           uint64
	offset, stored uint32
}

// Writer adds one backup to a vault. It is the tree.Keeper of that backup's passes.
type Writer struct {
	// Former is the list of files of the backup before, if there is one.
	Former tree.Tree

	ctx   context.Context
	vault Vault
	codec codec
	// sizes has the packs that this backup may use, and known what is in them.
	sizes map[uint64]int64
	known map[tree.ID]place
	// One pack fills while the one before it is sent.
	pack           uint64
	filling, spare []byte
	sending        errgroup.Group
}

// NewWriter builds on the snapshot that was taken at former, unless that is zero. It also uses
// what unfinished has sent, if that is not nil: the Writer of an attempt on this vault that failed.
func (v Vault) NewWriter(ctx context.Context, former time.Time, unfinished *Writer) (*Writer, error) {
	w := &Writer{ctx: ctx, vault: v, codec: codec{key: v.Key}, sizes: map[uint64]int64{}, known: map[tree.ID]place{}}
	w.begin()
	present, err := v.packs(ctx)
	if err == nil && !former.IsZero() {
		err = w.buildOn(former, present)
	}
	if unfinished != nil && unfinished.vault.Folder == v.Folder {
		for id, at := range unfinished.known {
			if size := unfinished.sizes[at.pack]; size > 0 && present[at.pack] == size {
				w.known[id], w.sizes[at.pack] = at, size
			}
		}
	}
	return w, err
}

func (w *Writer) buildOn(former time.Time, present map[uint64]int64) error {
	snapshot, err := w.vault.Snapshot(w.ctx, former)
	if err == nil {
		w.Former, err = w.vault.list(w.ctx, snapshot)
	}
	if finding.Is(err, finding.BackupDamaged, finding.NotFound) {
		w.Former = nil
		return nil
	}
	// What is left in a pack that is mostly outdated is sent again, so that the pack can go.
	for id, pack := range snapshot.Packs {
		if present[id] == pack.Size && 2*pack.Used >= pack.Size {
			w.sizes[id] = pack.Size
		}
	}
	eachPiece(snapshot.List, w.Former, func(p tree.Piece) {
		if w.Holds(p) {
			w.known[p.ID] = place{p.Pack, uint32(p.Offset), uint32(p.Stored)}
		}
	})
	return err
}

func eachPiece(list []tree.Piece, files tree.Tree, visit func(tree.Piece)) {
	for _, p := range list {
		visit(p)
	}
	for e, err := range files.Entries() {
		// Only a former list can be malformed, and what it cannot tell of is sent again.
		if err != nil {
			return
		}
		for _, p := range e.Pieces {
			visit(p)
		}
	}
}

func (w *Writer) begin() {
	w.pack, w.filling, w.spare = rand.Uint64(), w.spare[:0], w.filling
}

// Name implements tree.Keeper.
func (w *Writer) Name(content []byte) tree.ID { return w.codec.id(content) }

// Holds implements tree.Keeper.
func (w *Writer) Holds(p tree.Piece) bool { return p.Pack == w.pack || w.sizes[p.Pack] > 0 }

// Keep implements tree.Keeper.
func (w *Writer) Keep(content []byte) (_ tree.Piece, err error) {
	id := w.Name(content)
	at, known := w.known[id]
	if !known {
		if w.filling == nil {
			w.filling = make([]byte, 0, fullPack+tree.LargestPiece+4096)
		}
		offset := len(w.filling)
		if w.filling, err = w.codec.seal(w.filling, content, id[:]); err != nil {
			return tree.Piece{}, err
		}
		at = place{w.pack, uint32(offset), uint32(len(w.filling) - offset)}
		if w.known[id] = at; len(w.filling) >= fullPack {
			err = w.send()
		}
	}
	return tree.Piece{ID: id, Pack: at.pack, Offset: int64(at.offset), Stored: int64(at.stored)}, err
}

func (w *Writer) send() error {
	if err := w.sending.Wait(); err != nil || len(w.filling) == 0 {
		return err
	}
	name, content := w.vault.packName(w.pack), w.filling
	w.sizes[w.pack] = int64(len(content))
	w.sending.Go(func() error { return w.vault.Store.Write(w.ctx, name, content) })
	w.begin()
	return nil
}

// Finish makes the backup exist, in one step at the end. The snapshot comes with its time, class and capacity.
func (w *Writer) Finish(snapshot Snapshot, files tree.Scanned) (err error) {
	snapshot.Files, snapshot.Bytes, snapshot.Packs = files.Files, files.Bytes, map[uint64]Pack{}
	if snapshot.List, err = tree.Split(io.NewSectionReader(bytes.NewReader(files.Tree), 0, int64(len(files.Tree))), w); err != nil {
		return err
	}
	if err := cmp.Or(w.send(), w.sending.Wait()); err != nil {
		return err
	}
	eachPiece(snapshot.List, files.Tree, func(p tree.Piece) {
		snapshot.Packs[p.Pack] = Pack{w.sizes[p.Pack], snapshot.Packs[p.Pack].Used + p.Stored}
	})
	name := w.vault.snapshotName(snapshot.Taken)
	text, err := json.Marshal(snapshot)
	if err == nil {
		text, err = w.codec.seal(nil, text, []byte(name))
	}
	if err != nil {
		return err
	}
	return w.vault.Store.Write(w.ctx, name, text)
}

// Close waits until nothing is being sent, and returns the little that a later attempt can use.
func (w *Writer) Close() *Writer {
	_ = w.sending.Wait()
	return &Writer{vault: Vault{Folder: w.vault.Folder}, sizes: maps.Clone(w.sizes), known: w.known}
}
