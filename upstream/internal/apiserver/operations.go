package apiserver

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"

	"muster/contract"
)

// withOperations passes Muster's own URLs, and requests for a node's metrics, to the supervisor. By then the stock
// filters have authenticated, authorized and audited the request.
func withOperations(next http.Handler, socket string) http.Handler {
	supervisor := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: "supervisor"})
			r.Out.Header = http.Header{}
		},
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only the very path that was authorized names an operation.
		if dir, _ := path.Split(r.URL.Path); dir == contract.OperationsPath || r.URL.Path == contract.MetricsPath && r.URL.Query().Has("node") {
			supervisor.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}
