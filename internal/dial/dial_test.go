package dial

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"muster/internal/address"
	"muster/internal/finding"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func endpoint(t *testing.T, text string) address.Endpoint {
	t.Helper()
	e, err := address.Parse(text)
	must(t, err)
	return e
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func wantFinding(t *testing.T, err error, code finding.Code, phrases ...string) {
	t.Helper()
	if !finding.Is(err, code) {
		t.Fatalf("got %v, want %s", err, code)
	}
	for _, phrase := range phrases {
		if text := finding.From(err).Text(); !strings.Contains(text, phrase) {
			t.Errorf("no %q in\n%s", phrase, text)
		}
	}
}

// mockProxy gives one request the answer, and keeps the connection open.
func mockProxy(t *testing.T, answer string) (Dialer, <-chan *http.Request) {
	listener := listen(t)
	requests := make(chan *http.Request, 1)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		request, _ := http.ReadRequest(bufio.NewReader(conn))
		requests <- request
		_, _ = io.WriteString(conn, answer)
		_, _ = io.Copy(io.Discard, conn)
	}()
	return Dialer{Proxy: &url.URL{Scheme: "http", Host: listener.Addr().String(), User: url.UserPassword("me", "hunter2")}}, requests
}

func TestDialGoesDirectAndReportsItsStages(t *testing.T) {
	unused := "http://" + listen(t).Addr().String()
	t.Setenv("HTTPS_PROXY", unused)
	t.Setenv("HTTP_PROXY", unused)
	server := listen(t).Addr().String()
	var stages []Stage
	conn, err := Dialer{Passed: func(s Stage, _ string) { stages = append(stages, s) }}.Dial(t.Context(), endpoint(t, server))
	must(t, err)
	if conn.RemoteAddr().String() != server || fmt.Sprint(stages) != "[name route tcp]" {
		t.Errorf("reached %s by %v", conn.RemoteAddr(), stages)
	}
	raw, err := conn.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		userTimeout, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)
		keepalive, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		if userTimeout != 15000 || keepalive != 1 {
			t.Errorf("user timeout %d, keepalive %d", userTimeout, keepalive)
		}
	}))
	must(t, conn.Close())
}

func TestProxyTunnelKeepsTheFirstBytes(t *testing.T) {
	dialer, requests := mockProxy(t, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
	conn, err := dialer.Dial(t.Context(), endpoint(t, "[2001:db8::1]:6443"))
	must(t, err)
	request := <-requests
	if request.Method != http.MethodConnect || request.RequestURI != "[2001:db8::1]:6443" || request.Header.Get("Proxy-Authorization") != "Basic bWU6aHVudGVyMg==" {
		t.Errorf("the proxy got %+v", request)
	}
	must(t, conn.CloseWrite())
	if rest, err := io.ReadAll(conn); string(rest) != "hello" {
		t.Errorf("the tunnel starts with %q, %v", rest, err)
	}
	must(t, conn.Close())
}

func TestProxyFailuresAreBlamedOnTheProxy(t *testing.T) {
	for name, test := range map[string]struct{ answer, want string }{
		"forbidden":      {"HTTP/1.1 403 No\r\n\r\n", "allow CONNECT"},
		"wrong password": {"HTTP/1.1 407 hunter2 is wrong\r\n\r\n", "USER:PASSWORD"},
		"server down":    {"HTTP/1.0 503 Sorry\n\n", "server is running"},
		"another server": {"SSH-2.0-x\r\n", "must name an HTTP proxy"},
		"garbled":        {"HTTP/1.1 hunter2\r\n\r\n", "must name an HTTP proxy"},
		"endless":        {"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", maxProxyHeader), "16 KiB"},
		"silent":         {"", "in time"},
	} {
		t.Run(name, func(t *testing.T) {
			dialer, _ := mockProxy(t, test.answer)
			_, err := dialer.Dial(t.Context(), endpoint(t, "192.0.2.1:6443"))
			wantFinding(t, err, finding.ProxyRefused, test.want, "192.0.2.1:6443", dialer.Proxy.Host)
			if strings.Contains(finding.From(err).Text(), "hunter2") {
				t.Error("the finding shows the password")
			}
		})
	}
	dialer, _ := mockProxy(t, "")
	dialer.Proxy.Scheme = "socks5"
	_, err := dialer.Dial(t.Context(), endpoint(t, "192.0.2.1:6443"))
	wantFinding(t, err, finding.ProxyRefused, "http://")
}

