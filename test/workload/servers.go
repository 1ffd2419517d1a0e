package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

const maxReviewBytes = 4 << 20

func newServer(address string, handler http.HandlerFunc) *http.Server {
	return &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: timeout}
}

const timeout = 5 * time.Second

func serve() error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	// The instance tells a container that was restarted from one that was not.
	instance := rand.Text()[:8]
	return newServer(":8080", func(w http.ResponseWriter, r *http.Request) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr)
		_ = json.NewEncoder(w).Encode(map[string]string{"pod": pod, "caller": caller, "instance": instance})
	}).ListenAndServe()
}

func serveWebhook(certificate, key string) error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	return newServer(":8443", func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewBytes)).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{
			"apiVersion": "admission.k8s.io/v1",
			"kind":       "AdmissionReview",
			"response":   map[string]any{"uid": review.Request.UID, "allowed": false, "status": map[string]string{"message": "refused by " + pod}},
		})
	}).ListenAndServeTLS(certificate, key)
}

func serveLedger(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	lines, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	last := bytes.Count(lines, []byte("\n"))
	return newServer(":8080", func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if _, err := fmt.Fprintln(file, last+1); errors.Join(err, file.Sync()) != nil {
			http.Error(w, "the line cannot be kept", http.StatusInsufficientStorage)
			return
		}
		last++
		fmt.Fprintln(w, last)
	}).ListenAndServe()
}
