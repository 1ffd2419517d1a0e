// Package pulse gives the supervisor a health page to ask, for a child that has none of its own.
package pulse

import (
	"net"
	"net/http"
	"os"
	"time"

	"muster/contract"
)

// Serve answers in the background, with what check returns.
func Serve(check func(*http.Request) error) error {
	socket := os.Getenv(contract.PulseVariable)
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	return nil
}
