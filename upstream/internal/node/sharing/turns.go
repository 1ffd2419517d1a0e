package sharing

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
)

const (
	// neighbourPatience is for one that a server takes to be up. It outlasts a busy moment, and a first handshake that has to be repeated.
	// One that uses it up is left out for silentRest.
	neighbourPatience, silentRest = 10 * time.Second, 5 * time.Minute
	// longestWait is for a neighbour that is pulling the same image.
	longestWait, waitPoll = 5 * time.Minute, 250 * time.Millisecond
)

// stage is how far a pull has come.
type stage int

const (
	// waiting has left the first pull to a neighbour, and asking has claimed it.
	waiting stage = iota
	asking
	pulling
)

// pull is one that is under way with no credential. A kubelet makes one for each pod, so several may have the same name.
type pull struct {
	name  string
	stage stage
}

// pulls are a node's own.
type pulls struct {
	mu  sync.Mutex
	all []*pull
}

func (p *pulls) begin(name string) *pull {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := &pull{name, asking}
	p.all = append(p.all, own)
	return own
}

func (p *pulls) move(own *pull, to stage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own.stage = to
}

func (p *pulls) end(own *pull) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.all = slices.DeleteFunc(p.all, func(other *pull) bool { return other == own })
}

func (p *pulls) furthest(name string) (reached stage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, own := range p.all {
		if own.name == name {
			reached = max(reached, own.stage)
		}
	}
	return reached
}

// nextStage is Lamport's one-bit mutual exclusion. A node pulls only if it found no other claim while its own stood, so of two that claim,
// at least one sees the other. The higher ID withdraws. The lower must see it do so, since the higher may have asked before there was a claim to see.
func nextStage(self string, own stage, offers map[string]offer) (next stage, ahead []string) {
	contested := false
	for id, said := range offers {
		if said.Stage == pulling || said.Stage == asking && id < self {
			ahead = append(ahead, id)
		}
		contested = contested || said.Stage == asking
	}
	switch {
	case len(ahead) > 0:
		return waiting, ahead
	case contested || own == waiting:
		return asking, nil
	}
	return pulling, nil
}

// awaitTurn returns when a neighbour has the image, or this node is the one to pull it, with the offers that are worth borrowing from.
// meaning is what the registry says of the name. It is not called unless a neighbour has something, or is pulling.
func (s *service) awaitTurn(ctx context.Context, own *pull, neighbours []string, meaning func() (digest.Digest, error)) map[string]offer {
	defer s.shelf.pulls.move(own, pulling)
	for began, asked := time.Now(), neighbours; ; {
		offers := s.askNeighbours(ctx, own.name, asked)
		if len(offers) > 0 {
			wanted, err := meaning()
			if err != nil || meaningIn(s.shelf.public(ctx), own.name) == wanted {
				return nil
			}
			if slices.ContainsFunc(slices.Collect(maps.Values(offers)), func(said offer) bool { return said.Has == wanted }) {
				return offers
			}
		}
		next, ahead := nextStage(s.config.Self, own.stage, offers)
		if next == pulling || time.Since(began) > longestWait {
			return offers
		}
		isNewClaim := next > own.stage
		if asked = neighbours; next == waiting {
			asked = ahead
		}
		if s.shelf.pulls.move(own, next); !isNewClaim {
			time.Sleep(waitPoll)
		}
	}
}

// askNeighbours leaves out those that have nothing to say.
func (s *service) askNeighbours(ctx context.Context, name string, ids []string) map[string]offer {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		since, silent := s.silent.Load(id)
		return silent && time.Since(since.(time.Time)) < silentRest
	})
	question := url.Values{"name": {name}, "platform": {platforms.DefaultString()}}
	offers, failures := askAll[offer](ctx, s.members, ids, "/offer?"+question.Encode(), neighbourPatience)
	for id, err := range failures {
		if errors.Is(err, errSilent) {
			s.silent.Store(id, time.Now())
		}
	}
	maps.DeleteFunc(offers, func(_ string, said offer) bool { return said.Stage == waiting && len(said.Blobs) == 0 })
	return offers
}
