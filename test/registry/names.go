package registry

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"muster/internal/lab"
)

// announced is several times the number of registries that any test starts.
const announced = 64

var started atomic.Int32

func nameOf(serial int32) string { return fmt.Sprintf("registry-%d.test", serial) }

// Announce lets a node resolve the registries that are yet to start on a host.
// A test that checks which registry is asked calls it before the node starts:
// a Go program rereads /etc/hosts only every five seconds, so names added later
// can appear in the middle of a pull, after the mirror's lookup has failed.
func Announce(on, node *lab.Host) error {
	status, err := on.Status()
	if err != nil {
		return err
	}
	var names []string
	for i := range int32(announced) {
		names = append(names, nameOf(started.Load()+1+i))
	}
	return addNames(node, status.Addresses[0], names...)
}

func addNames(node *lab.Host, address netip.Addr, names ...string) error {
	hosts, err := node.ReadFile("/etc/hosts")
	if err != nil {
		return err
	}
	known := strings.Fields(string(hosts))
	missing := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(known, name) })
	if len(missing) == 0 {
		return nil
	}
	return node.WriteFile("/etc/hosts", strings.NewReader(fmt.Sprintf("%s\n%s %s\n", hosts, address, strings.Join(missing, " "))), 0o644)
}
