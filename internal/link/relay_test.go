package link

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"muster/contract"
	"muster/internal/testkit"
)

const testPulse = 2 * time.Second

func joinRelay(t *testing.T, relay *Relay, id contract.MemberID) net.Conn {
	member, server := net.Pipe()
	testkit.Go(t, func(ctx context.Context) { relay.Serve(ctx, id, server, testPulse) })
	synctest.Wait()
	return member
}

func sendFrame(conn net.Conn, to contract.MemberID, packet []byte) error {
	frame, _ := contract.Pack(to, [][]byte{packet})
	return testkit.Err(conn.Write(frame))
}

func TestAMemberThatFloodsTheRelayLosesOnlyItsOwnFrames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var relay Relay
		victim, flooder, friend := contract.MemberID{1}, contract.MemberID{2}, contract.MemberID{3}
		toVictim, fromFlooder, fromFriend := joinRelay(t, &relay, victim), joinRelay(t, &relay, flooder), joinRelay(t, &relay, friend)
		const flood = 500
		for range flood {
			testkit.OK(t, sendFrame(fromFlooder, victim, make([]byte, 60000)))
		}
		testkit.OK(t, sendFrame(fromFriend, contract.MemberID{9}, []byte("for nobody")))
		testkit.OK(t, sendFrame(fromFriend, victim, []byte("hello")))
		synctest.Wait()
		var senders []contract.MemberID
		for frame := testkit.Must(contract.ReadFrame(toVictim)); !frame.IsPulse(); frame = testkit.Must(contract.ReadFrame(toVictim)) {
			senders = append(senders, frame.Member())
		}
		testkit.Equal(t, senders[:4], []contract.MemberID{flooder, flooder, friend, flooder})
		testkit.Equal(t, len(senders), 3+mostForOne/weight(make(contract.Frame, contract.LargestFrame)))
	})
}

func TestTheRelayHangsUpOnTheSilentTheReplacedAndTheRemoved(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *Relay){
		"silent":   func(*testing.T, *Relay) { time.Sleep(3 * testPulse) },
		"replaced": func(t *testing.T, relay *Relay) { joinRelay(t, relay, contract.MemberID{1}) },
		"removed":  func(_ *testing.T, relay *Relay) { relay.Keep(map[contract.MemberID]bool{{2}: true}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			var relay Relay
			conn := joinRelay(t, &relay, contract.MemberID{1})
			relay.Keep(map[contract.MemberID]bool{{1}: true})
			testkit.OK(t, sendFrame(conn, contract.MemberID{}, nil))
			end(t, &relay)
			synctest.Wait()
			if sendFrame(conn, contract.MemberID{}, nil) == nil {
				t.Errorf("a member that is %s is still served", name)
			}
		})
	}
}
