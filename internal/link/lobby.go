package link

import (
	"net/netip"
	"slices"
	"sync"
)

// Limits on open connections that have not proved anything yet.
const (
	MaxStrangers          = 1024
	MaxStrangersPerSource = 128
)

// lobby bounds those connections. When it is full, the source with the most
// loses its oldest, so a flood only ever crowds out itself.
type lobby struct {
	mu       sync.Mutex
	bySource map[netip.Addr][]*guest
	total    int
	arrivals uint64
}

type guest struct {
	arrival uint64
	evict   func()
}

// enter admits a connection, and returns the function by which it leaves.
func (l *lobby) enter(source netip.Addr, evict func()) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bySource == nil {
		l.bySource = map[netip.Addr][]*guest{}
	}
	if len(l.bySource[source]) >= MaxStrangersPerSource {
		l.evictOldest(source)
	} else if l.total >= MaxStrangers {
		l.evictOldest(l.heaviest())
	}
	l.arrivals++
	newcomer := &guest{l.arrivals, evict}
	l.bySource[source] = append(l.bySource[source], newcomer)
	l.total++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(source, newcomer)
	}
}

func (l *lobby) heaviest() (heaviest netip.Addr) {
	var most []*guest
	for source, guests := range l.bySource {
		if len(guests) > len(most) || (len(guests) == len(most) && guests[0].arrival < most[0].arrival) {
			heaviest, most = source, guests
		}
	}
	return heaviest
}

func (l *lobby) evictOldest(source netip.Addr) {
	oldest := l.bySource[source][0]
	l.remove(source, oldest)
	oldest.evict()
}

func (l *lobby) remove(source netip.Addr, leaving *guest) {
	guests := l.bySource[source]
	i := slices.Index(guests, leaving)
	if i < 0 {
		return
	}
	l.total--
	if l.bySource[source] = slices.Delete(guests, i, i+1); len(guests) == 1 {
		delete(l.bySource, source)
	}
}
