package link

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/testkit"
)

// recorder notes each write.
type recorder struct {
	net.Conn
	writes [][]byte
}

func (r *recorder) Write(data []byte) (int, error) {
	r.writes = append(r.writes, slices.Clone(data))
	return len(data), nil
}

// records cuts each write into pieces, as TLS does.
type records struct{ net.Conn }

func (r records) Write(data []byte) (int, error) {
	for record := range slices.Chunk(data, 16<<10) {
		if _, err := r.Conn.Write(record); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func TestAFrameLeavesInOneWrite(t *testing.T) {
	const typeData, typePing = 0, 2
	header := func(kind byte, length int) []byte {
		return binary.BigEndian.AppendUint32([]byte{0, kind, 0, 0, 0, 0, 0, 1}, uint32(length))
	}
	for name, c := range map[string]struct {
		written [][]byte
		want    []int
	}{
		"a ping, whose length is no length": {[][]byte{header(typePing, 7)}, []int{12}},
		"a frame without a body":            {[][]byte{header(typeData, 0)}, []int{12}},
		"a body of many records":            {[][]byte{header(typeData, 100_000), make([]byte, 100_000)}, []int{100_012}},
		"a body that looks like a header":   {[][]byte{header(typeData, 12), header(typeData, 5), header(typePing, 0)}, []int{24, 12}},
		"a body over the limit":             {[][]byte{header(typeData, largestGathering+9), make([]byte, largestGathering+9)}, []int{largestGathering + 12, 9}},
	} {
		t.Run(name, func(t *testing.T) {
			socket := &recorder{}
			gathering := &gatherer{Conn: socket}
			carried := &carrier{Conn: records{gathering}, wire: gathering}
			for _, data := range c.written {
				testkit.Equal(t, testkit.Must(carried.Write(data)), len(data))
			}
			var sizes []int
			for _, data := range socket.writes {
				sizes = append(sizes, len(data))
			}
			testkit.Equal(t, sizes, c.want)
			testkit.Equal(t, bytes.Equal(slices.Concat(socket.writes...), slices.Concat(c.written...)), true)
		})
	}
}

func TestConnectionLastsAsLongAsAnyBytesCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		carried, began := &carrier{Conn: ours, wire: ours}, time.Now()
		// The other end is too busy to answer a ping, and still sends its own for a minute.
		go func() {
			for range 15 {
				time.Sleep(4001 * time.Millisecond)
				_, _ = theirs.Write([]byte{0})
			}
		}()
		carried.keepAlive(func() {})
		received, _ := io.ReadAll(carried)
		testkit.Equal(t, len(received), 15)
		testkit.Equal(t, time.Since(began), time.Minute+2*keepalive)
	})
}
