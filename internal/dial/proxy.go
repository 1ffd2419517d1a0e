package dial

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
)

const maxProxyHeader = 16 << 10

var errNotHTTP = errors.New("its answer is not an HTTP header of at most 16 KiB")

func (d Dialer) throughProxy(ctx context.Context, target address.Endpoint, mss int) (*net.TCPConn, error) {
	proxy, err := address.Parse(net.JoinHostPort(d.Proxy.Hostname(), cmp.Or(d.Proxy.Port(), "80")))
	if err != nil || d.Proxy.Scheme != "http" {
		// No part of the URL is shown: in a malformed one, any may be the password.
		return nil, finding.New(finding.ProxyRefused, "the proxy for reaching %s is not given as an http:// URL", target).
			WithFix("write --cluster-proxy as http://[USER:PASSWORD@]HOST:PORT")
	}
	conn, err := d.direct(ctx, proxy, mss)
	if err != nil {
		cause := finding.From(err)
		f := finding.New(finding.ProxyRefused, "the proxy %s cannot be reached, so neither can %s", proxy, target).
			With("cause", "%s", cause.Summary).
			WithFix("start the proxy, or correct --cluster-proxy")
		f.Evidence = append(f.Evidence, cause.Evidence...)
		return nil, f
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	status, err := requestTunnel(conn, target, d.Proxy.User)
	if !stop() {
		err = context.DeadlineExceeded
	}
	if f := judgeProxy(proxy, target, status, err); f != nil {
		_ = conn.Close()
		return nil, f
	}
	return conn, nil
}

func requestTunnel(conn net.Conn, target address.Endpoint, user *url.Userinfo) (status int, err error) {
	request := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Opaque: target.String()},
		Host:   target.String(),
		Header: http.Header{"User-Agent": {"muster"}},
	}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return 0, err
	}
	return readStatus(conn)
}

// readStatus consumes a response's header and not a byte more, since what
// follows belongs to the tunnel. No text from the proxy reaches the error,
// because a proxy may quote the credentials.
func readStatus(r io.Reader) (int, error) {
	var header []byte
	var next [1]byte
	for !bytes.HasSuffix(header, []byte("\n\r\n")) && !bytes.HasSuffix(header, []byte("\n\n")) {
		if _, err := io.ReadFull(r, next[:]); err != nil {
			return 0, err
		}
		header = append(header, next[0])
		if len(header) > maxProxyHeader || (len(header) == len("HTTP/") && string(header) != "HTTP/") {
			return 0, errNotHTTP
		}
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(header)), nil)
	if err != nil {
		return 0, errNotHTTP
	}
	_ = response.Body.Close()
	return response.StatusCode, nil
}

func judgeProxy(proxy, target address.Endpoint, status int, err error) *finding.Finding {
	f := finding.New(finding.ProxyRefused, "the proxy %s did not connect to %s", proxy, target)
	checkTarget := func(f *finding.Finding) *finding.Finding {
		return f.WithFix("check that the server is running, and that the proxy can resolve and reach %s", target)
	}
	switch {
	case isTimeout(err):
		return checkTarget(f.With("cause", "it did not answer the request in time"))
	case errors.Is(err, errNotHTTP):
		return f.With("cause", "%v", err).WithFix("correct --cluster-proxy: it must name an HTTP proxy")
	case err != nil:
		return f.With("cause", "it closed the connection without an answer")
	case status/100 == 2:
		return nil
	}
	f = f.With("answer", "%d %s", status, http.StatusText(status))
	switch {
	case status == http.StatusProxyAuthRequired:
		return f.WithFix("give a user and password that the proxy accepts: --cluster-proxy http://USER:PASSWORD@%s", proxy)
	case status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		return checkTarget(f)
	}
	return f.WithFix("allow CONNECT to %s on the proxy; many allow only port 443", target)
}
