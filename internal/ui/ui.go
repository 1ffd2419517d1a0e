// Package ui serves the dashboard. The page draws what the node's operations return, and decides nothing.
package ui

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"muster/internal/api"
)

//go:embed page
var page embed.FS

const (
	cookieName = "muster-session"
	policy     = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

	mostConnections = 64
	mostHeaderBytes = 32 << 10
	readTimeout     = 10 * time.Second
)

// Dashboard admits one browser.
type Dashboard struct {
	code, session string
	// home is secret too. A browser sends a cookie to every port of a host, and only its path keeps other servers on loopback from getting it.
	home   string
	opened atomic.Bool
	routes *http.ServeMux
}

// New returns a dashboard that acts through call. via says how, for a person.
func New(call api.Caller, via string) *Dashboard {
	d := &Dashboard{code: rand.Text(), session: rand.Text(), home: "/" + rand.Text()[:16] + "/", routes: http.NewServeMux()}
	files, _ := fs.Sub(page, "page")
	d.routes.Handle("GET "+d.home, http.StripPrefix(d.home, http.FileServerFS(files)))
	d.routes.Handle("GET "+d.home+"api/{operation}", call)
	d.routes.Handle("POST "+d.home+"api/{operation}", call)
	d.routes.HandleFunc("GET "+d.home+"api/about", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]string{"via": via, "replacement": api.ReplacementConsequence})
	})
	return d
}

// Link opens the page, once.
func (d *Dashboard) Link(at net.Addr) string { return "http://" + at.String() + "/open/" + d.code }

// Serve returns nil when ctx ends.
func (d *Dashboard) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: d, ReadHeaderTimeout: readTimeout, IdleTimeout: time.Minute, MaxHeaderBytes: mostHeaderBytes, ErrorLog: log.New(io.Discard, "", 0)}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(netutil.LimitListener(listener, mostConnections)); ctx.Err() == nil {
		return err
	}
	return nil
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
		"Referrer-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	switch cookie, _ := r.Cookie(cookieName); {
	case !isLoopback(r.Host):
		http.Error(w, "This page answers only as 127.0.0.1, [::1] or localhost.", http.StatusForbidden)
	case !fromOwnPage(r):
		http.Error(w, "Another site may not use this page.", http.StatusForbidden)
	case r.Method == http.MethodGet && same(r.URL.Path, "/open/"+d.code) && d.opened.CompareAndSwap(false, true):
		http.SetCookie(w, &http.Cookie{Name: cookieName, Value: d.session, Path: d.home, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, d.home, http.StatusSeeOther)
	case cookie == nil || !same(cookie.Value, d.session):
		http.Error(w, "This page opens only by the link that `muster ui` prints, and a link works once. Run the command again for a new one.", http.StatusUnauthorized)
	default:
		d.routes.ServeHTTP(w, r)
	}
}

// isLoopback keeps out a site that points its own name at this machine. Any port will do, since ssh may forward another.
func isLoopback(host string) bool {
	return slices.Contains([]string{"127.0.0.1", "::1", "localhost"}, (&url.URL{Host: host}).Hostname())
}

// fromOwnPage goes by Origin, which a browser sends with every request that can change something.
func fromOwnPage(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	return origin == "http://"+r.Host || origin == "" && r.Method == http.MethodGet
}

func same(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}
