package podnet

import (
	"context"
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// WatchTables calls changed whenever nftables gains or loses a table, until ctx ends. Debian's and
// other firewalls' reloads delete them all. If the kernel takes no subscription, it is never called.
func WatchTables(ctx context.Context, changed func()) {
	subscription, err := nl.Subscribe(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, subscription.Close)
	go func() {
		for {
			// ENOBUFS says that events were lost.
			events, _, err := subscription.Receive()
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			aboutTable := err != nil
			for _, event := range events {
				kind := event.Header.Type & 0xff
				aboutTable = aboutTable || kind == unix.NFT_MSG_NEWTABLE || kind == unix.NFT_MSG_DELTABLE
			}
			if aboutTable {
				changed()
			}
		}
	}()
}

var tableFamilies = map[byte]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_BRIDGE: "bridge"}

// listTables asks the kernel itself, which costs far less than running nft.
func listTables() (tables []string, err error) {
	const header = 4
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETTABLE, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_UNSPEC, Version: unix.NFNETLINK_V0})
	replies, err := uninterrupted(func() ([][]byte, error) { return request.Execute(unix.NETLINK_NETFILTER, 0) })
	for _, reply := range replies {
		attributes, _ := nl.ParseRouteAttrAsMap(reply[header:])
		tables = append(tables, tableFamilies[reply[0]]+" "+unix.ByteSliceToString(attributes[unix.NFTA_TABLE_NAME].Value))
	}
	return tables, err
}

// LastingTables returns those of the pod network's that the kernel has, and that their writers never delete.
// One that goes was therefore deleted by another program.
func LastingTables() ([]string, error) {
	return presentTables(slices.Concat([]string{ownTable}, proxyTables, hostPortTables)...)
}

// presentTables returns those of the tables that the kernel has.
func presentTables(tables ...string) ([]string, error) {
	listed, err := listTables()
	return slices.DeleteFunc(slices.Clone(tables), func(table string) bool { return !slices.Contains(listed, table) }), err
}
