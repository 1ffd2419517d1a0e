package join

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"errors"
	"io"
	"reflect"

	"muster/internal/roster"
	"muster/internal/wire"
)

// packFrom is the number of peers at which an update is worth compressing.
const packFrom = 16

// update brings a node's view of one server up to date. The first holds every member that the node lacks.
type update struct {
	Revision int64           `json:"revision"`
	Cluster  *roster.Cluster `json:"cluster,omitempty"`
	Peers    []roster.Peer   `json:"peers,omitempty"`
	// Packed stands in for Peers, as their JSON under DEFLATE.
	Packed   []byte   `json:"packed,omitempty"`
	Gone     []string `json:"gone,omitempty"`
	APIReady bool     `json:"apiReady"`
	// Kept, in the first, has the shelves that are left out, since the node has them as they are.
	Kept shelfSet `json:"kept,omitempty,string"`
}

func (u *update) pack() error {
	if len(u.Peers) < packFrom {
		return nil
	}
	var packed bytes.Buffer
	deflater, err := flate.NewWriter(&packed, flate.DefaultCompression)
	if err != nil {
		return err
	}
	err = errors.Join(json.NewEncoder(deflater).Encode(u.Peers), deflater.Close())
	u.Peers, u.Packed = nil, packed.Bytes()
	return err
}

func (u *update) unpack() error {
	if len(u.Packed) == 0 {
		return nil
	}
	return json.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(u.Packed)), wire.ReplyLimit)).Decode(&u.Peers)
}

// difference lists what changed among the active members. From nil, that is everything.
func difference(before, after *roster.State) update {
	if before == nil {
		before = roster.NewState()
	}
	next := update{Revision: after.Revision}
	if after.Cluster != before.Cluster {
		next.Cluster = after.Cluster
	}
	for id, member := range after.Members {
		old := before.Members[id]
		if member.Phase == roster.Active && member != old && (old == nil || old.Phase != roster.Active || !reflect.DeepEqual(member.Peer, old.Peer)) {
			next.Peers = append(next.Peers, member.Peer)
		}
	}
	for id, member := range before.Members {
		if now := after.Members[id]; member.Phase == roster.Active && (now == nil || now.Phase != roster.Active) {
			next.Gone = append(next.Gone, id)
		}
	}
	return next
}
