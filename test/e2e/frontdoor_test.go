//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/link"
	"muster/internal/pake"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/wire"
	"muster/test/harness"
)

const hiddenServerName = "hidden-server"

func TestFrontDoor(t *testing.T) {
	c := startWithSecrets(t, lab.Dual, "--node-name", hiddenServerName)
	c.Run("no names for strangers", strangersLearnNoName)
	c.Run("only its own certificates", memberGetsOnlyItsOwnCertificates)
	c.Run("garbage", garbageIsTurnedAway)
	c.Run("slow senders", slowSendersAreDropped)
	c.Run("wrong secrets", floodOfWrongSecretsStopsNoJoin)
}

type fields = map[string]any

// caller speaks the join protocol by hand, from a lab host. Unlike the harness,
// it may be used on any goroutine.
type caller struct {
	from    *lab.Host
	door    string
	key     pki.Key
	machine roster.Machine
}

func newCaller(c *harness.Cluster, from *harness.Host) caller {
	s1 := c.On("s1")
	machine := roster.Machine{Addresses: from.Addresses(), Arch: runtime.GOARCH, Mesh: true, Kubernetes: s1.Report("version").Kubernetes, NoPods: true}
	return caller{from.Lab, s1.At(6443), pki.NewKey(), machine}
}

// dial returns a connection that lasts as long as ctx, and never longer than Patience.
func (k caller) dial(ctx context.Context) (net.Conn, error) {
	conn, err := k.from.Dial(ctx, "tcp", k.door)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(harness.Patience))
}

func (k caller) handshake(ctx context.Context, config *tls.Config) (*tls.Conn, error) {
	raw, err := k.dial(ctx)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, config)
	return conn, conn.Handshake()
}

func (k caller) connect(ctx context.Context) (*tls.Conn, error) {
	config, err := link.ClientTLS(k.key)
	if err != nil {
		return nil, err
	}
	return k.handshake(ctx, config)
}

// ask says hello and makes one request. It returns the connection, and the server's hello.
func (k caller) ask(ctx context.Context, messageType string, request any) (*tls.Conn, json.RawMessage, error) {
	conn, err := k.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	var hello json.RawMessage
	talk := wire.Conn{Conn: conn, Limit: wire.ReplyLimit}
	if err := talk.Call(ctx, "hello", fields{"protocols": []int{join.Protocol}, "kubernetes": k.machine.Kubernetes, "time": time.Now()}, &hello); err != nil {
		return nil, nil, err
	}
	return conn, hello, talk.Call(ctx, messageType, request, nil)
}

func (k caller) enrolment(name string, secret []byte) fields {
	return fields{"secret": secret, "application": roster.Application{Name: name, Role: roster.Agent, Machine: k.machine}}
}

func strangersLearnNoName(t *testing.T, c *harness.Cluster) {
	c.GuestAgent(lab.WithHostname("hidden-agent"))
	stranger := newCaller(c, c.Guest())
	expired := secretOf(c, c.Token(cluster.Agent, "--ttl", "1ns"))
	refusal := func(messageType string, request any) string {
		_, hello, err := stranger.ask(t.Context(), messageType, request)
		f, refused := errors.AsType[*finding.Finding](err)
		if !refused {
			t.Fatalf("a stranger's %s got %v, want a refusal", messageType, err)
		}
		wantNoSecrets(t, "the answer to "+messageType, string(hello)+f.Text(), "hidden")
		return f.Text()
	}
	for _, messageType := range []string{"attach", "leave", "watch", "members"} {
		refusal(messageType, fields{"machine": stranger.machine})
	}
	for _, secret := range [][]byte{nil, []byte("sixteen wrong ones"), expired} {
		if taken, free := refusal("enrol", stranger.enrolment("hidden-agent", secret)), refusal("enrol", stranger.enrolment("free", secret)); taken != free {
			t.Errorf("a stranger can tell a name that is taken:\n%s%s", taken, free)
		}
	}

	own, err := stranger.connect(t.Context())
	c.Must(err)
	api, err := stranger.handshake(t.Context(), &tls.Config{InsecureSkipVerify: true})
	c.Must(err)
	for _, certificate := range slices.Concat(own.ConnectionState().PeerCertificates, api.ConnectionState().PeerCertificates) {
		wantNoSecrets(t, "the certificate of "+certificate.Subject.String(), string(certificate.Raw), "hidden")
	}
	_, err = io.WriteString(api, "GET /api/v1/nodes HTTP/1.0\r\n\r\n")
	c.Must(err)
	answer, err := io.ReadAll(api)
	c.Must(err)
	wantNoSecrets(t, "the API's answer", string(answer), "hidden")
}

