package servicelb

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestListenersAreFoundOnAKernelWithNeitherSocketDiagnosticsNorIPv6(t *testing.T) {
	proc := t.TempDir()
	line := func(local, state string) string {
		return "0: " + local + " 00000000:0000 " + state + " 00000000:00000000 00:00000000 00000000 0 0 1 2 0 0\n"
	}
	for name, lines := range map[string]string{
		"tcp": line("00000000:0050", "0A") + line("0100007F:0051", "0A") + line("070200C0:0052", "01"),
		"udp": line("070200C0:0035", "07") + line("070200C0:9000", "01"),
	} {
		if err := os.MkdirAll(filepath.Join(proc, "net"), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(proc, "net", name), []byte("the heading\n"+lines), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got, err := listening(proc, []netip.Addr{netip.MustParseAddr("192.0.2.7")})
	if want := []hostPort{{"TCP", 80}, {"UDP", 53}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}
