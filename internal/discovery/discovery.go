// Package discovery lets a node find its cluster's servers on the LAN when none
// of the addresses that it knows leads to one. An answer is only a hint, and a
// signed one: the server is verified again when the node connects.
package discovery

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/time/rate"

	"muster/internal/address"
	"muster/internal/pki"
)

// Port is the UDP port on which servers answer.
const Port = 6443

const (
	version = 1
	// packetSize is that of every question, and bounds every answer. An answer is
	// thus never the larger, and a forged question amplifies nothing.
	packetSize = 1200
	// answersPerSecond bounds the signing that a server does for strangers.
	answersPerSecond = 200
	listenFor        = 500 * time.Millisecond
	mostHints        = 32
)

// Every host is in these groups already, so servers need join none on any interface.
var (
	allHosts4 = netip.MustParseAddr("224.0.0.1")
	allHosts6 = netip.MustParseAddr("ff02::1")
)

type question struct {
	Version   int    `json:"version"`
	ClusterID string `json:"clusterID"`
	Nonce     string `json:"nonce"`
}

type answer struct {
	Endpoints   []address.Endpoint `json:"endpoints"`
	Certificate []byte             `json:"certificate"`
	Signature   []byte             `json:"signature"`
}

// digest covers the question, so that an old answer cannot be played again.
func digest(asked question, endpoints []address.Endpoint) []byte {
	text, _ := json.Marshal([]any{"muster discovery", asked.ClusterID, asked.Nonce, endpoints})
	sum := sha256.Sum256(text)
	return sum[:]
}

// Responder answers for one server.
type Responder struct {
	ClusterID string
	Key       pki.Key
	// Certificate returns, in DER, the cluster's word for the key.
	Certificate func() []byte
	Endpoints   []address.Endpoint
}

// serve answers until ctx ends, and then closes the sockets. Every answer leaves by the first.
func (r Responder) serve(ctx context.Context, sockets []net.PacketConn) {
	limiter := rate.NewLimiter(answersPerSecond, answersPerSecond)
	var readers sync.WaitGroup
	for _, conn := range sockets {
		readers.Go(func() {
			buffer := make([]byte, packetSize)
			for ctx.Err() == nil {
				size, from, err := conn.ReadFrom(buffer)
				if err != nil {
					continue
				}
				if reply := r.answer(buffer[:size], limiter.Allow); reply != nil {
					_, _ = sockets[0].WriteTo(reply, from)
				}
			}
		})
	}
	<-ctx.Done()
	for _, conn := range sockets {
		_ = conn.Close()
	}
	readers.Wait()
}

func (r Responder) answer(packet []byte, allow func() bool) []byte {
	var asked question
	if len(packet) < packetSize || json.Unmarshal(packet, &asked) != nil || asked.ClusterID != r.ClusterID || !allow() {
		return nil
	}
	signature, err := ecdsa.SignASN1(rand.Reader, r.Key.PrivateKey, digest(asked, r.Endpoints))
	if err != nil {
		return nil
	}
	reply, err := json.Marshal(answer{r.Endpoints, r.Certificate(), signature})
	if err != nil || len(reply) > packetSize {
		return nil
	}
	return reply
}

func (q question) packet() []byte {
	text, _ := json.Marshal(q)
	return append(text, bytes.Repeat([]byte(" "), packetSize-len(text))...)
}

// Vouched reports whether a certificate is that of one of the cluster's servers.
type Vouched func(*x509.Certificate) bool

// verify returns the endpoints of an answer that a server of the cluster gave to this question.
func (q question) verify(packet []byte, vouched Vouched) []address.Endpoint {
	var got answer
	if json.Unmarshal(packet, &got) != nil {
		return nil
	}
	certificate, err := x509.ParseCertificate(got.Certificate)
	if err != nil || (vouched != nil && !vouched(certificate)) {
		return nil
	}
	if key, ok := certificate.PublicKey.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(key, digest(q, got.Endpoints), got.Signature) {
		return nil
	}
	return got.Endpoints
}

// Find asks on each of the named interfaces, and returns the servers that answer in time.
// A machine that has yet to join has nothing to check them by, and passes nil.
func Find(ctx context.Context, clusterID string, vouched Vouched, interfaces []string) []address.Endpoint {
	asked := question{version, clusterID, rand.Text()}
	results := make(chan []address.Endpoint)
	groups := map[string]netip.Addr{"udp4": allHosts4, "udp6": allHosts6}
	for network, group := range groups {
		go func() { results <- ask(ctx, network, group, interfaces, asked, vouched) }()
	}
	var found []address.Endpoint
	for range groups {
		found = address.Distinct(found, <-results)
	}
	slices.SortFunc(found, func(a, b address.Endpoint) int { return strings.Compare(a.String(), b.String()) })
	return found
}

func ask(ctx context.Context, network string, group netip.Addr, interfaces []string, asked question, vouched Vouched) (found []address.Endpoint) {
	conn, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for _, name := range interfaces {
		// IPv6 picks the interface by the zone, and IPv4 by a socket option.
		if link, err := net.InterfaceByName(name); err == nil && (group.Is6() || ipv4.NewPacketConn(conn).SetMulticastInterface(link) == nil) {
			_, _ = conn.WriteToUDPAddrPort(asked.packet(), netip.AddrPortFrom(group.WithZone(name), Port))
		}
	}
	_ = conn.SetReadDeadline(time.Now().Add(listenFor))
	buffer := make([]byte, packetSize)
	for len(found) < mostHints {
		size, err := conn.Read(buffer)
		if err != nil {
			break
		}
		found = address.Distinct(found, asked.verify(buffer[:size], vouched))
	}
	return found
}
