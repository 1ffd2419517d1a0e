package join

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"

	"muster/internal/roster"
)

// Members are dealt onto shelves by their IDs. A node that attaches gives a digest of each shelf as it knows it, and is
// sent only those that differ. So a server that returns does not send every node the whole list.
const shelves = 64

// shelfSet has a bit for each shelf.
type shelfSet uint64

func shelfOf(id string) int { return int(sha256.Sum256([]byte(id))[0] % shelves) }

func (s shelfSet) holds(peer roster.Peer) bool { return s>>shelfOf(peer.ID)&1 == 1 }

const digestSize = 8

// digestsOf does not depend on the peers' order.
func digestsOf(peers []roster.Peer) []byte {
	digests := make([]byte, shelves*digestSize)
	for _, peer := range peers {
		record, _ := json.Marshal(peer)
		sum, digest := sha256.Sum256(record), digests[shelfOf(peer.ID)*digestSize:]
		binary.BigEndian.PutUint64(digest, binary.BigEndian.Uint64(digest)+binary.BigEndian.Uint64(sum[:]))
	}
	return digests
}

func sameShelves(ours, theirs []byte) (same shelfSet) {
	for shelf := 0; shelf < shelves && len(theirs) == len(ours); shelf++ {
		if binary.BigEndian.Uint64(ours[shelf*digestSize:]) == binary.BigEndian.Uint64(theirs[shelf*digestSize:]) {
			same |= 1 << shelf
		}
	}
	return same
}
