package main

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"strings"
	"time"
)

// serveRestic keeps a repository for restic's rest: backend, so that its data crosses the same wire as Muster's. It syncs each file, and has no TLS.
func serveRestic(listener net.Listener, folder *os.Root) (stop func() error) {
	// All files lie in the one folder, as KIND-NAME.
	nameOf := func(r *http.Request) string {
		return strings.ReplaceAll(strings.TrimPrefix(path.Clean(r.URL.Path), "/"), "/", "-")
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /{$}", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		file, err := folder.Create(nameOf(r))
		if err == nil {
			_, err = io.Copy(file, r.Body)
			err = errors.Join(err, file.Sync(), file.Close())
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	routes.HandleFunc("DELETE /", func(_ http.ResponseWriter, r *http.Request) { _ = folder.Remove(nameOf(r)) })
	for _, pattern := range []string{"GET /config", "GET /{kind}/{name}"} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, folder.FS(), nameOf(r)) })
	}
	routes.HandleFunc("GET /{kind}/{$}", func(w http.ResponseWriter, r *http.Request) {
		entries, _ := os.ReadDir(folder.Name())
		listed := []map[string]any{}
		for _, entry := range entries {
			name, isOfKind := strings.CutPrefix(entry.Name(), r.PathValue("kind")+"-")
			if info, err := entry.Info(); isOfKind && err == nil {
				listed = append(listed, map[string]any{"name": name, "size": info.Size()})
			}
		}
		w.Header().Set("Content-Type", "application/vnd.x.restic.rest.v2")
		_ = json.NewEncoder(w).Encode(listed)
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() error { return errors.Join(server.Close(), folder.Close(), os.RemoveAll(folder.Name())) }
}
