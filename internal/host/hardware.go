package host

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// placeholders are what firmware reports when its maker set nothing, in the
// form that boardID compares.
var placeholders = []string{
	"03000200040005000006000700080009",
	"00020003000400050006000700080009",
	"123456781234567890abcddeefaabbcc",
	"4c4c454400002010802080c04f202020", // Dell, with a blank service tag
	"0123456789abcdef", "0123456789", "1234567890", "123456789",
	"notsettable", "notpresent", "notspecified", "defaultstring", "tobefilledbyo.e.m.", "unknown", "none",
}

// Hardware returns a claim to be this physical or virtual machine: a hex
// SHA-256 that survives reinstalling the system. It is "" if the machine has
// nothing that tells it from others. It leaves out machine-id, which images
// copy and a reinstall changes.
func Hardware() string {
	links, err := listLinks()
	if err != nil {
		return ""
	}
	interfaces, err := Interfaces()
	if err != nil {
		return ""
	}
	primary, _ := primaryInterface(interfaces)
	return hardwareClaim(boardID(machine), primaryMAC(links, primary.Name))
}

func hardwareClaim(board string, mac net.HardwareAddr) string {
	if board == "" || len(mac) == 0 {
		return ""
	}
	sum := sha256.Sum256([]byte("muster hardware 1\n" + board + "\n" + mac.String()))
	return hex.EncodeToString(sum[:])
}

func boardID(root fs.FS) string {
	for _, file := range []string{"sys/class/dmi/id/product_uuid", "sys/firmware/devicetree/base/serial-number"} {
		text, _ := readText(root, file)
		id := strings.NewReplacer("-", "", " ", "").Replace(strings.ToLower(text))
		if id != "" && strings.Trim(id, id[:1]) != "" && !slices.Contains(placeholders, id) {
			return id
		}
	}
	return ""
}

// primaryMAC prefers a permanent address, even another link's: when the
// primary link is a bridge or a bond, its own is often made from machine-id.
func primaryMAC(links []netlink.Link, primary string) net.HardwareAddr {
	var lowestPermanent, current net.HardwareAddr
	for _, link := range links {
		attrs := link.Attrs()
		permanent := link.Type() == "device" && len(attrs.PermHWAddr) > 0
		if attrs.Name == primary {
			if permanent {
				return attrs.PermHWAddr
			}
			current = attrs.HardwareAddr
		}
		if permanent && (lowestPermanent == nil || bytes.Compare(attrs.PermHWAddr, lowestPermanent) < 0) {
			lowestPermanent = attrs.PermHWAddr
		}
	}
	if lowestPermanent != nil {
		return lowestPermanent
	}
	return current
}
