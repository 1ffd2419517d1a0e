package contract

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
)

func TestPacketsComeOutOfFramesAsTheyWentIn(t *testing.T) {
	var sent, received [][]byte
	for i := range 200 {
		sent = append(sent, bytes.Repeat([]byte{byte(i)}, 7*i+1))
	}
	id := IDOf("0123456789abcdef")
	var line bytes.Buffer
	for rest := slices.Insert(slices.Clone(sent), 50, make([]byte, LargestFrame)); len(rest) > 0; {
		var frame Frame
		frame, rest = Pack(id, rest)
		line.Write(frame)
		frame.Release()
	}
	for line.Len() > 0 {
		frame, err := ReadFrame(&line)
		if err != nil || frame.Member().String() != "0123456789abcdef" {
			t.Fatal(err, frame.Member())
		}
		received = slices.AppendSeq(received, frame.Packets())
	}
	if !reflect.DeepEqual(received, sent) {
		t.Errorf("of %d packets, %d came out, or they differ", len(sent), len(received))
	}
}

func FuzzReadFrame(f *testing.F) {
	frame, _ := Pack(MemberID{1}, [][]byte{{1, 2}, {3}})
	f.Add([]byte(frame))
	f.Add([]byte{0, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := ReadFrame(bytes.NewReader(data))
		if err != nil {
			return
		}
		if again, rest := Pack(frame.Member(), slices.Collect(frame.Packets())); len(rest) > 0 || !bytes.HasPrefix(data[2:], again[2:]) {
			t.Errorf("%x was read as %x", data, again)
		}
	})
}
