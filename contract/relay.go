package contract

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"iter"
	"sync"
)

// MemberID is a member's, as it travels in frames. Its text is in hex.
type MemberID [8]byte

func (id MemberID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes it as the roster does.
func (id MemberID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is the inverse.
func (id *MemberID) UnmarshalText(text []byte) error {
	if hex.DecodedLen(len(text)) != len(id) {
		return errors.New("a member's ID has 16 hex digits")
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// IDOf is the zero ID for a text that is none.
func IDOf(text string) (id MemberID) {
	if id.UnmarshalText([]byte(text)) != nil {
		return MemberID{}
	}
	return id
}

const (
	frameHeader = 2 + len(MemberID{})
	// LargestFrame includes its header.
	LargestFrame = 1<<16 - 1
	// smallFrame is the size up to which a frame does not take a whole buffer.
	smallFrame = 8 << 10
	// PulsesMissed is how many pulses of silence, and half of another, end a connection to a relay.
	PulsesMissed = 2
)

// Frame is what passes through a relay: its own length in two bytes, a member's ID, and packets, each after two
// bytes of length. The ID is the receiver's on the way in, and the sender's on the way out. A frame with no packet is a pulse.
type Frame []byte

var frameBuffers = sync.Pool{New: func() any { return new([LargestFrame]byte) }}

func newFrame(size int) Frame {
	if size <= smallFrame {
		return make(Frame, size)
	}
	return frameBuffers.Get().(*[LargestFrame]byte)[:size]
}

// Release ends the use of the frame, and of its packets.
func (f Frame) Release() {
	if cap(f) == LargestFrame {
		frameBuffers.Put((*[LargestFrame]byte)(f[:LargestFrame]))
	}
}

// Pack makes a frame of as many of the packets as fit, and returns the rest. It drops a packet that no frame can hold.
func Pack(member MemberID, packets [][]byte) (frame Frame, rest [][]byte) {
	size, count := frameHeader, 0
	for ; count < len(packets) && size+2+len(packets[count]) <= LargestFrame; count++ {
		size += 2 + len(packets[count])
	}
	frame = append(binary.BigEndian.AppendUint16(newFrame(size)[:0], uint16(size)), member[:]...)
	for _, packet := range packets[:count] {
		frame = append(binary.BigEndian.AppendUint16(frame, uint16(len(packet))), packet...)
	}
	return frame, packets[min(max(count, 1), len(packets)):]
}

// ReadFrame waits with no buffer, since most connections are idle.
func ReadFrame(r io.Reader) (Frame, error) {
	var length [2]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint16(length[:]))
	if size < frameHeader {
		return nil, errors.New("a frame is shorter than its header")
	}
	frame := newFrame(size)
	_, err := io.ReadFull(r, frame[copy(frame, length[:]):])
	return frame, err
}

// Member is whom the frame is for, or from.
func (f Frame) Member() MemberID { return MemberID(f[2:frameHeader]) }

// SetMember changes that.
func (f Frame) SetMember(id MemberID) { copy(f[2:], id[:]) }

// IsPulse reports whether it holds nothing.
func (f Frame) IsPulse() bool { return len(f) == frameHeader }

// Packets stops at the first that is cut short.
func (f Frame) Packets() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := f[frameHeader:]; len(rest) >= 2; {
			end := 2 + int(binary.BigEndian.Uint16(rest))
			if end > len(rest) || !yield(rest[2:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}
