package vault

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"muster/internal/finding"
	"muster/internal/tree"
)

const (
	// A batch is what is fetched at a time: so many bytes, or so many steps.
	batchBytes, batchSteps = 4 << 20, 4096
	// smallGap is cheaper to read over than to ask again.
	smallGap = 32 << 10
)

// fetch returns each piece as it is sealed, or nil where its pack is missing or cut short. Neighbours come in one read.
func (v Vault) fetch(ctx context.Context, pieces []tree.Piece) (map[tree.ID][]byte, error) {
	pieces = slices.SortedFunc(slices.Values(pieces), func(a, b tree.Piece) int { return cmp.Or(cmp.Compare(a.Pack, b.Pack), cmp.Compare(a.Offset, b.Offset)) })
	if slices.ContainsFunc(pieces, isOutsize) {
		return nil, v.damaged("%v", tree.ErrMalformed)
	}
	sealed := map[tree.ID][]byte{}
	for len(pieces) > 0 {
		first, end, n := pieces[0], int64(0), 0
		for ; n < len(pieces) && (n == 0 || pieces[n].Pack == first.Pack && pieces[n].Offset <= end+smallGap); n++ {
			end = max(end, pieces[n].Offset+pieces[n].Stored)
		}
		data, err := v.Store.Read(ctx, v.packName(first.Pack), first.Offset, end-first.Offset)
		if err != nil && !finding.Is(err, finding.NotFound) {
			return nil, err
		}
		for _, p := range pieces[:n] {
			if from := p.Offset - first.Offset; from+p.Stored <= int64(len(data)) {
				sealed[p.ID] = data[from : from+p.Stored]
			}
		}
		pieces = pieces[n:]
	}
	return sealed, nil
}

// unseal appends the piece's content. of names what it is a part of.
func (v Vault) unseal(c *codec, to []byte, p tree.Piece, sealed []byte, of string) ([]byte, error) {
	content, err := c.open(to, sealed, p.ID[:])
	if err != nil || int64(len(content)-len(to)) != p.Size {
		how := map[bool]string{true: "missing", false: "damaged"}[sealed == nil]
		return nil, v.damaged("the chunk %x is %s", p.ID, how).With("part of", "%.600s, at byte %d", of, p.At).With("kept in", "%s, at byte %d", v.packName(p.Pack), p.Offset)
	}
	return content, nil
}

func (v Vault) list(ctx context.Context, s Snapshot) (files tree.Tree, _ error) {
	c := &codec{key: v.Key}
	for pieces := range slices.Chunk(s.List, batchBytes/tree.LargestPiece) {
		sealed, err := v.fetch(ctx, pieces)
		for i := 0; err == nil && i < len(pieces); i++ {
			files, err = v.unseal(c, files, pieces[i], sealed[pieces[i].ID], "the list of files")
		}
		if err != nil {
			return nil, err
		}
		if len(files) > tree.LargestTree {
			return nil, v.damaged("%v", tree.ErrMalformed)
		}
	}
	return files, nil
}

// step is an entry, or else a piece of the last one.
type step struct {
	entry *tree.Entry
	piece tree.Piece
}

type batch struct {
	steps  []step
	sealed map[tree.ID][]byte
}

// Play gives the receiver all of a snapshot.
func (v Vault) Play(ctx context.Context, s Snapshot, to tree.Receiver) error {
	return v.play(ctx, s, to, func(damage error) error { return damage })
}

// play asks onDamage whether to go on without a piece.
func (v Vault) play(ctx context.Context, s Snapshot, to tree.Receiver, onDamage func(error) error) error {
	files, err := v.list(ctx, s)
	if err != nil {
		return err
	}
	batches := make(chan batch)
	both, playing := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(batches)
		return v.fetchAll(ctx, files, batches, playing.Done())
	})
	both.Go(func() (err error) {
		var trail tree.Trail
		var path string
		c, buffer := &codec{key: v.Key}, make([]byte, 0, tree.LargestPiece)
		for b := range batches {
			for _, next := range b.steps {
				if next.entry != nil {
					if path, err = trail.Follow(*next.entry); err == nil {
						err = to.Enter(*next.entry, tree.New)
					}
				} else if content, damage := v.unseal(c, buffer, next.piece, b.sealed[next.piece.ID], "/"+path); damage != nil {
					err = onDamage(damage)
				} else {
					err = to.Write(next.piece.At, content)
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
	return both.Wait()
}

// fetchAll does not break a read off when the other side gives up, since the store may be needed again.
func (v Vault) fetchAll(ctx context.Context, files tree.Tree, batches chan<- batch, givenUp <-chan struct{}) error {
	var steps []step
	var pieces []tree.Piece
	var size int64
	flush := func() error {
		sealed, err := v.fetch(ctx, pieces)
		if err != nil {
			return err
		}
		select {
		case batches <- batch{steps, sealed}:
			steps, pieces, size = nil, pieces[:0], 0
			return nil
		case <-givenUp:
			return context.Canceled
		}
	}
	for e, err := range files.Entries() {
		if err != nil {
			return v.damaged("%v", err)
		}
		steps = append(steps, step{entry: &e})
		for _, p := range e.Pieces {
			if steps, pieces, size = append(steps, step{piece: p}), append(pieces, p), size+p.Stored; err == nil && (size >= batchBytes || len(steps) >= batchSteps) {
				err = flush()
			}
		}
		if err == nil && len(steps) >= batchSteps {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	return flush()
}

type discard struct{}

func (discard) Enter(tree.Entry, tree.Change) error { return nil }
func (discard) Write(int64, []byte) error           { return nil }
func (discard) Clear(int64, int64) error            { return nil }

// Verify reads all of a snapshot. It names the first damaged chunk, and counts the rest.
func (v Vault) Verify(ctx context.Context, s Snapshot) error {
	var first *finding.Finding
	more := -1
	err := v.play(ctx, s, discard{}, func(damage error) error {
		first, more = cmp.Or(first, finding.From(damage)), more+1
		return nil
	})
	if more > 0 {
		first = first.With("also", "%d more chunks", more)
	}
	return cmp.Or(first.OrNil(), err)
}
