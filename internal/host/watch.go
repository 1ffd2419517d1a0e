package host

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// recheckInterval covers a subscription that failed, and a listing that did.
const recheckInterval = 30 * time.Second

// WatchAddresses signals whenever the result of Interfaces has changed since
// the call or the last signal, so Muster's own links and renewed leases stay
// silent. Signals that nobody has taken yet merge into one. The channel is
// closed when ctx ends.
func WatchAddresses(ctx context.Context) <-chan struct{} {
	events := networkEvents(ctx)
	known, _ := Interfaces()
	changes := make(chan struct{}, 1)
	go func() {
		defer close(changes)
		for {
			select {
			case <-ctx.Done():
				return
			case <-events:
			case <-time.After(recheckInterval):
			}
			if now, err := Interfaces(); err == nil && !reflect.DeepEqual(now, known) {
				known = now
				signal(changes)
			}
		}
	}()
	return changes
}

func networkEvents(ctx context.Context) <-chan struct{} {
	events := make(chan struct{}, 1)
	subscription, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		return events
	}
	context.AfterFunc(ctx, subscription.Close)
	go func() {
		for {
			// ENOBUFS says that events were lost, which is an event too.
			if _, _, err := subscription.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			signal(events)
		}
	}()
	return events
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