func TestCancellingIsNoFinding(t *testing.T) {
	dialer, requests := mockProxy(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-requests; cancel() }()
	if _, err := dialer.Dial(ctx, endpoint(t, "192.0.2.1:6443")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDiagnoseTakesTheNearestFailure(t *testing.T) {
	for _, test := range []struct {
		errs []error
		want finding.Code
	}{
		{[]error{unix.ENETUNREACH, context.Canceled, unix.ECONNREFUSED}, finding.ConnectionRefused},
		{[]error{unix.EADDRNOTAVAIL, os.ErrDeadlineExceeded}, finding.PortFiltered},
		{[]error{errProhibited}, finding.PortFiltered},
		{[]error{unix.EMFILE, unix.EHOSTUNREACH}, finding.NoRoute},
		{[]error{errors.New("connection refused")}, finding.Unknown},
	} {
		var failures []failure
		for _, err := range test.errs {
			failures = append(failures, failure{err: &net.OpError{Op: "dial", Err: err}})
		}
		wantFinding(t, diagnose(endpoint(t, "s1.example"), failures), test.want, "s1.example:6443")
	}
}

func TestTrialOrder(t *testing.T) {
	for given, want := range map[string]string{
		"fe80::1%a fd00::1 fd00::2 fd00::3 ::ffff:10.0.0.1 10.0.0.1": "[fd00::1 10.0.0.1 fd00::2 fd00::3 fe80::1%a]",
		"10.0.0.1 1::1 1::2 1::3 1::4 1::5 1::6 1::7 1::8 10.0.0.2":  "[10.0.0.1 1::1 10.0.0.2 1::2 1::3 1::4 1::5 1::6]",
	} {
		var addresses []netip.Addr
		for text := range strings.FieldsSeq(given) {
			addresses = append(addresses, netip.MustParseAddr(text))
		}
		if got := fmt.Sprint(inTrialOrder(addresses)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func record(name, ip string) dnsmessage.Resource {
	r := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName(name), Class: dnsmessage.ClassINET, TTL: 10}}
	if a := netip.MustParseAddr(ip); a.Is4() {
		r.Header.Type, r.Body = dnsmessage.TypeA, &dnsmessage.AResource{A: a.As4()}
	} else {
		r.Header.Type, r.Body = dnsmessage.TypeAAAA, &dnsmessage.AAAAResource{AAAA: a.As16()}
	}
	return r
}

func sampleAnswer(t testing.TB) []byte {
	packet, err := (&dnsmessage.Message{
		Header:      dnsmessage.Header{ID: 7, Response: true},
		Answers:     []dnsmessage.Resource{record("Pi.local.", "192.0.2.1"), record("other.local.", "192.0.2.2"), record("pi.local.", "127.0.0.1")},
		Additionals: []dnsmessage.Resource{record("pi.local.", "fe80::1")},
	}).Pack()
	must(t, err)
	return packet
}

func TestParseAnswer(t *testing.T) {
	if got := fmt.Sprint(parseAnswer(sampleAnswer(t), 7, "pi.local", "eth0")); got != "[192.0.2.1 fe80::1%eth0]" {
		t.Errorf("got %s", got)
	}
	if got := parseAnswer(sampleAnswer(t), 8, "pi.local", "eth0"); got != nil {
		t.Errorf("another query's answer gave %s", got)
	}
}

func FuzzParseAnswer(f *testing.F) {
	f.Add(sampleAnswer(f))
	f.Fuzz(func(t *testing.T, packet []byte) {
		for _, ip := range parseAnswer(packet, 7, "pi.local", "eth0") {
			if !ip.IsValid() || ip.IsLoopback() || ip.IsMulticast() || ip.IsUnspecified() {
				t.Errorf("accepted %s", ip)
			}
		}
	})
}

func FuzzReadStatus(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\r\nA: b\r\n\r\ntunnel\n\n"))
	f.Fuzz(func(t *testing.T, answer []byte) {
		r := bytes.NewReader(answer)
		_, _ = readStatus(r)
		read := answer[:len(answer)-r.Len()]
		if end := bytes.Index(read, []byte("\r\n\r\n")); len(read) > maxProxyHeader+1 || (end >= 0 && end+4 != len(read)) {
			t.Errorf("read too far: %q", read)
		}
	})
}
