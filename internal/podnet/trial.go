package podnet

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// trialName is that of the device and the table that last for as long as the trials do.
	trialName = "muster-trial"
	// firstTrialPort is above the ports that Linux picks for connections. Each trial's source port is its number.
	firstTrialPort = 61000
	lastPriority   = 1<<31 - 2
)

// trial is one packet that is made to arrive as real traffic would. It is dropped once it has passed
// every firewall, and so is any refusal, so nothing leaves the machine.
type trial struct {
	need need
	// link is the interface that it arrives on.
	link int
	from netip.Addr
	to   netip.AddrPort
	udp  bool
}

// checkpoint is a place on a hook at which trials are counted.
type checkpoint struct {
	hook     string
	priority int
}

// sightings holds the trials, by their numbers, that have reached each checkpoint.
type sightings map[checkpoint]map[int]bool

// runTrials finds how far each gets.
func runTrials(trials []trial, checkpoints []checkpoint) (_ sightings, err error) {
	if err := runNFT(trialRules(trials, checkpoints)); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runNFT("delete table inet "+trialName+"\n")) }()
	device, err := passingDevice(netlink.LinkAttrs{Name: trialName}, netlink.TUNTAP_MODE_TUN)
	if err != nil {
		return nil, err
	}
	defer device.Fds[0].Close()
	// A bridge that has no pod yet has no carrier, and takes no packet.
	if bridge, _ := netlink.LinkByName(Bridge); bridge != nil && bridge.Attrs().Flags&net.FlagRunning == 0 {
		port, err := passingDevice(netlink.LinkAttrs{Name: trialName + "0"}, netlink.TUNTAP_MODE_TAP)
		if err != nil {
			return nil, err
		}
		defer port.Fds[0].Close()
		if err := cmp.Or(netlink.LinkSetMTU(port, bridge.Attrs().MTU), netlink.LinkSetMaster(port, bridge)); err != nil {
			return nil, err
		}
	}
	for number, t := range trials {
		if err := inject(device, device.Fds[0], t.link, t.packet(uint16(firstTrialPort+number))); err != nil {
			return nil, err
		}
	}
	listing, err := nft("", "list", "table", "inet", trialName)
	seen := sightings{}
	for _, match := range trialCounter.FindAllStringSubmatch(string(listing), -1) {
		var at checkpoint
		var number int
		if _, err := fmt.Sscan(match[1], &at.hook, &at.priority, &number); err == nil {
			if seen[at] == nil {
				seen[at] = map[int]bool{}
			}
			seen[at][number] = true
		}
	}
	return seen, err
}

// passingDevice makes one that goes when its file is closed, or the process ends.
func passingDevice(attributes netlink.LinkAttrs, mode netlink.TuntapMode) (*netlink.Tuntap, error) {
	device := &netlink.Tuntap{LinkAttrs: attributes, Mode: mode, Flags: netlink.TUNTAP_NO_PI, NonPersist: true, Queues: 1}
	if err := netlink.LinkAdd(device); err != nil {
		return nil, fmt.Errorf("making a tun device: %w", err)
	}
	if err := netlink.LinkSetUp(device); err != nil {
		return nil, errors.Join(err, device.Fds[0].Close())
	}
	return device, nil
}

var trialCounter = regexp.MustCompile(`counter packets [1-9]\d* bytes \d+ comment "([^"]+)"`)

func trialRules(trials []trial, checkpoints []checkpoint) string {
	script := lines{"add table inet " + trialName, "delete table inet " + trialName, "table inet " + trialName + " {"}
	chain := func(at checkpoint, rule func(f family, t trial, number int)) {
		script.add("chain c%d { type filter hook %s priority %d;", len(script), at.hook, at.priority)
		for number, t := range trials {
			rule(familyOf(t.from), t, number)
		}
		script.add("}")
	}
	for _, at := range checkpoints {
		chain(at, func(f family, t trial, number int) {
			script.add(`%s saddr %s th sport %d counter comment "%s %d %d"`, f.nft, t.from, firstTrialPort+number, at.hook, at.priority, number)
		})
	}
	for _, hook := range []string{"input", "forward"} {
		chain(checkpoint{hook, lastPriority}, func(f family, t trial, number int) {
			script.add("%s saddr %s th sport %d drop", f.nft, t.from, firstTrialPort+number)
		})
	}
	chain(checkpoint{"output", -1}, func(f family, t trial, number int) {
		refusals := "icmp type { destination-unreachable, redirect }"
		if t.from.Is6() {
			refusals = "icmpv6 type { destination-unreachable, nd-redirect }"
		}
		script.add("%s daddr %s tcp dport %d drop", f.nft, t.from, firstTrialPort+number)
		script.add("%s daddr %s %s drop", f.nft, t.from, refusals)
	})
	return strings.Join(append(script, "}\n"), "\n")
}

// inject has the kernel take a packet that is written to the tun device as one that has come in on another.
func inject(device netlink.Link, queue *os.File, link int, packet []byte) error {
	ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: device.Attrs().Index, Parent: netlink.HANDLE_INGRESS, Handle: netlink.MakeHandle(0xffff, 0)}}
	if err := netlink.QdiscAdd(ingress); err != nil {
		return fmt.Errorf("adding an ingress qdisc: %w", err)
	}
	redirect := netlink.NewMirredAction(link)
	redirect.MirredAction = netlink.TCA_INGRESS_REDIR
	err := netlink.FilterAdd(&netlink.U32{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: device.Attrs().Index, Parent: ingress.Handle, Priority: 1, Protocol: unix.ETH_P_ALL},
		Actions:     []netlink.Action{redirect},
	})
	if err == nil {
		_, err = queue.Write(packet)
	}
	return errors.Join(err, netlink.QdiscDel(ingress))
}

// packet is a TCP SYN or an empty datagram. Connection tracking would call one with a wrong checksum invalid.
func (t trial) packet(fromPort uint16) []byte {
	const hops, tcpHeader, udpHeader, ipv4Header, syn = 64, 20, 8, 20, 2
	big := binary.BigEndian
	protocol, checksumAt := byte(unix.IPPROTO_TCP), 16
	body := big.AppendUint16(big.AppendUint16(nil, fromPort), t.to.Port())
	if t.udp {
		protocol, checksumAt, body = unix.IPPROTO_UDP, 6, append(body, 0, udpHeader, 0, 0)
	} else {
		body = append(body, 0, 0, 0, 1, 0, 0, 0, 0, tcpHeader/4<<4, syn, 0xff, 0xff, 0, 0, 0, 0)
	}
	ends, size := slices.Concat(t.from.AsSlice(), t.to.Addr().AsSlice()), byte(len(body))
	big.PutUint16(body[checksumAt:], checksum(slices.Concat(ends, []byte{0, protocol, 0, size}, body)))
	if t.from.Is6() {
		return slices.Concat([]byte{6 << 4, 0, 0, 0, 0, size, protocol, hops}, ends, body)
	}
	header := append([]byte{4<<4 | ipv4Header/4, 0, 0, ipv4Header + size, 0, 0, 0, 0, hops, protocol, 0, 0}, ends...)
	big.PutUint16(header[10:], checksum(header))
	return append(header, body...)
}

// checksum is that of RFC 1071, for an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
