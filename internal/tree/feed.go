package tree

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/s2"
)

// Change says what a Receiver that has the former state is to do with an entry.
type Change byte

// The changes. A folder is always New, and keeps what it holds.
const (
	New     Change = 'n'
	Patched Change = 'p'
	Same    Change = 's'
)

// Receiver is given a folder's entries in order. What it is not told of is gone.
type Receiver interface {
	Enter(Entry, Change) error
	// Write and Clear concern the file that was entered last. Clear makes a hole.
	Write(at int64, data []byte) error
	Clear(at, size int64) error
}

// Unkept is the Keeper of a pass whose Receiver gets the content.
type Unkept struct{}

// Name implements Keeper.
func (Unkept) Name(content []byte) ID {
	sum := sha256.Sum256(content)
	return ID(sum[:])
}

// Keep implements Keeper.
func (u Unkept) Keep(content []byte) (Piece, error) {
	return Piece{ID: u.Name(content), Stored: 1}, nil
}

// Holds implements Keeper.
func (Unkept) Holds(Piece) bool { return true }

// A feed carries the calls of a Receiver between machines. Each record is a letter, two numbers, and for some as many bytes as the second says.
const (
	feedWrite, feedClear, feedEnd = 'w', 'c', 'e'
	feedBlock                     = 256 << 10
)

type feed struct {
	out    io.Writer
	record []byte
}

// Feed writes what tell gives its Receiver, for ReadFeed.
func Feed(out io.Writer, tell func(Receiver) error) error {
	packed := s2.NewWriter(out, s2.WriterConcurrency(1), s2.WriterBlockSize(feedBlock))
	f := &feed{out: packed}
	if err := tell(f); err != nil {
		return err
	}
	return cmp.Or(f.send(feedEnd, 0, 0, nil), packed.Close())
}

func (f *feed) send(kind byte, at, size int64, data []byte) error {
	f.record = binary.AppendUvarint(binary.AppendUvarint(append(f.record[:0], kind), uint64(at)), uint64(size))
	_, err := f.out.Write(f.record)
	if err == nil {
		_, err = f.out.Write(data)
	}
	return err
}

func (f *feed) Enter(e Entry, change Change) error {
	e.Pieces = nil
	encoded := Tree(nil).add(e)
	return f.send(byte(change), 0, int64(len(encoded)), encoded)
}

func (f *feed) Write(at int64, data []byte) error {
	return f.send(feedWrite, at, int64(len(data)), data)
}

func (f *feed) Clear(at, size int64) error { return f.send(feedClear, at, size, nil) }

// ReadFeed returns nil only if the feed was whole.
func ReadFeed(in io.Reader, to Receiver) error {
	return readRecords(bufio.NewReader(s2.NewReader(in, s2.ReaderMaxBlockSize(feedBlock))), to)
}

func readRecords(in *bufio.Reader, to Receiver) error {
	// An entry's attributes may be larger than a piece.
	const largestRecord = 16 << 20
	var body bytes.Buffer
	for {
		kind, kindErr := in.ReadByte()
		at, atErr := binary.ReadUvarint(in)
		size, sizeErr := binary.ReadUvarint(in)
		err := cmp.Or(kindErr, atErr, sizeErr)
		if body.Reset(); err == nil && kind != feedClear {
			if size > largestRecord {
				return ErrMalformed
			}
			_, err = io.CopyN(&body, in, int64(size))
		}
		switch change := Change(kind); {
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil || kind == feedEnd:
			return err
		case kind == feedWrite:
			err = to.Write(int64(at), body.Bytes())
		case kind == feedClear:
			err = to.Clear(int64(at), int64(size))
		default:
			d := decoder{rest: body.Bytes()}
			e := d.entry()
			if d.failed || change != New && change != Patched && change != Same {
				return ErrMalformed
			}
			err = to.Enter(e, change)
		}
		if err != nil {
			return err
		}
	}
}
