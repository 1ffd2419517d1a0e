package wire_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/internal/wire"
)

const limit = 100

type playback struct {
	net.Conn
	from io.Reader
}

func (p playback) Read(buffer []byte) (int, error) { return p.from.Read(buffer) }

func reading(from io.Reader) wire.Conn { return wire.Conn{Conn: playback{from: from}, Limit: limit} }

func frame(payload string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(payload)))) + payload
}

type greeting struct {
	Name string `json:"name"`
}

func TestSendFramesJSON(t *testing.T) {
	near, far := net.Pipe()
	go func() {
		conn := wire.Conn{Conn: near}
		_, _, _ = conn.Send("hello", greeting{"pi-4"}), conn.Send(wire.TypeOK, nil), conn.Close()
	}()
	testkit.Equal(t, string(testkit.Must(io.ReadAll(far))), frame(`{"type":"hello","body":{"name":"pi-4"}}`)+"\x00\x00\x00\x0d"+`{"type":"ok"}`)
}

func TestReceiveTakesOneFrameAndNoMore(t *testing.T) {
	for _, deliver := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
		input := strings.NewReader(frame(`{"type":"hello","later":1,"body":{"name":"pi-4","later":[]}}`) + "a tunnel's bytes")
		var got greeting
		testkit.OK(t, reading(deliver(input)).Expect("hello", &got))
		testkit.Equal(t, got.Name, "pi-4")
		testkit.Equal(t, string(testkit.Must(io.ReadAll(input))), "a tunnel's bytes")
	}
}

func TestExpect(t *testing.T) {
	padded := func(size int) string { return frame(`{"type":"ok"}` + strings.Repeat(" ", size-13)) }
	for name, c := range map[string]struct {
		input string
		want  finding.Code
	}{
		"at the limit":          {padded(limit), ""},
		"over the limit":        {padded(limit + 1), finding.ProtocolError},
		"four gigabytes":        {"\xff\xff\xff\xff", finding.ProtocolError},
		"empty":                 {frame(""), finding.ProtocolError},
		"not JSON":              {frame("hunter2"), finding.ProtocolError},
		"another type":          {frame(`{"type":"update"}`), finding.ProtocolError},
		"a body of wrong shape": {frame(`{"type":"ok","body":{"name":["hunter2"]}}`), finding.ProtocolError},
		"a refusal":             {frame(`{"type":"refusal","body":{"code":"from-the-future"}}`), "from-the-future"},
		"a bare refusal":        {frame(`{"type":"refusal"}`), finding.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			err := reading(strings.NewReader(c.input)).Expect(wire.TypeOK, &greeting{})
			testkit.Code(t, err, c.want)
			testkit.Omits(t, finding.From(err).Text(), "hunter2")
		})
	}
}

func TestFrameThatIsCutShortIsNoMessage(t *testing.T) {
	whole := frame(`{"type":"ok"}   `)
	for length := 1; length < len(whole); length++ {
		testkit.Equal(t, testkit.Err(reading(strings.NewReader(whole[:length])).Receive()), io.ErrUnexpectedEOF)
	}
}

func TestRouter(t *testing.T) {
	server := testkit.Serve(t, wire.Router{"greet": wire.Unary(func(_ context.Context, request greeting) (greeting, error) {
		if request.Name == "" {
			return greeting{}, errors.New("nobody to greet")
		}
		return greeting{"hello " + request.Name}, nil
	})}.Serve)
	var reply greeting
	call := func(messageType string, request any) error {
		return wire.Conn{Conn: testkit.Dial(t, 1, server), Limit: wire.ReplyLimit}.Call(t.Context(), messageType, request, &reply)
	}
	testkit.OK(t, call("greet", greeting{"pi-4"}))
	testkit.Equal(t, reply.Name, "hello pi-4")
	testkit.Code(t, call("greet", nil), finding.Unknown)
	testkit.Code(t, call("greet", 7), finding.ProtocolError)
	testkit.Code(t, call("from-the-future", nil), finding.VersionSkew)
}

func TestCallEndsWithItsContext(t *testing.T) {
	near, far := net.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = wire.Conn{Conn: far, Limit: limit}.Receive()
		cancel()
	}()
	if (wire.Conn{Conn: near}).Call(ctx, "never-answered", nil, nil) == nil {
		t.Error("a call with no reply succeeded")
	}
}

func TestAcceptEndsItsConnectionsAndWaitsForThem(t *testing.T) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	serving, finished := make(chan struct{}), false
	stop := testkit.Go(t, func(ctx context.Context) {
		wire.Accept(ctx, listener, func(_ context.Context, conn net.Conn) {
			close(serving)
			_, _ = io.ReadAll(conn)
			finished = true
		})
	})
	client := testkit.Must(net.Dial("tcp", listener.Addr().String()))
	testkit.Receive(t, serving)
	stop()
	testkit.Equal(t, finished, true)
	testkit.OK(t, client.Close())
}

func FuzzExpect(f *testing.F) {
	for _, seed := range []string{`{"type":"ok","body":{"name":"a"}}`, `{"type":"refusal","body":{"summary":"\u001b[2J","evidence":[{}]}}`, `null`} {
		f.Add([]byte(frame(seed)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		input := bytes.NewReader(data)
		err := reading(input).Expect(wire.TypeOK, &greeting{})
		used := len(data) - input.Len()
		if used > 4+limit || (err == nil && used != 4+int(binary.BigEndian.Uint32(data))) {
			t.Fatalf("read %d bytes, with the outcome %v", used, err)
		}
		testkit.Omits(t, finding.From(err).Text(), "\x1b", "\r")
	})
}
