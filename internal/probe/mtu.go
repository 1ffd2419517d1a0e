package probe

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// searchWidth sizes a round settle 1,500 bytes in two rounds, and any MTU in three.
	searchWidth = 41
	// A size has failed once it was sent tries times, tryGap apart, and the
	// last has had its round trip and replySlack.
	tries      = 3
	tryGap     = 40 * time.Millisecond
	replySlack = 150 * time.Millisecond
)

// search narrows down the largest packet that passes.
type search struct {
	// passes is the largest size that was answered, and limit the link's MTU.
	passes, limit int
	// failed holds the sizes that went unanswered: true for those that
	// vanished, false for those that were refused as too big.
	failed map[int]bool
}

// smallestFailure ignores what a late answer to a larger size has disproved.
func (s *search) smallestFailure() int {
	smallest := s.limit + 1
	for size := range s.failed {
		if size > s.passes {
			smallest = min(smallest, size)
		}
	}
	return smallest
}

// next returns the sizes to try in one round, in rising order; none once the
// answer is exact. It begins with the full size, which nearly always passes.
func (s *search) next() []int {
	ceiling := s.smallestFailure()
	if ceiling > s.limit && s.passes < s.limit {
		return []int{s.limit}
	}
	var sizes []int
	step := (ceiling - s.passes + searchWidth) / (searchWidth + 1)
	for size := s.passes + step; step > 0 && size < ceiling; size += step {
		sizes = append(sizes, size)
	}
	return sizes
}

func (s *search) blackhole() bool { return s.failed[s.smallestFailure()] }

// try runs one round. It ends early when no size is left in doubt.
func (s *search) try(ctx context.Context, p *pinger, sizes []int, roundTrip time.Duration) {
	vanished := map[int]bool{}
	for attempt := 1; attempt <= tries; attempt++ {
		largestSent := 0
		for _, size := range sizes {
			if size > s.passes {
				if vanished[size] = !errors.Is(p.send(size), unix.EMSGSIZE); vanished[size] {
					largestSent = size
				}
			}
		}
		wait := tryGap
		if attempt == tries {
			wait = roundTrip + roundTrip/4 + replySlack
		}
		for deadline := time.Now().Add(wait); s.passes < largestSent; {
			answered, ok := p.receive(deadline)
			if !ok {
				break
			}
			s.passes = max(s.passes, answered.size)
		}
	}
	// A round that was cut short shows what passes, but not what fails.
	if ctx.Err() == nil {
		for size, silently := range vanished {
			s.failed[size] = silently
		}
	}
}

// linkMTU returns the MTU of the interface that leads to an address, or 0.
func linkMTU(to netip.Addr) int {
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{Oif: to.Zone()})
	if err != nil || len(routes) == 0 {
		return 0
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return 0
	}
	return min(link.Attrs().MTU, maxPacket)
}
