package announce

import (
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"slices"
)

const (
	// etherType is one that IEEE leaves to local use.
	etherType = 0x88b5
	magic     = "muster-pool-1"
	// perFrame keeps a heartbeat within 1,280 bytes.
	perFrame = 24
)

// Heartbeat is a node's word on what it holds. It is as open to forgery as ARP is.
type Heartbeat struct {
	Member string       `json:"member"`
	Held   []netip.Addr `json:"held"`
	// Whole is set unless the list takes several frames.
	Whole bool `json:"whole"`
}

// frames has the length before the JSON, since Ethernet pads what is short.
func frames(member string, held []netip.Addr) (all [][]byte) {
	parts := slices.Collect(slices.Chunk(held, perFrame))
	if len(parts) == 0 {
		parts = append(parts, nil)
	}
	for _, part := range parts {
		text, _ := json.Marshal(Heartbeat{member, part, len(parts) == 1})
		all = append(all, append(binary.BigEndian.AppendUint16([]byte(magic), uint16(len(text))), text...))
	}
	return all
}

func parseFrame(frame []byte) (beat Heartbeat, ok bool) {
	const header = len(magic) + 2
	if len(frame) < header || string(frame[:len(magic)]) != magic {
		return beat, false
	}
	end := header + int(binary.BigEndian.Uint16(frame[len(magic):]))
	return beat, end <= len(frame) && json.Unmarshal(frame[header:end], &beat) == nil
}
