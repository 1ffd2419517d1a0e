package host

import (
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
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
	switch {
	case err == nil:
		_ = listener.Close()
	case errors.Is(err, unix.EADDRINUSE):
		return portInUse("tcp", at)
	case errors.Is(err, unix.EADDRNOTAVAIL), errors.Is(err, unix.EAFNOSUPPORT):
		return finding.New(finding.ConfigInvalid, "cannot listen on %s: the address is not on this machine", at).
			WithFix("use one of this machine's addresses, or drop the setting")
	}
	return nil
}

// CheckUDPPort names what holds the port, unless that is Muster's own VXLAN.
func CheckUDPPort(port uint16) *finding.Finding {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
	if err == nil {
		_ = conn.Close()
	}
	if !errors.Is(err, unix.EADDRINUSE) {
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
	return portInUse("udp", netip.AddrPortFrom(netip.Addr{}, port))
}

func portInUse(protocol string, at netip.AddrPort) *finding.Finding {
	port := fmt.Sprintf("%s port %d", strings.ToUpper(protocol), at.Port())
	for _, table := range []string{protocol, protocol + "6"} {
		text, _ := readText(machine, "proc/net/"+table)
		for _, s := range parseSockets(text) {
			if (protocol == "tcp" && !s.listening) || !collide(s.local, at) {
				continue
			}
			if pid, found := socketOwner(s.inode); found {
				name, _ := readText(machine, fmt.Sprintf("proc/%d/comm", pid))
				return finding.New(finding.PortInUse, "%s is in use by %s (PID %d)", port, name, pid).
					With("bound to", "%s", s.local).
					WithFix("stop %s (PID %d), or move it to another port", name, pid)
			}
		}
	}
	return finding.New(finding.PortInUse, "%s is in use", port).With("owner", "unknown: no process in sight listens on it")
}

func collide(a, b netip.AddrPort) bool {
	wild := func(ip netip.Addr) bool { return !ip.IsValid() || ip.IsUnspecified() }
	return a.Port() == b.Port() && (wild(a.Addr()) || wild(b.Addr()) || a.Addr().Unmap() == b.Addr().Unmap())
}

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
