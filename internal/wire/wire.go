// Package wire frames the messages of the join protocol, of the link and of the
// control socket: a four-byte length, then {"type": …, "body": …} in JSON.
package wire

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"muster/internal/finding"
)

// Limits on the size of one message.
const (
	// RequestLimit holds for whatever a server reads, and for all that a node
	// reads from a peer that it has not verified.
	RequestLimit = 64 << 10
	// ReplyLimit holds for a verified server's replies, such as the list of members.
	ReplyLimit = 16 << 20
)

// The message types that every conversation shares.
const (
	TypeOK      = "ok"
	TypeRefusal = "refusal"
	// TypeWait comes ahead of a reply that is slow, and only to a caller who has said that it knows it.
	TypeWait = "wait"
)

// MostWaits bounds how often one reply can be put off.
const MostWaits = 60

// Message is one frame's content.
type Message struct {
	Type string          `json:"type"`
	Body json.RawMessage `json:"body,omitempty"`
}

// Decode reads the body into value. Unknown fields are ignored, so that a newer peer may add some.
func (m Message) Decode(value any) error {
	if value == nil || len(m.Body) == 0 {
		return nil
	}
	if err := json.Unmarshal(m.Body, value); err != nil {
		// The decoder's own words could quote a secret.
		return finding.New(finding.ProtocolError, "the body of a %.32q message is not well formed", m.Type)
	}
	return nil
}

// Conn exchanges messages. It reads no byte beyond a frame, so the connection
// can go on to carry something else.
type Conn struct {
	net.Conn
	// Limit is the largest message that Receive accepts.
	Limit int
	// Patience is how far each "wait" puts off the deadline of a Call. With none, a "wait" is an error.
	Patience time.Duration
}

// Send writes one message.
func (c Conn) Send(messageType string, body any) error {
	frame, err := Frame(messageType, body)
	if err == nil {
		_, err = c.Write(frame)
	}
	return err
}

// Frame returns the bytes of one message.
func Frame(messageType string, body any) ([]byte, error) {
	payload, err := json.Marshal(struct {
		Type string `json:"type"`
		Body any    `json:"body,omitempty"`
	}{messageType, body})
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...), err
}

// Refuse sends err as a finding.
func (c Conn) Refuse(err error) error { return c.Send(TypeRefusal, finding.From(err)) }

// Receive reads one message.
func (c Conn) Receive() (Message, error) {
	var length uint32
	if err := binary.Read(c, binary.BigEndian, &length); err != nil {
		return Message{}, err
	}
	if int64(length) > int64(c.Limit) {
		return Message{}, finding.New(finding.ProtocolError, "a message of %d bytes is over the limit of %d", length, c.Limit)
	}
	// Memory follows the bytes that arrive, not the length that is claimed.
	payload, err := io.ReadAll(io.LimitReader(c, int64(length)))
	if err != nil {
		return Message{}, err
	}
	if len(payload) < int(length) {
		return Message{}, io.ErrUnexpectedEOF
	}
	var message Message
	if json.Unmarshal(payload, &message) != nil {
		return Message{}, finding.New(finding.ProtocolError, "a message is not well-formed JSON")
	}
	return message, nil
}

// Expect reads a message of the given type into body. A refusal comes back as its finding.
func (c Conn) Expect(messageType string, body any) error {
	message, err := c.Receive()
	if err != nil {
		return err
	}
	return message.As(messageType, body)
}

// As is Expect for a message that has been received.
func (m Message) As(messageType string, body any) error {
	switch m.Type {
	case messageType:
		return m.Decode(body)
	case TypeRefusal:
		refusal := finding.New(finding.Unknown, "refused without a reason")
		if err := m.Decode(refusal); err != nil {
			return err
		}
		return refusal
	}
	return finding.New(finding.ProtocolError, "expected a %q message and got %.32q", messageType, m.Type)
}

// Call sends a request and reads its "ok" reply, for as long as ctx lasts.
func (c Conn) Call(ctx context.Context, messageType string, request, reply any) error {
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })()
	if err := c.Send(messageType, request); err != nil {
		return fmt.Errorf("send %s: %w", messageType, err)
	}
	for waits := 0; ; waits++ {
		message, err := c.Receive()
		if err != nil {
			return err
		}
		if message.Type != TypeWait || c.Patience == 0 || waits == MostWaits {
			return message.As(TypeOK, reply)
		}
		// The new deadline may have replaced the one that ctx set as it ended.
		if err := cmp.Or(c.SetDeadline(time.Now().Add(c.Patience)), ctx.Err()); err != nil {
			return err
		}
	}
}
