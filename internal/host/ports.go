package host

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
)

// CheckPort reports why a TCP listener could not be opened at the address, or
// nil. An unspecified or zero IP address stands for all of them.
func CheckPort(at netip.AddrPort) *finding.Finding {
	switch err := tryBind(at); {
	case errors.Is(err, unix.EADDRINUSE):
		return portInUse("tcp", at)
	case errors.Is(err, unix.EADDRNOTAVAIL), errors.Is(err, unix.EAFNOSUPPORT):
		return finding.New(finding.ConfigInvalid, "cannot listen on %s: the address is not on this machine", at).
			WithFix("use one of this machine's addresses, or drop the setting")
	}
	return nil
}

// tryBind never listens. A socket that is only bound, with SO_REUSEADDR, is in the way of neither
// another check nor a node that starts at the same moment.
func tryBind(at netip.AddrPort) error {
	bind := func(family int, address unix.Sockaddr) error {
		fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		return cmp.Or(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, address))
	}
	ip, port := at.Addr().Unmap(), int(at.Port())
	switch {
	case isWildcard(ip):
		// A machine may lack IPv6 altogether.
		if err := bind(unix.AF_INET6, &unix.SockaddrInet6{Port: port}); errors.Is(err, unix.EADDRINUSE) {
			return err
		}
		return bind(unix.AF_INET, &unix.SockaddrInet4{Port: port})
	case ip.Is4():
		return bind(unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: ip.As4()})
	}
	return bind(unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: ip.As16()})
}

// CheckUDPPort names what holds the port, unless that is Muster's own VXLAN.
func CheckUDPPort(port uint16) *finding.Finding {
	// UDP has no harmless way to bind, so this goes by the kernel's table.
	at := netip.AddrPortFrom(netip.Addr{}, port)
	if len(socketsAt("udp", at)) == 0 {
		return nil
	}
	// A VXLAN link holds its port from inside the kernel, and Muster's own
	// outlives a restart.
	links, _ := listLinks()
	var foreign string
	for _, link := range links {
		if vxlan, ok := link.(*netlink.Vxlan); ok && vxlan.Port == int(port) && vxlan.Flags&net.FlagUp != 0 {
			if isOwnLink(vxlan.Name) {
				return nil
			}
			foreign = vxlan.Name
		}
	}
	if foreign != "" {
		return finding.New(finding.PortInUse, "UDP port %d is in use by the VXLAN interface %s", port, foreign).
			WithFix("stop the network software that made %s, and delete that interface", foreign)
	}
	return portInUse("udp", at)
}

func portInUse(protocol string, at netip.AddrPort) *finding.Finding {
	port := fmt.Sprintf("%s port %d", strings.ToUpper(protocol), at.Port())
	for _, s := range socketsAt(protocol, at) {
		if pid, found := socketOwner(s.inode); found {
			name, _ := readText(machine, fmt.Sprintf("proc/%d/comm", pid))
			return finding.New(finding.PortInUse, "%s is in use by %s (PID %d)", port, name, pid).
				With("bound to", "%s", s.local).
				WithFix("stop %s (PID %d), or move it to another port", name, pid)
		}
	}
	return finding.New(finding.PortInUse, "%s is in use", port).With("owner", "unknown: no process in sight listens on it")
}

// socketsAt lists those that would be in the way of a new one at the address.
func socketsAt(protocol string, at netip.AddrPort) (sockets []socket) {
	for _, table := range []string{protocol, protocol + "6"} {
		// That is the network in which a bind would be. /proc/net is that of the process's first thread.
		text, _ := readText(machine, "proc/thread-self/net/"+table)
		sockets = append(sockets, parseSockets(text)...)
	}
	return slices.DeleteFunc(sockets, func(s socket) bool { return (protocol == "tcp" && !s.listening) || !collide(s.local, at) })
}

func collide(a, b netip.AddrPort) bool {
	return a.Port() == b.Port() && (isWildcard(a.Addr()) || isWildcard(b.Addr()) || a.Addr().Unmap() == b.Addr().Unmap())
}

func isWildcard(ip netip.Addr) bool { return !ip.IsValid() || ip.IsUnspecified() }

type socket struct {
	local     netip.AddrPort
	listening bool
	inode     string
}

// parseSockets reads a table in the format of /proc/net/tcp.
func parseSockets(text string) []socket {
	const localField, stateField, inodeField, listenState = 1, 3, 9, "0A"
	var sockets []socket
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) <= inodeField {
			continue
		}
		ipText, portText, _ := strings.Cut(fields[localField], ":")
		raw, ipErr := hex.DecodeString(ipText)
		port, portErr := strconv.ParseUint(portText, 16, 16)
		if ipErr != nil || portErr != nil || (len(raw) != net.IPv4len && len(raw) != net.IPv6len) {
			continue
		}
		// The kernel prints each 32 bits of the address as a native integer.
		for word := range slices.Chunk(raw, 4) {
			binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
		}
		ip, _ := netip.AddrFromSlice(raw)
		sockets = append(sockets, socket{netip.AddrPortFrom(ip, uint16(port)), fields[stateField] == listenState, fields[inodeField]})
	}
	return sockets
}

func socketOwner(inode string) (pid int, found bool) {
	pids, _ := listPIDs()
	for _, pid := range pids {
		descriptors, _ := fs.ReadDir(machine, fmt.Sprintf("proc/%d/fd", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", pid, descriptor.Name())); target == "socket:["+inode+"]" {
				return pid, true
			}
		}
	}
	return 0, false
}
