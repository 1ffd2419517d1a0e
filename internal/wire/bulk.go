package wire

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"time"

	"muster/internal/finding"
)

// Bulk data goes in slices: a four-byte length, then that many bytes. The receiver answers each with one byte, and the next waits for that.
// Slices shrink on a slow link, so that a session's pings and requests never queue behind more than a moment's worth.
const (
	smallestSlice, largestSlice = 16 << 10, 512 << 10
	quickSlice, slowSlice       = 100 * time.Millisecond, 400 * time.Millisecond

	// In place of a length, bulkEnd ends the data, and bulkFailed comes before a refusal. So does the answer sliceRefused.
	bulkEnd, bulkFailed      = 0, math.MaxUint32
	sliceTaken, sliceRefused = 0, 1
)

type bulkWriter struct {
	conn       Conn
	size       int
	unanswered bool
	// over is why nothing more can be sent.
	over error
}

// SendBulk passes what write writes to ReceiveBulk. It returns nil once the receiver has dealt with all of it. If
// either end fails, both return that error, and the connection can carry messages again.
func (c Conn) SendBulk(write func(io.Writer) error) error {
	slices := &bulkWriter{conn: c, size: 4 * smallestSlice}
	buffered := bufio.NewWriterSize(slices, 4*smallestSlice)
	err := write(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	if slices.settle() != nil {
		return slices.over
	}
	if err != nil {
		_, _ = slices.send(bulkFailed, nil), c.Refuse(err)
		return err
	}
	return cmp.Or(slices.send(bulkEnd, nil), slices.settle())
}

func (w *bulkWriter) settle() error {
	if w.unanswered && w.over == nil {
		var answer [1]byte
		if _, w.over = io.ReadFull(w.conn, answer[:]); w.over == nil && answer[0] != sliceTaken {
			w.over = w.conn.refusal()
		}
	}
	w.unanswered = false
	return w.over
}

func (c Conn) refusal() error {
	return cmp.Or(c.Expect(TypeOK, nil), error(finding.New(finding.ProtocolError, "a transfer was broken off with no reason")))
}

func (w *bulkWriter) send(length uint32, data []byte) error {
	if w.settle() == nil {
		w.over = binary.Write(w.conn, binary.BigEndian, length)
	}
	if w.unanswered = true; w.over == nil && len(data) > 0 {
		_, w.over = w.conn.Write(data)
	}
	return w.over
}

func (w *bulkWriter) Write(data []byte) (sent int, _ error) {
	for sent < len(data) {
		began, slice := time.Now(), data[sent:min(len(data), sent+w.size)]
		if err := w.send(uint32(len(slice)), slice); err != nil {
			return sent, err
		}
		sent += len(slice)
		if took := time.Since(began); took > slowSlice {
			w.size = max(w.size/4, smallestSlice)
		} else if took < quickSlice {
			w.size = min(2*w.size, largestSlice)
		}
	}
	return sent, nil
}

type bulkReader struct {
	conn         Conn
	buffer, rest []byte
	// over is io.EOF once the end has come, which is yet to be answered.
	over error
}

// ReceiveBulk has read take what SendBulk sends.
func (c Conn) ReceiveBulk(read func(io.Reader) error) error {
	r := &bulkReader{conn: c}
	err := read(r)
	if err == nil {
		_, _ = io.Copy(io.Discard, r)
	} else if r.over == nil {
		r.next()
	}
	if r.over != nil && r.over != io.EOF { //nolint:errorlint // Only the end of the data is this very error.
		return r.over
	}
	if err != nil {
		_, _ = c.Write([]byte{sliceRefused})
		_ = c.Refuse(err)
		return err
	}
	_, err = c.Write([]byte{sliceTaken})
	return err
}

func (r *bulkReader) next() {
	var length uint32
	err := binary.Read(r.conn, binary.BigEndian, &length)
	switch {
	case err != nil:
	case length == bulkEnd:
		r.over = io.EOF
		return
	case length == bulkFailed:
		err = r.conn.refusal()
	case length > largestSlice:
		err = finding.New(finding.ProtocolError, "a slice of %d bytes is over the limit of %d", length, largestSlice)
	default:
		if len(r.buffer) < int(length) {
			r.buffer = make([]byte, length)
		}
		r.rest = r.buffer[:length]
		_, err = io.ReadFull(r.conn, r.rest)
	}
	if r.over = err; errors.Is(err, io.EOF) {
		r.over = io.ErrUnexpectedEOF
	}
}

func (r *bulkReader) Read(into []byte) (int, error) {
	if len(r.rest) == 0 && r.over == nil {
		if r.next(); r.over == nil {
			_, r.over = r.conn.Write([]byte{sliceTaken})
		}
	}
	if r.over != nil {
		return 0, r.over
	}
	n := copy(into, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
