package wire

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestBothEndsOfABulkTransferLearnHowItWent(t *testing.T) {
	full, data := finding.New(finding.DiskFull, "no room"), bytes.Repeat([]byte("0123456789"), 200_000)
	for name, c := range map[string]struct {
		sendFails, readFails error
		reads                int64
	}{
		"well":                         {nil, nil, 1 << 30},
		"the sender fails":             {full, nil, 1 << 30},
		"the receiver fails at once":   {nil, full, 0},
		"the receiver fails midway":    {nil, full, 700_000},
		"the receiver fails after all": {nil, full, 1 << 30},
		"both fail":                    {full, full, 1_999_999},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := net.Pipe()
			sender, receiver, sent := Conn{Conn: near, Limit: RequestLimit}, Conn{Conn: far, Limit: RequestLimit}, make(chan error, 1)
			go func() {
				sent <- sender.SendBulk(func(out io.Writer) error {
					if _, err := out.Write(data); err != nil {
						return err
					}
					return c.sendFails
				})
				_ = sender.Send(TypeOK, "next")
			}()
			var got bytes.Buffer
			received := receiver.ReceiveBulk(func(in io.Reader) error {
				if _, err := io.Copy(&got, io.LimitReader(in, c.reads)); err != nil {
					return err
				}
				return c.readFails
			})
			for _, err := range []error{<-sent, received} {
				if c.sendFails == nil && c.readFails == nil {
					testkit.OK(t, err)
					testkit.Equal(t, bytes.Equal(got.Bytes(), data), true)
				} else {
					testkit.Code(t, err, finding.DiskFull)
				}
			}
			testkit.OK(t, receiver.Expect(TypeOK, nil))
		})
	}
}

// slowLink carries 100 kB in a second.
type slowLink struct {
	net.Conn
	last int
}

func (s *slowLink) Write(data []byte) (int, error) {
	time.Sleep(time.Duration(len(data)) * 10 * time.Microsecond)
	if len(data) > 4 {
		s.last = len(data)
	}
	return s.Conn.Write(data)
}

func TestSlicesShrinkOnASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		link := &slowLink{Conn: near}
		go func() { _ = Conn{Conn: far}.ReceiveBulk(func(io.Reader) error { return nil }) }()
		testkit.OK(t, Conn{Conn: link}.SendBulk(func(out io.Writer) error { return testkit.Err(out.Write(make([]byte, 1<<20))) }))
		testkit.Equal(t, link.last, smallestSlice)
	})
}
