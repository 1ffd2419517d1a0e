package join

import (
	"net/netip"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

// What one source address may get wrong: a burst, then one a second.
const (
	failureBurst    = 20
	failureInterval = time.Second
	// networkAllowance is how many sources' worth of guesses an IPv6 /64 has.
	networkAllowance = 8
	trackedSources   = 4096
)

// limiter counts failures by source. Guesses at a shared secret are counted
// apart from other failures, so that one kind of mistake does not lock out the other.
type limiter struct {
	mu sync.Mutex
	// debts holds the time at which each account will have paid off its failures.
	debts *lru.Cache
}

type account struct {
	source  netip.Addr
	guesses bool
}

// allow counts a failure, and reports whether the source is within its limit.
func (l *limiter) allow(source netip.Addr) bool {
	return l.charge(account{source, false}, failureInterval, time.Now())
}

// reserveGuess counts a guess in advance. A right one is refunded.
func (l *limiter) reserveGuess(source netip.Addr) (refund func(), allowed bool) {
	guesses := account{source, true}
	if !l.charge(guesses, failureInterval, time.Now()) {
		return nil, false
	}
	// One IPv6 machine can use any address of its /64, which it shares with its whole LAN.
	network, share := account{netip.PrefixFrom(source, 64).Masked().Addr(), true}, failureInterval/networkAllowance
	if source.Is6() && !l.charge(network, share, time.Now()) {
		return nil, false
	}
	return func() {
		l.charge(guesses, -failureInterval, time.Now())
		if source.Is6() {
			l.charge(network, -share, time.Now())
		}
	}, true
}

func (l *limiter) charge(who account, cost time.Duration, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.debts == nil {
		l.debts = lru.New(trackedSources)
	}
	paidOff := now
	if debt, ok := l.debts.Get(who); ok && debt.(time.Time).After(now) {
		paidOff = debt.(time.Time)
	}
	if paidOff = paidOff.Add(cost); paidOff.Sub(now) > failureBurst*failureInterval {
		return false
	}
	l.debts.Add(who, paidOff)
	return true
}
