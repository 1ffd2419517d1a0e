package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

const maxPageBytes = 4 << 20

func fetch(url string) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	return show(request, nil)
}

func callAPI(path string) error {
	request, security, err := apiRequest(http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return show(request, security)
}

// apiRequest is one of the pod's service account.
func apiRequest(method, path string, body io.Reader) (*http.Request, *tls.Config, error) {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	token, tokenErr := os.ReadFile(account + "token")
	authority, authorityErr := os.ReadFile(account + "ca.crt")
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request, err := http.NewRequest(method, "https://"+server+path, body)
	if err := errors.Join(tokenErr, authorityErr, err); err != nil {
		return nil, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	security := &tls.Config{RootCAs: x509.NewCertPool()}
	security.RootCAs.AppendCertsFromPEM(authority)
	return request, security, nil
}

func show(request *http.Request, security *tls.Config) error {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: security}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := io.Copy(os.Stdout, io.LimitReader(response.Body, maxPageBytes)); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func resolve(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupHost(ctx, name)
	for _, address := range addresses {
		fmt.Println(address)
	}
	return err
}

// keepResolving writes each failure, and a line for every ten answers. Its output would go nowhere while containerd is stopped.
func keepResolving(name, path string) error {
	log, err := os.Create(path)
	if err != nil {
		return err
	}
	for n, tick := 1, time.Tick(20*time.Millisecond); ; n++ {
		// The resolver would ask again only after five seconds.
		ctx, cancel := context.WithTimeout(context.Background(), 4*time.Second)
		_, err := net.DefaultResolver.LookupHost(ctx, name)
		if cancel(); err != nil {
			fmt.Fprintln(log, "failed:", err)
		} else if n%10 == 0 {
			fmt.Fprintln(log, "answered")
		}
		<-tick
	}
}
