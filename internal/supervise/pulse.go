package supervise

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
)

// Page fetches a child's health page, over a new connection to the address. It fails unless the status is 200.
func Page(ctx context.Context, network, address, path string) error {
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	const longestReason = 200
	reason, _ := io.ReadAll(io.LimitReader(response.Body, longestReason))
	return errors.New("its health check says " + response.Status + ": " + string(reason))
}

// errNotServed is no miss by itself: the child is then judged as one that is still starting.
var errNotServed = errors.New("it serves no health check")

// PageIfServed is Page for Works, where a child may not offer the page yet, or at all.
func PageIfServed(ctx context.Context, network, address, path string) error {
	err := Page(ctx, network, address, path)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return errNotServed
	}
	return err
}