func memberGetsOnlyItsOwnCertificates(t *testing.T, c *harness.Cluster) {
	agent, member := c.GuestAgent()
	agent.Stop()
	self := newCaller(c, agent)
	var err error
	self.key, err = pki.ParseKey([]byte(agent.ReadFile(keyFile)))
	c.Must(err)
	conn, _, err := self.ask(t.Context(), "attach", fields{"instance": "by-hand", "machine": self.machine})
	c.Must(err)
	session, err := link.NodeSession(conn)
	c.Must(err)

	public := pki.NewKey().PublicDER()
	for _, credential := range append(slices.Clone(kube.ServerCredentials), "admin", "system:node:"+hiddenServerName) {
		if err := session.Call(t.Context(), "sign", kube.Requests{credential: public}, nil); !finding.Is(err, finding.NotAllowed) {
			t.Errorf("asking for %s: got %v, want not-allowed", credential, err)
		}
	}
	for _, operation := range []string{"token-create", "kubeconfig", "node-remove"} {
		if err := session.Call(t.Context(), operation, nil, nil); !finding.Is(err, finding.VersionSkew, finding.NotAllowed) {
			t.Errorf("asking for %s: got %v, want it unknown or not allowed", operation, err)
		}
	}
	var signed kube.Certificates
	c.Must(session.Call(t.Context(), "sign", kube.Requests{kube.KubeletClient: public}, &signed))
	certificate, err := pki.ParseCertificate([]byte(signed[kube.KubeletClient]))
	c.Must(err)
	if certificate.Subject.CommonName != "system:node:"+member.Name || pki.HolderOf(certificate) != pki.MemberHolder(member.ID) {
		t.Errorf("the kubelet's certificate is for %s, held by %s", certificate.Subject, pki.HolderOf(certificate))
	}
}

// wantGoodJoins joins one new agent with a generated token, and one with a shared secret, each at its first try.
func wantGoodJoins(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for _, secret := range []string{c.Token(cluster.Agent), agentSecret} {
		agent := c.Guest()
		agent.Join(cluster.Agent, secret, harness.NoPods, "--server", c.On("s1").At(6443))
		wantStillHolds(t, c, agent, agent.WantJoined())
	}
}

func garbageIsTurnedAway(t *testing.T, c *harness.Cluster) {
	stranger := newCaller(c, c.Guest())
	noise := strings.Repeat(rand.Text(), 100)
	for _, garbage := range []string{noise, "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\xff\xff" + noise, "\x16\x03\x01\x00\x20" + noise} {
		conn, err := stranger.dial(t.Context())
		c.Must(err)
		_, err = io.WriteString(conn, garbage)
		c.Must(err)
		// The server need not wait for the end of the garbage, and may have hung up already.
		if err := conn.(*net.TCPConn).CloseWrite(); !errors.Is(err, syscall.ENOTCONN) {
			c.Must(err)
		}
		c.Eventually(fmt.Sprintf("the server hangs up on %.8q", garbage), whenEnded(conn))
	}
	for _, frame := range []string{"\xff\xff\xff\xff", "\x00\x00\x00\x05[[[[[", "\x00\x00\x00\x02{}", "\x00\x00\x00\x19" + `{"type":"hello","body":7}`} {
		conn, err := stranger.connect(t.Context())
		c.Must(err)
		_, err = io.WriteString(conn, frame)
		c.Must(err)
		if err := (wire.Conn{Conn: conn, Limit: wire.RequestLimit}).Expect(wire.TypeOK, nil); !finding.Is(err, finding.ProtocolError) {
			t.Errorf("the frame %q got %v, want protocol-error", frame, err)
		}
	}
	wantGoodJoins(t, c)
}

