package join

import (
	"context"
	"slices"
	"sync"
	"time"

	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/wire"
)

// feedChunk is the most that is written at once. A session keeps a buffer the size of its largest write.
const feedChunk = 8 << 10

// mostFrames bounds what an edition keeps, should many nodes each lack other members.
const mostFrames = 64

// feed hands the roster to all sessions in editions. So an update is worked out and encoded
// once, and a thousand sessions wake once for it, however many commits it covers.
type feed struct {
	newest latest.Value[*edition]

	mu      sync.Mutex
	readers map[*reader]bool
	// stop ends the publisher, which runs for as long as there is a reader.
	stop func()
}

// reader is a member's session.
type reader struct {
	memberID string
	// role is the one for which the session's requests were chosen.
	role roster.Role
	end  func()
}

type edition struct {
	state   *roster.State
	digests func() []byte

	mu     sync.Mutex
	frames map[frameKey][]byte
}

type frameKey struct {
	// sent is nil for a reader that has had nothing.
	sent                        *roster.State
	sentReady, apiReady, packed bool
	kept                        shelfSet
}

// subscribe has end called once the member is no longer active.
func (f *feed) subscribe(store *roster.Store, memberID string, role roster.Role, end func()) (unsubscribe func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := &reader{memberID, role, end}
	r.check(store.Latest.Get())
	if len(f.readers) == 0 {
		ctx, stop := context.WithCancel(context.Background())
		f.readers, f.stop = map[*reader]bool{}, stop
		go f.publish(ctx, store)
	}
	f.readers[r] = true
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if delete(f.readers, r); len(f.readers) == 0 {
			f.stop()
		}
	}
}

func (r *reader) check(state *roster.State) {
	if member := state.Members[r.memberID]; member == nil || member.Phase != roster.Active || member.Role != r.role {
		r.end()
	}
}

func (f *feed) publish(ctx context.Context, store *roster.Store) {
	for {
		changed := store.Latest.Changed()
		f.mu.Lock()
		// Read under the lock, this is no older than what any reader has subscribed at.
		state := store.Latest.Get()
		for r := range f.readers {
			r.check(state)
		}
		if old := f.newest.Get(); old == nil || old.state != state {
			f.newest.Set(newEdition(state))
		}
		f.mu.Unlock()
		if !latest.Sleep(ctx, roster.Pace(len(state.Members))) || !latest.Sleep(ctx, time.Hour, changed) {
			return
		}
	}
}

func newEdition(state *roster.State) *edition {
	return &edition{state: state, digests: sync.OnceValue(func() []byte { return digestsOf(state.Peers()) }), frames: map[frameKey][]byte{}}
}

// frame returns the update for a reader, which is empty if there is no news.
func (e *edition) frame(key frameKey) (frame []byte, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if frame, known := e.frames[key]; known {
		return frame, nil
	}
	next := difference(key.sent, e.state)
	if next.APIReady, next.Kept = key.apiReady, key.kept; key.kept != 0 {
		next.Peers = slices.DeleteFunc(next.Peers, key.kept.holds)
	}
	if next.Cluster != nil || len(next.Peers)+len(next.Gone) > 0 || key.apiReady != key.sentReady {
		if key.packed {
			err = next.pack()
		}
		if err == nil {
			frame, err = wire.Frame(typeUpdate, next)
		}
	}
	if err == nil && len(e.frames) < mostFrames {
		e.frames[key] = frame
	}
	return frame, err
}

func (s *Server) serveWatch(ctx context.Context, conn wire.Conn, message wire.Message) error {
	var request watchRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	if err := conn.Send(wire.TypeOK, nil); err != nil {
		return err
	}
	// An earlier edition might lack the member itself.
	asked := s.Roster.Latest.Get().Revision
	if _, err := s.feed.newest.Await(ctx, func(e *edition) bool { return e != nil && e.state.Revision >= asked }); err != nil {
		return nil
	}
	for key := (frameKey{packed: request.Packed}); ; {
		published, apiChanged := s.feed.newest.Changed(), s.APIReady.Changed()
		newest := s.feed.newest.Get()
		if key.apiReady, key.kept = s.APIReady.Get(), 0; key.sent == nil && request.Has != nil {
			key.kept = sameShelves(newest.digests(), request.Has)
		}
		frame, err := newest.frame(key)
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(frame, feedChunk) {
			if _, err := conn.Write(chunk); err != nil {
				return err
			}
		}
		key.sent, key.sentReady = newest.state, key.apiReady
		select {
		case <-published:
		case <-apiChanged:
		case <-ctx.Done():
			return nil
		}
	}
}
