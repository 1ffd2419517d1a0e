// Package tree reads and writes what a folder holds: names, owners, modes, times, links, holes and extended attributes.
// Whatever a pod does in the folder meanwhile, and whatever a Tree says, nothing outside the folder is touched.
package tree

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// LargestPiece bounds a Piece.
	LargestPiece = 1 << 20
	// Deepest bounds how many folders lie within one another. Each takes a descriptor.
	Deepest     = 512
	longestName = 255
)

// Entry is one name in a folder, or at depth 0 the folder itself.
type Entry struct {
	Depth int
	Name  string
	// Mode is stat's, with the type. It is zero for a further name of a file, whose first name is the path in Target.
	Mode, UID, GID uint32
	// Seconds and Nanos are the time of the last change to the content.
	Seconds, Nanos int64
	Size           int64
	Device         uint64
	Target         string
	Attributes     []Attribute
	// Inode and Changed tell whether it is still as it was. Changed is zero if that cannot be told.
	Inode   uint64
	Changed int64
	// Pieces are in order. What lies between them is a hole.
	Pieces []Piece
}

// Attribute is an extended attribute.
type Attribute struct{ Name, Value string }

// ID names a piece by its content.
type ID [16]byte

// Piece is a part of a file's content.
type Piece struct {
	At, Size int64
	ID       ID
	// Sum is a quick checksum, by which a pod that is frozen need not wait for the ID.
	Sum uint64
	// Pack, Offset and Stored say where it is kept. While Stored is zero it is in a Spool.
	Pack           uint64
	Offset, Stored int64
}

func (p Piece) end() int64 { return p.At + p.Size }

func (e Entry) kind() uint32   { return e.Mode & unix.S_IFMT }
func (e Entry) isDir() bool    { return e.kind() == unix.S_IFDIR }
func (e Entry) isFile() bool   { return e.kind() == unix.S_IFREG }
func (e Entry) isSecond() bool { return e.Mode == 0 }

// Tree is a folder's entries, encoded as docs/volume-backups.md says. A folder comes before what it holds, and names are in order.
type Tree []byte

func (t Tree) add(e Entry) Tree {
	numbers := func(values ...uint64) {
		for _, value := range values {
			t = binary.AppendUvarint(t, value)
		}
	}
	text := func(value string) { numbers(uint64(len(value))); t = append(t, value...) }
	numbers(uint64(e.Depth))
	text(e.Name)
	numbers(uint64(e.Mode), uint64(e.UID), uint64(e.GID), uint64(e.Seconds), uint64(e.Nanos), uint64(e.Size), e.Device, e.Inode, uint64(e.Changed))
	text(e.Target)
	numbers(uint64(len(e.Attributes)))
	for _, attribute := range e.Attributes {
		text(attribute.Name)
		text(attribute.Value)
	}
	numbers(uint64(len(e.Pieces)))
	for _, p := range e.Pieces {
		numbers(uint64(p.At), uint64(p.Size), uint64(p.Offset), uint64(p.Stored))
		t = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(append(t, p.ID[:]...), p.Sum), p.Pack)
	}
	return t
}

// ErrMalformed is what a list of files gives that no scan could have made.
var ErrMalformed = errors.New("the list of files is not well formed")

// decoder gives zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number(most uint64) uint64 {
	value, n := binary.Uvarint(d.rest)
	if d.failed = d.failed || n <= 0 || value > most; d.failed {
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) size(most int64) int64 { return int64(d.number(uint64(most))) }
func (d *decoder) word() uint32          { return uint32(d.number(math.MaxUint32)) }
func (d *decoder) wide() uint64          { return d.number(math.MaxUint64) }

func (d *decoder) text() string {
	length := d.wide()
	if d.failed = d.failed || length > uint64(len(d.rest)); d.failed {
		return ""
	}
	value := string(d.rest[:length])
	d.rest = d.rest[length:]
	return value
}

func (d *decoder) entry() (e Entry) {
	const largestFile, fixedPart = 1 << 62, 32
	e.Depth, e.Name, e.Mode, e.UID, e.GID = int(d.number(Deepest)), d.text(), d.word(), d.word(), d.word()
	e.Seconds, e.Nanos, e.Size, e.Device, e.Inode, e.Changed, e.Target = int64(d.wide()), d.size(999_999_999), d.size(largestFile), d.wide(), d.wide(), int64(d.wide()), d.text()
	for left := d.wide(); left > 0 && !d.failed; left-- {
		e.Attributes = append(e.Attributes, Attribute{d.text(), d.text()})
	}
	for left, end := d.wide(), int64(0); left > 0 && !d.failed; left-- {
		p := Piece{At: d.size(largestFile), Size: d.size(LargestPiece), Offset: d.size(largestFile), Stored: d.size(2 * LargestPiece)}
		if d.failed = d.failed || len(d.rest) < fixedPart || p.At < end || p.end() > e.Size || !e.isFile(); !d.failed {
			p.ID, p.Sum, p.Pack = ID(d.rest), binary.LittleEndian.Uint64(d.rest[16:]), binary.LittleEndian.Uint64(d.rest[24:])
			d.rest, end, e.Pieces = d.rest[fixedPart:], p.end(), append(e.Pieces, p)
		}
	}
	isName := e.Name != "" && e.Name != "." && e.Name != ".." && len(e.Name) <= longestName && !strings.ContainsAny(e.Name, "/\x00")
	d.failed = d.failed || e.Depth > 0 && !isName || e.Depth == 0 && (e.Name != "" || !e.isDir())
	return e
}

// Entries ends with ErrMalformed at one that cannot be read.
func (t Tree) Entries() iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for d := (decoder{rest: t}); len(d.rest) > 0; {
			if e := d.entry(); d.failed {
				yield(Entry{}, ErrMalformed)
				return
			} else if !yield(e, nil) {
				return
			}
		}
	}
}

// cursor follows a former Tree while the folder is walked in the same order.
type cursor struct {
	decoder
	next *Entry
}

// find returns the entry that had the name in the folder that was found last at the depth above.
func (c *cursor) find(depth int, name string) *Entry {
	for {
		if c.next == nil && len(c.rest) > 0 && !c.failed {
			c.next = new(c.entry())
		}
		e := c.next
		if e == nil || c.failed || e.Depth < depth || e.Depth == depth && e.Name > name {
			return nil
		}
		if c.next = nil; e.Depth == depth && e.Name == name {
			return e
		}
	}
}

// Trail has the names that lead to the entry that was met last.
type Trail []string

// Follow returns the entry's path within the folder.
func (t *Trail) Follow(e Entry) (string, error) {
	if e.Depth > len(*t) || e.Depth == 0 && len(*t) > 0 {
		return "", ErrMalformed
	}
	*t = append((*t)[:e.Depth], e.Name)
	return t.path(), nil
}

func (t Trail) path() string { return strings.Join(t[min(1, len(t)):], "/") }
