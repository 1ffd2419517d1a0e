package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"time"
)

type object = map[string]any

func request(method, path, contentType string, body, reply any) error {
	encoded, _ := json.Marshal(body)
	asked, security, err := apiRequest(method, path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	asked.Header.Set("Content-Type", contentType)
	client := http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}}
	response, err := client.Do(asked)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

// operate is an operator of the usual kind: one that makes a new password whenever it finds none, and that owns what it makes.
func operate(certificate, key string) error {
	go func() {
		for range time.Tick(200 * time.Millisecond) {
			if err := keepPasswords(); err != nil {
				fmt.Fprintln(os.Stderr, err)
			}
		}
	}()
	return newServer(":8443", review).ListenAndServeTLS(certificate, key)
}

func keepPasswords() error {
	const widgets = "/apis/example.test/v1"
	var list struct {
		Items []struct {
			Metadata struct{ Name, Namespace, UID string }
			Status   struct{ Passwords int }
		}
	}
	err := request(http.MethodGet, widgets+"/widgets", "", nil, &list)
	for _, widget := range list.Items {
		name, in := widget.Metadata.Name, "/namespaces/"+widget.Metadata.Namespace
		owner := object{"apiVersion": "example.test/v1", "kind": "Widget", "name": name, "uid": widget.Metadata.UID, "controller": true}
		secret := object{"metadata": object{"name": name, "ownerReferences": []object{owner}}, "stringData": object{"password": rand.Text()}}
		if request(http.MethodPost, "/api/v1"+in+"/secrets", "application/json", secret, new(any)) == nil {
			err = request(http.MethodPatch, widgets+in+"/widgets/"+name+"/status", "application/merge-patch+json", object{"status": object{"passwords": widget.Status.Passwords + 1}}, new(any))
		}
	}
	return err
}

// review converts Widgets between versions, refuses one of no size, and gives each pod a label.
func review(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		APIVersion, Kind string
		Request          struct {
			UID, DesiredAPIVersion string
			Objects                []object
			Object                 struct{ Spec struct{ Size int } }
		}
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewBytes)).Decode(&asked); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response := object{"uid": asked.Request.UID}
	switch r.URL.Path {
	case "/convert":
		for _, widget := range asked.Request.Objects {
			widget["apiVersion"] = asked.Request.DesiredAPIVersion
		}
		response["result"], response["convertedObjects"] = object{"status": "Success"}, asked.Request.Objects
	case "/pods":
		response["allowed"], response["patchType"], response["patch"] = true, "JSONPatch", []byte(`[{"op": "add", "path": "/metadata/labels/admitted", "value": "yes"}]`)
	default:
		response["allowed"], response["status"] = asked.Request.Object.Spec.Size > 0, object{"message": "a widget needs a size"}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(object{"apiVersion": asked.APIVersion, "kind": asked.Kind, "response": response})
}
