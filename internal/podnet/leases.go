package podnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"muster/internal/dirwatch"
	"muster/internal/state"
)

// After a power cut, other nodes go on sending to the old pods' addresses, and their policies go on trusting them,
// until the kubelet has told of the new ones. So host-local must not give those to other pods. It hands out
// addresses in turn, from a cursor that it never syncs, and Muster keeps on disk where that is to go on from.

func (n Network) leaseDir() string { return n.Paths.InRun("ipam") }

func (n Network) leases() string { return filepath.Join(n.leaseDir(), networkName) }

func cursorName(podRange int) string { return fmt.Sprint("last_reserved_ip.", podRange) }

// ForgetLeases frees the addresses of pods that were killed without containerd.
// Their folder is moved away first, since KeepLeaseOrder would fill it again as it is emptied.
func ForgetLeases(paths state.Paths) error {
	leases := Network{Paths: paths}.leases()
	aside := leases + ".forgotten"
	if err := cmp.Or(os.RemoveAll(aside), os.Rename(leases, aside)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(aside)
}

// KeepLeaseOrder saves the order as soon as an address is given out, until ctx ends.
func (n Network) KeepLeaseOrder(ctx context.Context) error {
	watcher, err := dirwatch.New()
	if err != nil {
		return err
	}
	defer watcher.Close()
	for {
		if err := cmp.Or(n.resumeLeaseOrder(), watcher.Add(n.leases())); err != nil {
			return err
		}
		n.saveLeaseOrder()
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Changes():
		}
	}
}

// resumeLeaseOrder gives host-local the cursors that it lacks.
func (n Network) resumeLeaseOrder() error {
	errs := []error{os.MkdirAll(n.leases(), 0o700)}
	for i := range n.Self.PodCIDRs {
		cursor := filepath.Join(n.leases(), cursorName(i))
		if _, err := os.Stat(cursor); errors.Is(err, fs.ErrNotExist) {
			saved, _ := os.ReadFile(filepath.Join(n.policyDir(), cursorName(i)))
			errs = append(errs, state.WriteFile(cursor, saved))
		}
	}
	return errors.Join(errs...)
}

func (n Network) saveLeaseOrder() {
	leases, _ := os.ReadDir(n.leases())
	for i, podRange := range n.Self.PodCIDRs {
		held := map[netip.Addr]bool{}
		for _, lease := range leases {
			if address, _ := netip.ParseAddr(lease.Name()); podRange.Contains(address) {
				held[address] = true
			}
		}
		// host-local empties the file before it writes it.
		text, _ := os.ReadFile(filepath.Join(n.leases(), cursorName(i)))
		if last, _ := netip.ParseAddr(string(text)); podRange.Contains(last) {
			// A disk that takes no write has a finding of its own.
			_ = state.WriteFile(filepath.Join(n.policyDir(), cursorName(i)), []byte(resumeAfter(podRange, last, held).String()))
		}
	}
}

// resumeAfter returns the first address, from last on, after which all who hold one now could get another in a row.
// Where the range has no such gap, it picks the widest.
func resumeAfter(podRange netip.Prefix, last netip.Addr, held map[netip.Addr]bool) netip.Addr {
	next := func(address netip.Addr) netip.Addr {
		if address = address.Next(); !podRange.Contains(address.Next()) {
			return Gateway(podRange).Next()
		}
		return address
	}
	best, widest := last, 0
	before, gap, passed := last, 0, 0
	for address := next(last); widest < len(held) && passed <= len(held); address = next(address) {
		if held[address] {
			before, gap, passed = address, 0, passed+1
		} else if gap++; gap > widest {
			best, widest = before, gap
		}
	}
	return best
}
