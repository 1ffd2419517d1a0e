package helm

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	anychart "helm.sh/helm/v4/pkg/chart"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/registry"
	repo "helm.sh/helm/v4/pkg/repo/v1"
	"oras.land/oras-go/v2/registry/remote/auth"

	"muster/contract"
)

const (
	mostDownloadBytes = 64 << 20
	downloadTimeout   = 2 * time.Minute
)

// source fetches a chart.
type source contract.ChartSource

// load does not use Helm's own search, which tries a name as a file first, and reads replies of any size.
func (s source) load(ctx context.Context, scratch string) (*chart.Chart, error) {
	archive, err := s.fetch(ctx, scratch)
	if err != nil {
		return nil, err
	}
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("this is not a packaged chart: %w", err)
	}
	if loaded.Metadata.Type == "library" {
		return nil, errors.New("a library chart cannot be installed")
	}
	var dependencies []anychart.Dependency
	for _, dependency := range loaded.Metadata.Dependencies {
		dependencies = append(dependencies, dependency)
	}
	return loaded, action.CheckDependencies(loaded, dependencies)
}

func (s source) fetch(ctx context.Context, scratch string) ([]byte, error) {
	if len(s.Content) > 0 {
		return s.Content, nil
	}
	client, err := s.client()
	if err != nil {
		return nil, err
	}
	location := s.Chart
	if s.Repo != "" {
		if location, err = s.lookUp(ctx, client, scratch); err != nil {
			return nil, err
		}
	}
	if registry.IsOCI(location) {
		return s.pull(client, location, scratch)
	}
	return s.get(ctx, client, location)
}

func (s source) client() (*http.Client, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if s.Authorities != "" && !roots.AppendCertsFromPEM([]byte(s.Authorities)) {
		return nil, errors.New("the repository's CA holds no certificate in PEM")
	}
	config := &tls.Config{RootCAs: roots, InsecureSkipVerify: s.InsecureSkipVerify}
	if s.Certificate != "" {
		pair, err := tls.X509KeyPair([]byte(s.Certificate), []byte(s.Key))
		if err != nil {
			return nil, fmt.Errorf("the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// Some servers label an archive as gzip-encoded, and it would arrive unpacked.
	transport.TLSClientConfig, transport.DisableCompression = config, true
	return &http.Client{Transport: bounded{transport}, Timeout: downloadTimeout}, nil
}

// bounded limits the size of every reply.
type bounded struct{ http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, mostDownloadBytes)
	}
	return response, err
}

// lookUp returns the address that the repository's index gives for the chart.
func (s source) lookUp(ctx context.Context, client *http.Client, scratch string) (string, error) {
	location, err := repo.ResolveReferenceURL(s.Repo, "index.yaml")
	if err != nil {
		return "", err
	}
	text, err := s.get(ctx, client, location)
	if err != nil {
		return "", err
	}
	file := filepath.Join(scratch, "index.yaml")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		return "", err
	}
	index, err := repo.LoadIndexFile(file)
	if err != nil {
		return "", fmt.Errorf("%s is not the index of a chart repository: %w", location, errors.Unwrap(err))
	}
	entry, err := index.Get(s.Chart, s.Version)
	if err != nil || len(entry.URLs) == 0 {
		return "", fmt.Errorf("%s does not list %s", location, strings.TrimSpace(s.Chart+" "+s.Version))
	}
	return repo.ResolveReferenceURL(s.Repo, entry.URLs[0])
}

// trusts reports whether the credentials may go to an address. An index can point anywhere.
func (s source) trusts(address *url.URL) bool {
	home, err := url.Parse(s.Repo)
	return s.Repo == "" || s.PassCredentials || err == nil && home.Scheme == address.Scheme && home.Host == address.Host
}

func (s source) get(ctx context.Context, client *http.Client, location string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	if s.Username+s.Password != "" && s.trusts(request.URL) {
		request.SetBasicAuth(s.Username, s.Password)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", location, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("%s is larger than %d MiB", location, mostDownloadBytes>>20)
	}
	return body, err
}

func (s source) pull(client *http.Client, location, scratch string) ([]byte, error) {
	address, err := url.Parse(location)
	if err != nil {
		return nil, err
	}
	authorizer := auth.Client{Client: client, Cache: auth.NewCache()}
	if s.trusts(address) {
		authorizer.Credential = auth.StaticCredential(address.Host, auth.Credential{Username: s.Username, Password: s.Password, RefreshToken: s.IdentityToken})
	}
	options := []registry.ClientOption{
		registry.ClientOptHTTPClient(client), registry.ClientOptAuthorizer(authorizer),
		registry.ClientOptCredentialsFile(filepath.Join(scratch, "credentials.json")),
	}
	if s.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	charts, err := registry.NewClient(options...)
	if err != nil {
		return nil, err
	}
	version := s.Version
	if s.Repo != "" {
		// The index has chosen, and its address names the tag.
		version = ""
	}
	if _, address, err = charts.ValidateReference(location, version, address); err != nil {
		return nil, err
	}
	pulled, err := charts.Pull(address.Host + "/" + strings.TrimPrefix(address.Path, "/"))
	if err != nil {
		return nil, err
	}
	return pulled.Chart.Data, nil
}
