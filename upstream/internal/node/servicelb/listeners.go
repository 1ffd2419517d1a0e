package servicelb

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// restartGrace is how long a port stays the host's after its listener has gone.
const restartGrace = 30 * time.Second

// listeners holds when each port was last seen with a listener.
type listeners map[hostPort]time.Time

// busy notes the ports that have a listener now, and returns those that count as the host's.
func (l listeners) busy(listening []hostPort, now time.Time) map[hostPort]bool {
	for _, p := range listening {
		l[p] = now
	}
	maps.DeleteFunc(l, func(_ hostPort, seen time.Time) bool { return now.Sub(seen) > restartGrace })
	busy := map[hostPort]bool{}
	for p := range l {
		busy[p] = true
	}
	return busy
}

// listening returns the ports on which something of this host waits at one of the addresses. It reads
// /proc, since some kernels, Raspberry Pi OS's among them, do not list UDP sockets over netlink.
func listening(proc string, addresses []netip.Addr) (ports []hostPort, err error) {
	files, err := procfs.NewFS(proc)
	if err != nil {
		return nil, err
	}
	// IPv6 sockets are listed in any cluster, as most of them take IPv4 too.
	tcp4, tcp4Err := files.NetTCP()  //nolint:staticcheck // Netlink needs a kernel module that a host may lack.
	tcp6, tcp6Err := files.NetTCP6() //nolint:staticcheck // The same
	udp4, udp4Err := files.NetUDP()
	udp6, udp6Err := files.NetUDP6()
	for _, err := range []error{tcp4Err, tcp6Err, udp4Err, udp6Err} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("listing sockets: %w", err)
		}
	}
	note := func(protocol corev1.Protocol, local net.IP, port uint64) {
		address, _ := netip.AddrFromSlice(local)
		if address = address.Unmap(); address.IsUnspecified() || slices.Contains(addresses, address) {
			ports = append(ports, hostPort{protocol, uint16(port)})
		}
	}
	for _, socket := range slices.Concat(tcp4, tcp6) {
		if socket.St == unix.BPF_TCP_LISTEN {
			note(corev1.ProtocolTCP, socket.LocalAddr, socket.LocalPort)
		}
	}
	for _, socket := range slices.Concat(udp4, udp6) {
		if socket.St == unix.BPF_TCP_CLOSE {
			note(corev1.ProtocolUDP, socket.LocalAddr, socket.LocalPort)
		}
	}
	return ports, nil
}

// maxNoteSize is several times what a pod's annotations, the bulk of a note, may come to.
const maxNoteSize = 4 << 20

// published holds the host ports of this node's pods, by the note that the CNI library keeps on each.
type published map[string][]hostPort

// reread opens only the notes that are new, since one never changes.
func (last published) reread(pattern string, addresses []netip.Addr) published {
	paths, _ := filepath.Glob(pattern)
	now := published{}
	for _, path := range paths {
		if ports, ok := last[path]; ok {
			now[path] = ports
		} else if ports, err := hostPortsIn(path, addresses); err == nil {
			now[path] = ports
		}
	}
	return now
}

func hostPortsIn(path string, addresses []netip.Addr) (ports []hostPort, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var note struct {
		CapabilityArgs struct {
			PortMappings []struct {
				HostPort uint16
				Protocol string
				HostIP   netip.Addr
			}
		}
	}
	err = json.NewDecoder(io.LimitReader(file, maxNoteSize)).Decode(&note)
	for _, m := range note.CapabilityArgs.PortMappings {
		if !m.HostIP.IsValid() || m.HostIP.IsUnspecified() || slices.Contains(addresses, m.HostIP) {
			ports = append(ports, hostPort{corev1.Protocol(strings.ToUpper(m.Protocol)), m.HostPort})
		}
	}
	return ports, err
}
