package dns

import (
	"os"
	"sync/atomic"

	"github.com/miekg/dns"
)

// outsideWitness knows whether an outside name has ever been resolved on this machine. Until one has,
// name servers that fail are those of a site with no uplink, and have no names that a node could hide.
type outsideWitness struct {
	// mark is the file by which that outlives a reboot.
	mark  string
	heard atomic.Bool
}

func newOutsideWitness(mark string) *outsideWitness {
	o := &outsideWitness{mark: mark}
	_, err := os.Stat(mark)
	o.heard.Store(!os.IsNotExist(err))
	return o
}

// witnessed is a writer for the answer to a question about an outside name.
type witnessed struct {
	dns.ResponseWriter
	witness *outsideWitness
}

func (w witnessed) WriteMsg(reply *dns.Msg) error {
	if len(reply.Answer) > 0 && !w.witness.heard.Swap(true) {
		_ = os.WriteFile(w.witness.mark, nil, 0o600) // a full disk must not fail the question
	}
	return w.ResponseWriter.WriteMsg(reply)
}
