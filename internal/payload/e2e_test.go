//go:build e2e

package payload

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/nstest"
)

func TestUnfitDiskIsAFinding(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		source := build(t, "code", [2]string{"node", strings.Repeat("x", 1<<20)})
		for _, c := range []struct {
			flags   uintptr
			options string
			want    finding.Code
		}{
			{0, "size=64k", finding.DiskFull},
			{unix.MS_NOEXEC, "", finding.HostUnsupported},
			{unix.MS_RDONLY, "", finding.HostUnsupported},
		} {
			must(t, unix.Mount("tmpfs", "/run", "tmpfs", c.flags, c.options))
			if _, err := unpackIn("1", source, "/run/bin", "node"); !finding.Is(err, c.want) {
				t.Errorf("%+v gives %v", c, err)
			}
		}
	})
}
