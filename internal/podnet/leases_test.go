package podnet

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"muster/internal/latest"
	"muster/internal/testkit"
)

func TestLeasesResumeClearOfTheOldPods(t *testing.T) {
	// Pods get 2 to 14 of this range.
	podRange := netip.MustParsePrefix("10.42.1.0/28")
	numbered := func(number byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 42, 1, number}) }
	for name, c := range map[string]struct {
		held       []byte
		last, want byte
	}{
		"no pods":                       {nil, 9, 9},
		"room ahead":                    {[]byte{2, 3, 4}, 4, 4},
		"old pods just ahead":           {[]byte{4, 6, 7}, 4, 7},
		"old pods past the range's end": {[]byte{2, 3, 13}, 13, 3},
		"a gap across the range's end":  {[]byte{4, 5, 13}, 13, 13},
		"no gap is wide enough":         {[]byte{2, 3, 5, 9, 10, 12, 14}, 10, 5},
		"a full range":                  {[]byte{2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14}, 7, 7},
	} {
		held := map[netip.Addr]bool{}
		for _, number := range c.held {
			held[numbered(number)] = true
		}
		if got := resumeAfter(podRange, numbered(c.last), held); got != numbered(c.want) {
			t.Errorf("%s: got %s, want %s", name, got, numbered(c.want))
		}
	}
}

func TestLeaseOrderOutlivesTheLeases(t *testing.T) {
	n := sample(t, families...)
	n.Paths.Data = t.TempDir()
	ctx := testkit.Context(t)
	await := func(folder string, podRange int, want string) {
		t.Helper()
		for {
			if got, _ := os.ReadFile(filepath.Join(folder, cursorName(podRange))); string(got) == want {
				return
			} else if !latest.Sleep(ctx, time.Millisecond) {
				t.Fatalf("%s has the cursor %q, want %s", folder, got, want)
			}
		}
	}
	must(t, n.resumeLeaseOrder())
	testkit.Go(t, func(ctx context.Context) {
		// It is a loop's step, and fails if the folder goes just as it is about to be watched.
		for ctx.Err() == nil {
			_ = n.KeepLeaseOrder(ctx)
		}
	})
	for _, given := range [][]string{{"10.42.1.9", "fd42:0:0:1::7"}, {"10.42.1.10", "fd42:0:0:1::8"}} {
		for i, address := range given {
			must(t, os.WriteFile(filepath.Join(n.leases(), address), nil, 0o600))
			must(t, os.WriteFile(filepath.Join(n.leases(), cursorName(i)), []byte(address), 0o600))
			await(n.policyDir(), i, address)
		}
		must(t, ForgetLeases(n.Paths))
		for i, address := range given {
			await(n.leases(), i, address)
		}
	}
}
