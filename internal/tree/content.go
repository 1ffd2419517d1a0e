package tree

import (
	"errors"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"
	"github.com/restic/chunker"
	"golang.org/x/sys/unix"
)

// Content is cut where its own bytes say, so that an insertion changes only the piece that it falls in.
const (
	smallestPiece = 128 << 10
	averageBits   = 17
	polynomial    = chunker.Pol(0x3DA3358B4DC173)
)

// splitter keeps its buffers from one file to the next.
type splitter struct {
	chunker *chunker.Chunker
	buffer  []byte
}

func (s *splitter) room(size int64) []byte {
	if s.buffer == nil {
		s.buffer = make([]byte, LargestPiece)
	}
	return s.buffer[:size]
}

// split gives the Keeper size bytes, or as many as there are. They lie at that place in their file.
func (s *splitter) split(content io.Reader, at, size int64, keeper Keeper, each func(Piece, []byte) error) error {
	next := func() ([]byte, error) {
		n, err := io.ReadFull(content, s.room(size))
		if errors.Is(err, io.ErrUnexpectedEOF) {
			err = nil
		}
		return s.buffer[:n], err
	}
	if size > smallestPiece {
		if s.chunker == nil {
			s.chunker = chunker.New(nil, polynomial)
		}
		s.chunker.ResetWithBoundaries(content, polynomial, smallestPiece, LargestPiece)
		s.chunker.SetAverageBits(averageBits)
		next = func() ([]byte, error) {
			chunk, err := s.chunker.Next(s.room(0))
			return chunk.Data, err
		}
	}
	for end := at + size; at < end; {
		data, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		piece, err := keeper.Keep(data)
		if err != nil {
			return err
		}
		piece.At, piece.Size, piece.Sum = at, int64(len(data)), xxhash.Sum64(data)
		if err := each(piece, data); err != nil {
			return err
		}
		at = piece.end()
	}
	return nil
}

// Split gives the Keeper all of some content.
func Split(content *io.SectionReader, keeper Keeper) (pieces []Piece, err error) {
	err = new(splitter).split(content, 0, content.Size(), keeper, func(p Piece, _ []byte) error {
		pieces = append(pieces, p)
		return nil
	})
	return pieces, err
}

// takeFile keeps those of the former pieces that still hold, and reads what lies between them.
func (s *scanner) takeFile(e Entry, handle int, former *Entry) error {
	file, err := reopen(handle, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	change, before := New, []Piece(nil)
	if former != nil && former.isFile() {
		change, before = Patched, former.Pieces
		// A log that grows would otherwise end in ever more small pieces.
		if e.Size > former.Size && len(before) > 0 {
			before = before[:len(before)-1]
		}
	}
	if s.Receiver != nil {
		if err := s.Receiver.Enter(e, change); err != nil {
			return err
		}
	}
	var done int64
	for _, piece := range before {
		if piece.end() > e.Size || !s.stillHas(file, piece) {
			continue
		}
		if err := s.takeRange(&e, file, done, piece.At); err != nil {
			return err
		}
		e.Pieces, done = append(e.Pieces, piece), piece.end()
	}
	if err := s.takeRange(&e, file, done, e.Size); err != nil {
		return err
	}
	if s.Receiver != nil && change == Patched {
		if err := clearHoles(e, s.Receiver); err != nil {
			return err
		}
	}
	return s.record(e)
}

func clearHoles(e Entry, receiver Receiver) (err error) {
	var done int64
	for _, piece := range append(e.Pieces[:len(e.Pieces):len(e.Pieces)], Piece{At: e.Size}) {
		if piece.At > done && err == nil {
			err = receiver.Clear(done, piece.At-done)
		}
		done = piece.end()
	}
	return err
}

func (s *scanner) stillHas(file *os.File, piece Piece) bool {
	if !s.Keeper.Holds(piece) || s.ctx.Err() != nil {
		return false
	}
	data := s.room(piece.Size)
	_, err := file.ReadAt(data, piece.At)
	return err == nil && xxhash.Sum64(data) == piece.Sum && (s.Spool != nil || s.Keeper.Name(data) == piece.ID)
}

// takeRange leaves out the holes.
func (s *scanner) takeRange(e *Entry, file *os.File, from, to int64) error {
	for from < to {
		start, err := file.Seek(from, unix.SEEK_DATA)
		end := start
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		// This says that no data follows.
		if errors.Is(err, unix.ENXIO) || err == nil && start >= to {
			return nil
		}
		if from = min(end, to); err == nil {
			err = s.takeData(e, file, start, from)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) takeData(e *Entry, file *os.File, from, to int64) error {
	for s.Spool != nil && from < to && s.ctx.Err() == nil {
		piece, taken := s.Spool.take(file, from, min(to-from, LargestPiece))
		if !taken {
			break
		}
		e.Pieces, from = append(e.Pieces, piece), piece.end()
	}
	return s.split(io.NewSectionReader(file, from, to-from), from, to-from, s.Keeper, func(piece Piece, data []byte) error {
		if e.Pieces = append(e.Pieces, piece); s.Receiver != nil && s.ctx.Err() == nil {
			return s.Receiver.Write(piece.At, data)
		}
		return s.ctx.Err()
	})
}
