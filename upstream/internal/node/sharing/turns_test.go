package sharing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	records "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/contract"
)

const wantedName = "example.test/app:latest"

var (
	current = describe(ocispec.MediaTypeImageLayer, "what the tag means now")
	former  = describe(ocispec.MediaTypeImageLayer, "what it meant before")
)

// site is nodes that ask one another's real shelves, over a network whose delays a test chooses.
type site struct {
	nodes map[string]*siteNode
	// delay is taken on the way to a node, and again on the way back. It may refuse instead.
	delay func(to string) (time.Duration, error)

	mu sync.Mutex
	// downloaders are the nodes that have had the image from the registry.
	downloaders []string
}

type siteNode struct {
	records.Store
	*service

	mu  sync.Mutex
	has []records.Image
}

func (n *siteNode) List(context.Context, ...string) ([]records.Image, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.has), nil
}

func (n *siteNode) store(target ocispec.Descriptor) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.has = []records.Image{{Name: wantedName, Target: target, Labels: map[string]string{publicLabel: target.Digest.String()}}}
}

func newSite(ids ...string) *site {
	s := &site{nodes: map[string]*siteNode{}, delay: func(string) (time.Duration, error) { return time.Millisecond, nil }}
	for _, id := range ids {
		node := &siteNode{}
		node.service = &service{config: contract.ImageSharing{Self: id}, members: members{s}, shelf: &shelf{records: node}}
		s.nodes[id] = node
	}
	return s
}

func (s *site) travel(ctx context.Context, to string) error {
	s.mu.Lock()
	delay, err := s.delay(to)
	s.mu.Unlock()
	select {
	case <-time.After(delay):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *site) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := s.travel(request.Context(), request.Host); err != nil {
		return nil, err
	}
	reply := httptest.NewRecorder()
	s.nodes[request.Host].shelf.tellOffer(reply, request)
	return reply.Result(), s.travel(request.Context(), request.Host)
}

func isCurrent() (digest.Digest, error) { return current.Digest, nil }

// await returns how long the node's pull was held up.
func (s *site) await(ctx context.Context, id string, meaning func() (digest.Digest, error)) (*pull, map[string]offer, time.Duration) {
	var neighbours []string
	for other := range s.nodes {
		if other != id {
			neighbours = append(neighbours, other)
		}
	}
	began, own := time.Now(), s.nodes[id].shelf.pulls.begin(wantedName)
	offers := s.nodes[id].awaitTurn(ctx, own, neighbours, meaning)
	return own, offers, time.Since(began)
}

func (s *site) pull(ctx context.Context, id string, takes time.Duration) {
	node := s.nodes[id]
	own, offers, _ := s.await(ctx, id, isCurrent)
	defer node.shelf.pulls.end(own)
	isAtHand := meaningIn(node.shelf.public(ctx), wantedName) == current.Digest
	for _, said := range offers {
		isAtHand = isAtHand || slices.Contains(said.Blobs, brief(current.Digest))
	}
	s.mu.Lock()
	if !isAtHand && !slices.Contains(s.downloaders, id) {
		s.downloaders = append(s.downloaders, id)
	}
	s.mu.Unlock()
	time.Sleep(takes)
	node.store(current)
}

func TestASitePullsOnceHoweverItsPullsFall(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
			ids := []string{"a", "b", "c", "d", "e"}[:2+random.IntN(4)]
			s, slowest := newSite(ids...), []time.Duration{time.Millisecond, waitPoll, neighbourPatience / 3}[random.IntN(3)]
			s.delay = func(string) (time.Duration, error) { return upTo(slowest), nil }
			var pods []func()
			for _, id := range ids {
				if random.IntN(3) == 0 {
					s.nodes[id].store(former)
				}
				for range 1 + random.IntN(2) {
					after, takes := upTo(2*slowest), upTo(20*slowest)
					pods = append(pods, func() {
						time.Sleep(after)
						s.pull(t.Context(), id, takes)
					})
				}
			}
			began := time.Now()
			var running sync.WaitGroup
			for _, pod := range pods {
				running.Go(pod)
			}
			if running.Wait(); len(s.downloaders) != 1 || time.Since(began) >= longestWait {
				t.Errorf("seed %d: %v have gone to the registry, and all took %v", seed, s.downloaders, time.Since(began))
			}
		})
	}
}

