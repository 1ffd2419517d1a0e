package containers

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/wire"
)

const (
	// mostLent is how many requests a node's shelf answers at a time. Others wait.
	mostLent = 32
	// shelfSilence is how long either end of a transfer waits for the other.
	shelfSilence = 30 * time.Second
)

func shelfSocket(paths state.Paths) string   { return paths.InRun("shelf.sock") }
func membersSocket(paths state.Paths) string { return paths.InRun("shelves.sock") }

// Shelf carries requests about images between the containerd processes of members. Those decide what is on a shelf, and what to believe of another's.
type Shelf struct {
	paths state.Paths
	own   http.RoundTripper
	lent  chan struct{}
}

// NewShelf returns this node's.
func NewShelf(paths state.Paths) *Shelf {
	return &Shelf{paths, &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", shelfSocket(paths))
	}}, make(chan struct{}, mostLent)}
}

// lively gives up on an end that has gone silent, however long the transfer takes.
type lively struct{ net.Conn }

func (l lively) Read(into []byte) (int, error) {
	_ = l.SetDeadline(time.Now().Add(shelfSilence))
	return l.Conn.Read(into)
}

func (l lively) Write(data []byte) (int, error) {
	_ = l.SetDeadline(time.Now().Add(shelfSilence))
	return l.Conn.Write(data)
}

// Answer serves another member's request.
func (s *Shelf) Answer(ctx context.Context, conn wire.Conn, message wire.Message) error {
	var path string
	if err := message.Decode(&path); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://shelf/"+strings.TrimPrefix(path, "/"), nil)
	if err != nil {
		return finding.New(finding.ProtocolError, "that is no path")
	}
	select {
	case s.lent <- struct{}{}:
		defer func() { <-s.lent }()
	case <-time.After(shelfSilence / 2):
		return finding.New(finding.ServerBusy, "this node is giving images to %d others", mostLent)
	case <-ctx.Done():
		return ctx.Err()
	}
	response, err := s.own.RoundTrip(request)
	if err != nil {
		return finding.New(finding.NotRunning, "this node's containerd shares no images just now")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return finding.New(map[bool]finding.Code{true: finding.NotFound, false: finding.NotRunning}[response.StatusCode == http.StatusNotFound], "this node does not share that")
	}
	if conn.Conn = (lively{conn.Conn}); conn.Send(wire.TypeOK, response.ContentLength) == nil {
		_ = conn.SendBulk(func(out io.Writer) error {
			_, err := io.CopyBuffer(struct{ io.Writer }{out}, response.Body, make([]byte, 512<<10))
			return err
		})
	}
	return nil
}

// Asker puts a request to a member's shelf, and returns once that is accepted.
type Asker func(ctx context.Context, memberID, path string, length *int64) (wire.Conn, error)

// Listen opens the socket by which this node's containerd process reaches the others. serve returns when ctx ends.
func (s *Shelf) Listen(ctx context.Context, sources func(_ context.Context, withNeighbours bool) contract.ImageSources, ask Asker) (serve func(), _ error) {
	listener, err := wire.ListenUnix(ctx, membersSocket(s.paths))
	if err != nil {
		return nil, err
	}
	server := &http.Server{ReadHeaderTimeout: shelfSilence, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == contract.SourcesHost {
			_ = json.NewEncoder(w).Encode(sources(r.Context(), r.URL.Path == contract.WithNeighbours))
		} else {
			borrow(w, r, ask)
		}
	})}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return func() { _ = server.Serve(listener) }, nil
}

func borrow(w http.ResponseWriter, r *http.Request, ask Asker) {
	asking, cancel := context.WithTimeout(r.Context(), shelfSilence)
	defer cancel()
	var length int64
	conn, err := ask(asking, r.Host, r.URL.RequestURI(), &length)
	// A member that does not know the request has nothing.
	if finding.Is(err, finding.NotFound, finding.VersionSkew) {
		http.NotFound(w, r)
		return
	} else if err != nil {
		http.Error(w, finding.From(err).Summary, http.StatusBadGateway)
		return
	}
	defer conn.Close()
	if length >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	}
	if conn.Conn = (lively{conn.Conn}); conn.ReceiveBulk(func(in io.Reader) error {
		_, err := io.Copy(w, in)
		return err
	}) != nil {
		panic(http.ErrAbortHandler)
	}
}
