package tree

import (
	"context"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Spool holds on the disk what has changed, so that frozen pods need not wait for the network. It has no name, and so leaves nothing behind.
type Spool struct {
	file       *os.File
	used, room int64
}

// NewSpool returns one of at most that size in the folder. Where none can be made, it has no room.
func NewSpool(folder string, room int64) *Spool {
	file, err := os.OpenFile(folder, unix.O_TMPFILE|os.O_RDWR, 0o600)
	if err != nil {
		room = 0
	}
	return &Spool{file: file, room: room}
}

// Close gives its room back.
func (s *Spool) Close() { _ = s.file.Close() }

// take has the kernel copy, which shares the blocks where the file system can.
func (s *Spool) take(file *os.File, at, size int64) (Piece, bool) {
	piece := Piece{At: at, Size: size, Offset: s.used}
	if s.used+size > s.room {
		return piece, false
	}
	for from, to := at, s.used; from < piece.end(); {
		if n, err := unix.CopyFileRange(int(file.Fd()), &from, int(s.file.Fd()), &to, int(piece.end()-from), 0); err != nil || n == 0 {
			s.room = 0
			return piece, false
		}
	}
	s.used += size
	return piece, true
}

// Drain gives the Keeper what a pass has left in the spool, and returns the tree that says where that is now.
func (s *Spool) Drain(ctx context.Context, spooled Tree, keeper Keeper) (Tree, error) {
	if s.used == 0 {
		return spooled, nil
	}
	var cutter splitter
	kept := make(Tree, 0, len(spooled))
	for e, err := range spooled.Entries() {
		pieces := e.Pieces
		e.Pieces = nil
		for err == nil && len(pieces) > 0 {
			run := pieces[0]
			if pieces = pieces[1:]; run.Stored > 0 {
				e.Pieces = append(e.Pieces, run)
				continue
			}
			for ; len(pieces) > 0 && pieces[0].Stored == 0 && pieces[0].At == run.end(); pieces = pieces[1:] {
				run.Size += pieces[0].Size
			}
			err = cutter.split(io.NewSectionReader(s.file, run.Offset, run.Size), run.At, run.Size, keeper, func(piece Piece, _ []byte) error {
				e.Pieces = append(e.Pieces, piece)
				return ctx.Err()
			})
		}
		if err != nil {
			return nil, err
		}
		kept = kept.add(e)
	}
	return kept, nil
}
