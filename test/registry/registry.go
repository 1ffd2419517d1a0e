// Package registry runs go-containerregistry's registry on a lab host:
//
//	r := registry.Start(t, c.Host("reg").Lab, registry.Options{Login: registry.Token})
//	app := r.PushArchive(harness.Workload(t), "team/app:1")
//	r.Introduce(s1.Lab)
//	s1.WriteFile("/etc/muster/registries.yaml", "configs:\n"+r.Entry(), 0o600)
package registry

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"

	"muster/internal/lab"
	"muster/internal/pki"
)

// Options describe a registry. The zero value is open to all, over TLS.
type Options struct {
	Login     Login
	PlainHTTP bool
	// ClientCertificate makes TLS demand the certificate that Introduce hands out.
	ClientCertificate bool
}

// Registry lasts as long as the test that started it.
type Registry struct {
	// Host is the name and port, as in an image's name. Introduce makes the name resolve.
	Host    string
	Address netip.AddrPort
	// CA is the certificate, in PEM, of the authority that signed the registry's.
	CA                                string
	Username, Password, IdentityToken string

	t                     *testing.T
	options               Options
	name                  string
	store                 http.Handler
	clientCert, clientKey string
	tokenSecret           string

	mu       sync.Mutex
	requests []Request
}

// Request is one that reached the registry over the network.
type Request struct {
	From netip.Addr
	// URI is the path and the query.
	URI string
	// Password is what was offered in a Basic header or a token request, right or wrong.
	Password string
}

// Start serves an empty registry on a free port of the host.
func Start(t *testing.T, host *lab.Host, options Options) *Registry {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	r := &Registry{
		Username: "robot", Password: "p#: " + rand.Text(), IdentityToken: rand.Text(),
		t: t, options: options, store: registry.New(registry.Logger(quiet)), tokenSecret: rand.Text(),
	}
	status, err := host.Status()
	r.must(err)
	listener, err := host.Listen("tcp", netip.AddrPortFrom(status.Addresses[0], 0).String())
	r.must(err)
	r.Address = listener.Addr().(*net.TCPAddr).AddrPort()
	r.Address = netip.AddrPortFrom(r.Address.Addr().Unmap(), r.Address.Port())
	r.name = nameOf(started.Add(1))
	r.Host = fmt.Sprintf("%s:%d", r.name, r.Address.Port())
	if config := r.makeCertificates(); !options.PlainHTTP {
		listener = tls.NewListener(listener, config)
	}
	server := &http.Server{Handler: http.HandlerFunc(r.serve), ReadHeaderTimeout: time.Minute, ErrorLog: quiet}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return r
}

func (r *Registry) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("the test's registry: %v", err)
	}
}

func (r *Registry) makeCertificates() *tls.Config {
	authority, serverKey, clientKey := pki.NewAuthority(pki.ServerCA, pki.NewID(), time.Now()), pki.NewKey(), pki.NewKey()
	serving, err := authority.Issue(pki.Subject{Name: r.name, Hosts: []string{r.name, r.Address.Addr().String()}}, serverKey.PublicDER(), time.Now(), 24*time.Hour)
	r.must(err)
	client, err := authority.Issue(pki.Subject{Name: r.Username}, clientKey.PublicDER(), time.Now(), 24*time.Hour)
	r.must(err)
	r.CA, r.clientCert, r.clientKey = string(pki.CertificatePEM(authority.Certificate)), string(pki.CertificatePEM(client)), string(clientKey.PEM())
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{serving.Raw}, PrivateKey: serverKey.PrivateKey}}}
	if r.options.ClientCertificate {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		config.ClientCAs.AddCert(authority.Certificate)
	}
	return config
}

// URL is the registry as a mirror's endpoint.
func (r *Registry) URL() string {
	if r.options.PlainHTTP {
		return "http://" + r.Host
	}
	return "https://" + r.Host
}

// CAFile is where Introduce puts the CA.
func (r *Registry) CAFile() string { return r.file("ca.crt") }

func (r *Registry) file(name string) string { return "/etc/" + r.name + "-" + name }

// Introduce lets a host resolve the registry's name, and gives it the files that Entry names.
func (r *Registry) Introduce(host *lab.Host) {
	r.t.Helper()
	r.must(addNames(host, r.Address.Addr(), r.name))
	for name, text := range map[string]string{"ca.crt": r.CA, "client.crt": r.clientCert, "client.key": r.clientKey} {
		r.must(host.WriteFile(r.file(name), strings.NewReader(text), 0o600))
	}
}

// Entry is the registry's part of "configs" in a registries.yaml.
func (r *Registry) Entry() string {
	if r.options.Login == Open {
		return r.EntryWith("")
	}
	return r.EntryWith(fmt.Sprintf("{username: %s, password: %q}", r.Username, r.Password))
}

// EntryWith is Entry with another "auth": YAML on one line, or nothing.
func (r *Registry) EntryWith(auth string) string {
	entry := fmt.Sprintf("  %q:\n    auth: %s\n", r.Host, auth)
	if !r.options.PlainHTTP {
		entry += fmt.Sprintf("    tls:\n      ca_file: %s\n", r.CAFile())
	}
	if r.options.ClientCertificate {
		entry += fmt.Sprintf("      cert_file: %s\n      key_file: %s\n", r.file("client.crt"), r.file("client.key"))
	}
	return entry
}

// Requests returns all so far, in order.
func (r *Registry) Requests() []Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}
