package sharing

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/contract"
)

// largestAnswer bounds all that a member says, but for blobs.
const largestAnswer = 1 << 20

var (
	errNotShared = errors.New("the member does not share that")
	errSilent    = errors.New("the member has not answered in time")
)

// members reaches their shelves through the supervisor.
type members struct{ http.RoundTripper }

func membersAt(socket string) members {
	return members{&http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
}

func (m members) open(ctx context.Context, member, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+member+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := m.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, errNotShared
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 300))
	return nil, errors.New(strings.TrimSpace(string(reason)))
}

func (m members) read(ctx context.Context, member, path string, into any) error {
	body, err := m.open(ctx, member, path)
	if err != nil {
		return err
	}
	defer body.Close()
	return json.NewDecoder(io.LimitReader(body, largestAnswer)).Decode(into)
}

// sources are none while the supervisor is away.
func (m members) sources(ctx context.Context, path string) (sources contract.ImageSources) {
	_ = m.read(ctx, contract.SourcesHost, path, &sources)
	return sources
}

// askAll returns the answers that came in time, by member, and why others gave none. One that has nothing to share is in neither.
func askAll[Answer any](ctx context.Context, m members, ids []string, path string, patience time.Duration) (answers map[string]Answer, failures map[string]error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent)
	defer cancel()
	answers, failures = map[string]Answer{}, map[string]error{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, id := range ids {
		asking.Go(func() {
			var answer Answer
			err := m.read(ctx, id, path, &answer)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				answers[id] = answer
			} else if !errors.Is(err, errNotShared) {
				failures[id] = cmp.Or(context.Cause(ctx), err)
			}
		})
	}
	asking.Wait()
	return answers, failures
}

// keep stores a blob unless it is there, and only if it has the descriptor's size and digest.
func keep(ctx context.Context, store content.Store, blob ocispec.Descriptor, open func() (io.ReadCloser, error)) error {
	if err := blob.Digest.Validate(); err != nil || blob.Size < 0 {
		return fmt.Errorf("%.80q is not a blob", blob.Digest)
	}
	// Under a name of its own, wrong bytes are never what another download resumes from.
	ref, lazy := "shared-"+rand.Text(), &lazyReader{open: open}
	defer lazy.close()
	err := content.WriteBlob(ctx, store, ref, io.LimitReader(lazy, blob.Size), blob)
	if err != nil {
		_ = store.Abort(context.WithoutCancel(ctx), ref)
	}
	return err
}

// lazyReader asks for nothing that the store turns out to have.
type lazyReader struct {
	open func() (io.ReadCloser, error)
	body io.ReadCloser
}

func (l *lazyReader) Read(into []byte) (_ int, err error) {
	if l.body == nil {
		if l.body, err = l.open(); err != nil {
			return 0, err
		}
	}
	return l.body.Read(into)
}

func (l *lazyReader) close() {
	if l.body != nil {
		_ = l.body.Close()
	}
}

func (m members) fetch(ctx context.Context, store content.Store, member string, blob ocispec.Descriptor) error {
	return keep(ctx, store, blob, func() (io.ReadCloser, error) { return m.open(ctx, member, "/blobs/"+blob.Digest.String()) })
}
