package link

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"muster/contract"
)

const (
	// A member may have mostForOne bytes waiting for another, and mostFromOne for all. Past either its frames are dropped.
	mostForOne, mostFromOne = 2 << 20, 8 << 20
	// framesPerSecond is what is read from one member. One that is dropped for lack of room counts as many.
	framesPerSecond, dropCost = 50_000, 50
	// frameOverhead is what a waiting frame costs besides its bytes.
	frameOverhead = 64
)

// Relay passes frames between members that cannot reach each other. What they hold is encrypted between those two.
// A receiver is served from each sender in turn, so one that floods it loses only its own frames.
type Relay struct {
	mu      sync.Mutex
	members map[contract.MemberID]*relayed
}

// relayed is one member's connection. The Relay's lock guards it.
type relayed struct {
	id   contract.MemberID
	end  context.CancelFunc
	more chan struct{}
	// turns has the senders that have a frame waiting, the next one first.
	turns  []*backlog
	from   map[*relayed]*backlog
	queued int
}

type backlog struct {
	sender *relayed
	frames []contract.Frame
	bytes  int
}

// RelayPulse is the longest that either end of a connection stays silent. A large cluster's would otherwise be a load.
func RelayPulse(members int) time.Duration {
	return 2*time.Second + time.Duration(members/100)*time.Second
}

// Serve returns when the connection has ended. It ends any other of the same member.
func (r *Relay) Serve(ctx context.Context, id contract.MemberID, conn net.Conn, pulse time.Duration) {
	ctx, end := context.WithCancel(ctx)
	member := &relayed{id: id, end: end, more: make(chan struct{}, 1), from: map[*relayed]*backlog{}}
	r.enter(member)
	defer r.leave(member)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer end()
	context.AfterFunc(ctx, func() { hangUp(conn) })
	writing.Go(func() {
		defer end()
		r.write(ctx, member, conn, pulse)
	})
	limit := rate.NewLimiter(framesPerSecond, framesPerSecond/10)
	for input := bufio.NewReaderSize(conn, idleBuffer); ; {
		_ = conn.SetReadDeadline(time.Now().Add(contract.PulsesMissed*pulse + pulse/2))
		frame, err := contract.ReadFrame(input)
		if err != nil {
			return
		}
		taken, cost := r.pass(member, frame)
		if !taken {
			frame.Release()
		}
		if limit.WaitN(ctx, cost) != nil {
			return
		}
	}
}

// hangUp spares a TLS goodbye to an end that may be dead.
func hangUp(conn net.Conn) {
	if secured, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}

// Keep ends the connections of all others.
func (r *Relay) Keep(members map[contract.MemberID]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, member := range r.members {
		if !members[id] {
			member.end()
		}
	}
}

func (r *Relay) enter(member *relayed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members == nil {
		r.members = map[contract.MemberID]*relayed{}
	}
	if earlier := r.members[member.id]; earlier != nil {
		earlier.end()
	}
	r.members[member.id] = member
}

func (r *Relay) leave(member *relayed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members[member.id] == member {
		delete(r.members, member.id)
	}
	for _, waiting := range member.turns {
		waiting.sender.queued -= waiting.bytes
	}
	member.turns, member.from = nil, nil
}

// pass reports whether it has taken the frame over.
func (r *Relay) pass(sender *relayed, frame contract.Frame) (taken bool, cost int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	receiver := r.members[frame.Member()]
	if receiver == nil || receiver == sender || frame.IsPulse() {
		return false, 1
	}
	if sender.queued > mostFromOne {
		return false, dropCost
	}
	waiting := receiver.from[sender]
	if waiting == nil {
		waiting = &backlog{sender: sender}
		receiver.from[sender], receiver.turns = waiting, append(receiver.turns, waiting)
	} else if waiting.bytes > mostForOne {
		return false, dropCost
	}
	frame.SetMember(sender.id)
	waiting.frames, waiting.bytes, sender.queued = append(waiting.frames, frame), waiting.bytes+weight(frame), sender.queued+weight(frame)
	select {
	case receiver.more <- struct{}{}:
	default:
	}
	return true, 1
}

func weight(frame contract.Frame) int { return cap(frame) + frameOverhead }

// next is nil if nothing waits.
func (r *Relay) next(receiver *relayed) contract.Frame {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(receiver.turns) == 0 {
		return nil
	}
	waiting := receiver.turns[0]
	frame := waiting.frames[0]
	waiting.frames[0] = nil
	waiting.frames, waiting.bytes, waiting.sender.queued = waiting.frames[1:], waiting.bytes-weight(frame), waiting.sender.queued-weight(frame)
	if receiver.turns = receiver.turns[1:]; len(waiting.frames) > 0 {
		receiver.turns = append(receiver.turns, waiting)
	} else {
		delete(receiver.from, waiting.sender)
	}
	return frame
}

func (r *Relay) write(ctx context.Context, member *relayed, conn net.Conn, pulse time.Duration) {
	for quiet := time.NewTimer(pulse); ; {
		frame := r.next(member)
		if frame == nil {
			select {
			case <-ctx.Done():
				return
			case <-member.more:
				continue
			case <-quiet.C:
				frame, _ = contract.Pack(contract.MemberID{}, nil)
			}
		}
		// A member that stops reading would keep its senders' allowance tied up.
		_ = conn.SetWriteDeadline(time.Now().Add(2 * contract.PulsesMissed * pulse))
		_, err := conn.Write(frame)
		if frame.Release(); err != nil {
			return
		}
		quiet.Reset(pulse)
	}
}

// Couple copies between two connections until either ends, and closes both.
func Couple(ctx context.Context, a, b net.Conn) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	var copying sync.WaitGroup
	defer copying.Wait()
	for to, from := range map[net.Conn]net.Conn{a: b, b: a} {
		copying.Go(func() {
			defer end()
			_ = carry(to, from)
		})
	}
	<-ctx.Done()
	hangUp(a)
	hangUp(b)
}
