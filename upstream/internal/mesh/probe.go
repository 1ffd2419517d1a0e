package mesh

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"

	"muster/contract"
)

// probeMagic begins every probe. WireGuard's messages, with which they share a port, begin with a byte from 1 to 4.
var probeMagic = [4]byte{'m', 'u', 's', 1}

const (
	mostCandidates = 8
	macSize        = 16
)

// A probe's flags.
const (
	// isPong answers the ping that had its nonce, and is padded to that one's size.
	isPong = 1 << iota
	// isCall goes by a relay, and offers the sender's candidates.
	isCall
	// hasOpened says that the sender's router now lets in what comes from the receiver's candidates.
	hasOpened
)

// probe tries a path. A MAC follows it, and then any padding.
type probe struct {
	Magic  [4]byte
	Sender contract.MemberID
	Flags  uint8
	Nonce  uint64
	// Epoch changes when the sender has lost its sessions, or its clock has stepped back.
	Epoch uint64
	// Seen, in a pong, is where the ping came from.
	Seen       wireAddress
	Candidates [mostCandidates]wireAddress
}

var probeSize = binary.Size(probe{}) + macSize

type wireAddress struct {
	IP   [16]byte
	Port uint16
}

func toWire(a netip.AddrPort) wireAddress { return wireAddress{a.Addr().As16(), a.Port()} }

func (w wireAddress) address() netip.AddrPort {
	if w.Port == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(w.IP).Unmap(), w.Port)
}

// pairSecret is known only to the two nodes, so neither a relay nor another machine at a peer's address can answer for that peer.
func pairSecret(own *ecdh.PrivateKey, peer []byte) ([]byte, error) {
	public, err := ecdh.X25519().NewPublicKey(peer)
	if err != nil {
		return nil, err
	}
	shared, err := own.ECDH(public)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, shared, nil, "muster probes 1", sha256.Size)
}

func macOf(secret, body []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write(body)
	return mac.Sum(nil)[:macSize]
}

// seal pads the probe to at least size bytes.
func (p probe) seal(secret []byte, size int) []byte {
	p.Magic = probeMagic
	packet, _ := binary.Append(make([]byte, 0, max(size, probeSize)), binary.BigEndian, p)
	return append(packet, macOf(secret, packet)...)[:max(size, probeSize)]
}

func isProbe(packet []byte) bool {
	return len(packet) >= probeSize && bytes.HasPrefix(packet, probeMagic[:])
}

// senderOf is only a claim, until unseal has passed.
func senderOf(packet []byte) contract.MemberID { return contract.MemberID(packet[len(probeMagic):]) }

func unseal(secret, packet []byte) (p probe, ok bool) {
	if !isProbe(packet) || !hmac.Equal(macOf(secret, packet[:probeSize-macSize]), packet[probeSize-macSize:probeSize]) {
		return p, false
	}
	_, err := binary.Decode(packet, binary.BigEndian, &p)
	return p, err == nil
}
