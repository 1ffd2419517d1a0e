// Package traffic keeps a client busy with a lab cluster while things go wrong,
// and checks afterwards that the cluster kept its word.
package traffic

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

const (
	// Balancer is where a node's own components reach the API.
	Balancer = "https://127.0.0.1:6444"
	path     = "/api/v1/namespaces/default/configmaps"
	// A write that a dead server took is never answered, so a client that wants to notice gives up soon.
	writeTimeout = time.Second
	pause        = 50 * time.Millisecond
	// longestRun stops a Writer that nobody else has.
	longestRun = 30 * time.Minute
)

// Writer creates one ConfigMap after another, and remembers which were acknowledged.
type Writer struct {
	api    *cluster.API
	prefix string
	stop   context.CancelFunc
	done   chan struct{}

	mu           sync.Mutex
	acknowledged []string
	// lastBegan is when the latest acknowledged write was sent.
	lastBegan time.Time
	lastErr   error
}

// Write starts writing through the balancer of one host, with a server's admin credentials.
func Write(server, through *lab.Host) (*Writer, error) {
	api, err := cluster.OpenAPI(server)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithTimeout(context.Background(), longestRun)
	w := &Writer{api: api.Via(through, Balancer), prefix: strings.ToLower(rand.Text()[:6]), stop: stop, done: make(chan struct{})}
	go w.run(ctx)
	return w, nil
}

func (w *Writer) run(ctx context.Context) {
	defer close(w.done)
	for number := 0; ctx.Err() == nil; number++ {
		name, began := fmt.Sprintf("%s-%d", w.prefix, number), time.Now()
		attempt, cancel := context.WithTimeout(ctx, writeTimeout)
		err := w.api.Call(attempt, http.MethodPost, path, map[string]any{"metadata": map[string]any{"name": name}}, nil)
		cancel()
		w.mu.Lock()
		if w.lastErr = err; err == nil {
			w.acknowledged, w.lastBegan = append(w.acknowledged, name), began
		}
		w.mu.Unlock()
		time.Sleep(pause)
	}
}

// WroteSince returns nil once a write that was sent after the moment has been acknowledged.
func (w *Writer) WroteSince(moment time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lastBegan.After(moment) {
		return nil
	}
	return fmt.Errorf("no write has been acknowledged since; the latest ended with: %w", w.lastErr)
}

// Stop ends the writing.
func (w *Writer) Stop() {
	w.stop()
	<-w.done
	w.api.Close()
}

// Lost stops the writing, and returns the acknowledged writes that the cluster does not have.
func (w *Writer) Lost(ctx context.Context) (lost []string, acknowledged int, err error) {
	w.Stop()
	defer w.api.Close()
	var list struct {
		Items []struct{ Metadata struct{ Name string } }
	}
	if err := w.api.Call(ctx, http.MethodGet, path, nil, &list); err != nil {
		return nil, 0, err
	}
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Metadata.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(w.acknowledged), func(name string) bool { return stored[name] }), len(w.acknowledged), nil
}
