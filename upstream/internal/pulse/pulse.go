// Package pulse gives the supervisor a health page and figures to ask for, on a socket, from a child that has no port for them.
package pulse

import (
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"muster/contract"
)

// Serve answers in the background, with what check returns, and with the figures at their paths.
func Serve(check func(*http.Request) error, figures map[string]prometheus.Gatherer) error {
	socket := os.Getenv(contract.PulseVariable)
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	for path, gatherer := range figures {
		routes.Handle(path, promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	}
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: routes}
	go func() { _ = server.Serve(listener) }()
	return nil
}