func slowSendersAreDropped(t *testing.T, c *harness.Cluster) {
	stranger := newCaller(c, c.Guest())
	var senders []func() error
	for i := range 2 * link.MaxStrangersPerSource {
		// Half stall within the ClientHello, and half within their first message.
		var conn net.Conn
		var err error
		start := "\x16\x03\x01\x02\x00\x01"
		if i%2 == 0 {
			conn, err = stranger.dial(t.Context())
		} else {
			conn, err = stranger.connect(t.Context())
			start = "\x00\x00\x10\x00{"
		}
		c.Must(err)
		c.Must(conn.SetDeadline(time.Time{}))
		_, err = io.WriteString(conn, start)
		c.Must(err)
		senders = append(senders, whenEnded(conn))
	}
	s1, source := c.On("s1"), netip.PrefixFrom(stranger.machine.Addresses[0], stranger.machine.Addresses[0].BitLen())
	if open := strings.Count(s1.Output("ss", "--no-header", "--tcp", "state", "established", "dst", source.String()), "\n") + 1; open > link.MaxStrangersPerSource {
		t.Errorf("the server holds %d connections of one stranger", open)
	}
	wantGoodJoins(t, c)
	for _, ended := range senders {
		c.Eventually("the server hangs up on a slow sender", ended)
	}
}

func floodOfWrongSecretsStopsNoJoin(t *testing.T, c *harness.Cluster) {
	const senders, mostTries = 64, 5000
	known, _ := c.GuestAgent()
	flooder := c.Guest()
	stranger := newCaller(c, flooder)
	_, start, err := pake.Start("a wrong guess", make([]byte, 32))
	c.Must(err)
	var tries, unknown, limited atomic.Int64
	var flood sync.WaitGroup
	defer flood.Wait()
	ctx, stop := context.WithTimeout(t.Context(), harness.Patience)
	defer stop()
	for range senders {
		flood.Go(func() {
			for try := tries.Add(1); try <= mostTries && ctx.Err() == nil; try = tries.Add(1) {
				// Each try has a name of its own, so that the record cannot fold them into one line.
				name := fmt.Sprint("flood-", try)
				messageType, request := "enrol", stranger.enrolment(name, []byte(rand.Text()))
				if try%2 == 0 {
					messageType, request = "prove", fields{"name": name, "role": "agent", "starts": [][]byte{start, start}}
				}
				once, hangUp := context.WithCancel(ctx)
				switch _, _, err := stranger.ask(once, messageType, request); {
				case finding.Is(err, finding.TokenUnknown):
					unknown.Add(1)
				case finding.Is(err, finding.RateLimited):
					limited.Add(1)
				}
				hangUp()
			}
		})
	}
	c.Eventually("the flood is larger than the record, and its guesses are held back", func() error {
		if unknown.Load()+limited.Load() <= join.MaxAttempts || limited.Load() == 0 {
			return fmt.Errorf("%d tokens were unknown, and %d guesses held back", unknown.Load(), limited.Load())
		}
		return nil
	})
	wantGoodJoins(t, c)
	if recorded := len(c.AttemptsOf(flooder)); recorded == 0 || recorded > join.MaxAttempts {
		t.Errorf("the record has %d lines about the flood, want 1 to %d", recorded, join.MaxAttempts)
	}
	if attempts := c.AttemptsOf(known); len(attempts) != 1 || attempts[0].Outcome != "joined" {
		t.Errorf("of an earlier join, the record has %+v", attempts)
	}
	// A generated token is never held back, even at the flood's own address.
	flooder.AskToJoin()
	flooder.WantJoined()
}
