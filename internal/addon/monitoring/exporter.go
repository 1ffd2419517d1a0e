package monitoring

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"muster/internal/host"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

const (
	mostConnections = 32
	mostHeaderBytes = 16 << 10
	headerTimeout   = 5 * time.Second
	scrapeTimeout   = time.Minute
)

// Exporter serves this node's components.
type Exporter struct {
	Env      *loop.Env
	Paths    state.Paths
	Self     roster.Peer
	Settings roster.Settings
	// Arguments are the user's, by job.
	Arguments map[string][]string
	// Admit is that of a Gatekeeper.
	Admit func(ctx context.Context, token string) (status int)
	// Certificate is the API server's.
	Certificate func() (*tls.Certificate, error)
}

// Run returns when ctx ends.
func (e *Exporter) Run(ctx context.Context) {
	var loops []loop.Loop
	for _, c := range componentsOn(e.Self, e.Settings) {
		var places []netip.AddrPort
		if e.Settings.Runs(roster.ComponentMetrics) {
			places = append(places, netip.AddrPortFrom(addressOf(e.Self, e.Settings), c.port))
		}
		if at, asked := c.askedFor(e.Arguments[c.job]); asked {
			places = append(places, at)
		}
		for _, at := range places {
			name := "metrics at " + at.String()
			loops = append(loops, loop.New(name, loop.CheckInterval, func(ctx context.Context) error {
				listener, err := link.ListenEarly(ctx, at)
				if err == nil {
					e.Env.Board.Set(name, nil)
					return e.serve(ctx, listener, c)
				} else if taken := host.CheckPort(at); taken != nil {
					return taken.With("wanted for", "the metrics of %s", c.job).AsWarning()
				}
				return err
			}))
		}
	}
	e.Env.Keep(ctx, loops...)
}

// askedFor reads bind-address and secure-port as the component would. It cannot serve there itself, since a standby server runs none of it.
func (c component) askedFor(arguments []string) (netip.AddrPort, bool) {
	addressText, hasAddress := supervise.Value(arguments, "bind-address")
	portText, hasPort := supervise.Value(arguments, "secure-port")
	address, port := link.Localhost, uint64(c.stockPort)
	if hasAddress {
		address, _ = netip.ParseAddr(addressText)
	}
	if hasPort {
		port, _ = strconv.ParseUint(portText, 10, 16)
	}
	return netip.AddrPortFrom(address, uint16(port)), (hasAddress || hasPort) && address.IsValid() && port != 0
}

func (e *Exporter) serve(ctx context.Context, listener net.Listener, c component) error {
	// Strangers get no say in the node's log.
	quiet := log.New(io.Discard, "", 0)
	page := proxy(quiet, func(r *http.Request) (*http.Response, error) {
		return c.fetch(r.Context(), e.Paths, r.Header.Get("Accept-Encoding"))
	})
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if status := e.Admit(r.Context(), token); status != http.StatusOK {
			http.Error(w, http.StatusText(status)+": send the token of an account that may get the URL /metrics", status)
			return
		}
		page.ServeHTTP(w, r)
	})
	server := &http.Server{Handler: routes, ReadTimeout: headerTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: mostHeaderBytes, ErrorLog: quiet}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if listener = netutil.LimitListener(listener, mostConnections); c.tls {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return e.Certificate() }})
	}
	return server.Serve(listener)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// proxy answers with what fetch returns, or says why it has failed.
func proxy(errors *log.Logger, fetch roundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(*httputil.ProxyRequest) {}, Transport: fetch, ErrorLog: errors,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
}
