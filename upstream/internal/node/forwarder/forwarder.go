// Package forwarder does for containerd's pulls what its hosts.toml cannot: it
// logs in with the node's credentials, renames repositories, and keeps mirrors
// from asking for a pod's. It runs in containerd's process, on a loopback port,
// and serves only those who know a route's key, which only root can read.
package forwarder

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"muster/contract"
)

const maxConnections = 1024

// Start serves on the listening socket for as long as the process lives.
func Start(socket *os.File, routesFile string) error {
	// The copy is closed on exec, so no shim inherits it.
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: &forwarder{routesFile: routesFile}, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 30 * time.Second, MaxHeaderBytes: 16 << 10}
	go func() {
		fmt.Fprintln(os.Stderr, "the registries' forwarder:", server.Serve(netutil.LimitListener(listener, maxConnections)))
		os.Exit(1)
	}()
	return socket.Close()
}

type forwarder struct {
	routesFile string

	mu         sync.Mutex
	registries map[string]*registry
}

// lookup returns nil for a key that no route has.
func (f *forwarder) lookup(key string) (*registry, error) {
	var routes map[string]contract.Route
	data, err := os.ReadFile(f.routesFile)
	if err == nil {
		err = json.Unmarshal(data, &routes)
	}
	route, found := routes[key]
	if err != nil || !found {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.registries[key] == nil {
		opened, err := open(route)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(f.registries, func(key string, _ *registry) bool { return routes[key].URL == "" })
		if f.registries == nil {
			f.registries = map[string]*registry{}
		}
		f.registries[key] = opened
	}
	return f.registries[key], nil
}

var pullPath = regexp.MustCompile(`^/(.+)(/(?:manifests|blobs)/[^/]+)$`)

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	registry, err := f.lookup(r.Header.Get("Authorization"))
	if err != nil {
		refuse(w, err.Error())
		return
	}
	if registry == nil {
		refuse(w, "this port is containerd's alone, and registries.yaml may have changed during the pull")
		return
	}
	parts := pullPath.FindStringSubmatch(strings.TrimPrefix(r.URL.Path, registry.Prefix))
	if parts == nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		refuse(w, "only pulls are forwarded")
		return
	}
	repository := registry.rename(parts[1])
	proxy := httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL, request.Out.Host, request.Out.RequestURI = registry.root.JoinPath(repository, parts[2]), "", ""
			if origin := r.URL.Query().Get("ns"); registry.Mirror && origin != "" {
				request.Out.URL.RawQuery = url.Values{"ns": {origin}}.Encode()
			}
			request.Out.Header.Del("Authorization")
		},
		Transport: roundTripper(func(request *http.Request) (*http.Response, error) { return registry.fetch(request, repository) }),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refuse(w, fmt.Sprintf("%s: %v", registry.root.Host, err))
		},
	}
	proxy.ServeHTTP(w, r)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// refuse answers 403 whatever the cause: containerd then tries the next source, and
// it is the one status whose explanation it fetches and passes on to the pod's events.
func refuse(w http.ResponseWriter, why string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(map[string]any{"errors": []map[string]string{{"code": "DENIED", "message": why}}})
}