func TestWhoPullsFirst(t *testing.T) {
	for _, c := range []struct {
		own    stage
		offers map[string]offer
		want   stage
		ahead  []string
	}{
		{asking, nil, pulling, nil},
		{asking, map[string]offer{"a": {Stage: waiting}}, pulling, nil},
		{asking, map[string]offer{"a": {Stage: asking}, "c": {Stage: asking}}, waiting, []string{"a"}},
		{asking, map[string]offer{"c": {Stage: pulling}}, waiting, []string{"c"}},
		// c may have asked before b had begun.
		{asking, map[string]offer{"c": {Stage: asking}}, asking, nil},
		// Others have not seen a claim of b's.
		{waiting, nil, asking, nil},
	} {
		if next, ahead := nextStage("b", c.own, c.offers); next != c.want || !slices.Equal(ahead, c.ahead) {
			t.Errorf("%+v: got %v, %v", c, next, ahead)
		}
	}
}

func TestHowLongAPullIsHeldUp(t *testing.T) {
	isPulling := func(s *site) { s.nodes["a"].shelf.pulls.all = []*pull{{wantedName, pulling}} }
	for name, c := range map[string]struct {
		prepare func(*site)
		meaning func() (digest.Digest, error)
		want    time.Duration
	}{
		"neighbours have nothing, so the registry is not asked twice": {func(*site) {}, nil, 0},
		"a neighbour's pull never ends":                               {isPulling, isCurrent, longestWait},
		"the registry is out of reach":                                {isPulling, func() (digest.Digest, error) { return "", errors.New("no route") }, 0},
		"the node has the image":                                      {func(s *site) { isPulling(s); s.nodes["b"].store(current) }, isCurrent, 0},
		"another neighbour has it":                                    {func(s *site) { isPulling(s); s.nodes["c"].store(current) }, isCurrent, 0},
		"a neighbour's pull fails": {func(s *site) {
			own := s.nodes["a"].shelf.pulls.begin(wantedName)
			time.AfterFunc(time.Minute, func() { s.nodes["a"].shelf.pulls.end(own) })
		}, isCurrent, time.Minute},
		"one of a neighbour's two pulls is given up": {func(s *site) {
			isPulling(s)
			s.nodes["a"].shelf.pulls.end(s.nodes["a"].shelf.pulls.begin(wantedName))
		}, isCurrent, longestWait},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite("a", "b", "c")
			c.prepare(s)
			if _, _, took := s.await(t.Context(), "b", c.meaning); took.Truncate(time.Second) != c.want {
				t.Errorf("%s: %v, want %v", name, took, c.want)
			}
		})
	}
}

func TestOnlyASilentNeighbourIsLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, asked := newSite("self", "silent", "refusing"), map[string]int{}
		s.delay = func(to string) (time.Duration, error) {
			asked[to]++
			return map[string]time.Duration{"silent": time.Hour}[to], errors.New("refused")
		}
		for _, want := range []string{"10s map[refusing:1 silent:1]", "0s map[refusing:2 silent:1]", "10s map[refusing:3 silent:2]"} {
			if _, _, took := s.await(t.Context(), "self", nil); fmt.Sprint(took, asked) != want {
				t.Errorf("got %v %v, want %s", took, asked, want)
			}
			time.Sleep(silentRest / 2)
		}
	})
}

func TestAnotherPlatformsPullIsNotWaitedFor(t *testing.T) {
	node := newSite("a").nodes["a"]
	node.store(current)
	node.shelf.pulls.begin(wantedName)
	for platform, want := range map[string]offer{platforms.DefaultString(): {Stage: asking, Has: current.Digest}, "linux/s390x": {}} {
		reply := httptest.NewRecorder()
		node.shelf.tellOffer(reply, httptest.NewRequest(http.MethodGet, "/offer?name="+wantedName+"&platform="+platform, nil))
		var said offer
		if must(t, json.Unmarshal(reply.Body.Bytes(), &said)); said.Stage != want.Stage || said.Has != want.Has || len(said.Blobs) != 1 {
			t.Errorf("%s is told %+v", platform, said)
		}
	}
}
