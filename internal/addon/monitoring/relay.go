package monitoring

import (
	"bufio"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/wire"
)

// typeMetrics is a server's request of a member. After the OK, the stream has the component's HTTP response.
const typeMetrics = "metrics"

type pageRequest struct {
	Component string `json:"component"`
	Gzip      bool   `json:"gzip,omitempty"`
}

// Handle answers the servers.
func (e *Exporter) Handle(requests wire.Router) {
	requests[typeMetrics] = func(ctx context.Context, conn wire.Conn, message wire.Message) error {
		var request pageRequest
		if err := message.Decode(&request); err != nil {
			return err
		}
		offered := componentsOn(e.Self, e.Settings)
		i := slices.IndexFunc(offered, func(c component) bool { return c.job == request.Component })
		if i < 0 {
			return finding.New(finding.NotFound, "this node runs no %.40q", request.Component)
		}
		ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
		defer cancel()
		response, err := offered[i].fetch(ctx, e.Paths, map[bool]string{true: "gzip"}[request.Gzip])
		if err != nil {
			return finding.New(finding.NotRunning, "%s does not answer", request.Component)
		}
		defer response.Body.Close()
		if err := conn.Send(wire.TypeOK, nil); err != nil {
			return err
		}
		_ = conn.SetDeadline(time.Now().Add(scrapeTimeout))
		_ = response.Write(conn.Conn)
		return nil
	}
}

// Relay serves /metrics?node=NAME&component=JOB to the API server, which has checked the caller's right to that URL.
func Relay(members func() *roster.State, openTo func(ctx context.Context, id string) (net.Conn, error)) http.Handler {
	return proxy(log.New(io.Discard, "", 0), func(r *http.Request) (*http.Response, error) {
		name := r.URL.Query().Get("node")
		member := members().Named(name, roster.Active)
		if member == nil {
			return nil, finding.New(finding.NotFound, "there is no node %.80q", name)
		}
		stream, err := openTo(r.Context(), member.ID)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(r.Context(), func() { _ = stream.Close() })
		request := pageRequest{r.URL.Query().Get("component"), strings.Contains(r.Header.Get("Accept-Encoding"), "gzip")}
		if err := (wire.Conn{Conn: stream, Limit: wire.RequestLimit}).Call(r.Context(), typeMetrics, request, nil); err != nil {
			return nil, err
		}
		_ = stream.SetDeadline(time.Now().Add(scrapeTimeout))
		response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(stream, mostPageBytes)), r)
		if err == nil {
			// A member has no say in what a browser makes of a page of the API's.
			response.StatusCode, response.Header = map[bool]int{true: http.StatusOK, false: http.StatusBadGateway}[response.StatusCode == http.StatusOK], http.Header{
				"Content-Type": {"text/plain; version=0.0.4"}, "X-Content-Type-Options": {"nosniff"}, "Content-Encoding": response.Header["Content-Encoding"],
			}
		}
		return response, err
	})
}

// mostPageBytes is some thirty times the largest component's.
const mostPageBytes = 32 << 20
