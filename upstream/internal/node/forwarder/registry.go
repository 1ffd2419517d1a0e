package forwarder

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"

	"muster/contract"
)

const maxRedirects = 10

// registry is the client for one route.
type registry struct {
	contract.Route
	root     *url.URL
	patterns []*regexp.Regexp
	client   *http.Client
	// session is the last login that worked.
	session atomic.Pointer[docker.Authorizer]
}

func open(to contract.Route) (r *registry, err error) {
	r = &registry{Route: to}
	if r.root, err = url.Parse(to.URL); err != nil {
		return nil, err
	}
	for _, rewrite := range to.Rewrites {
		pattern, err := regexp.Compile(rewrite.Pattern)
		if err != nil {
			return nil, err
		}
		r.patterns = append(r.patterns, pattern)
	}
	config, err := r.tlsConfig()
	transport := docker.DefaultHTTPTransport(config)
	// containerd checks sizes, so bodies pass as they are.
	transport.DisableCompression = true
	r.client = &http.Client{Transport: transport, CheckRedirect: checkRedirect}
	return r, err
}

func (r *registry) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: r.TLS.InsecureSkipVerify}
	if r.TLS.CA.Path != "" {
		authorities, err := os.ReadFile(r.TLS.CA.Path)
		if err != nil {
			return nil, err
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
		config.RootCAs.AppendCertsFromPEM(authorities)
	}
	if r.TLS.Cert.Path != "" {
		certificate, err := tls.LoadX509KeyPair(r.TLS.Cert.Path, r.TLS.Key.Path)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// checkRedirect is stricter than Go, which lets credentials follow to another port or a subdomain.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return errors.New("too many redirects")
	}
	if !sameOrigin(next.URL, via[0].URL) {
		next.Header.Del("Authorization")
	}
	return nil
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && a.Host == b.Host }

// rename applies the first rewrite that matches.
func (r *registry) rename(repository string) string {
	for i, pattern := range r.patterns {
		if pattern.MatchString(repository) {
			return pattern.ReplaceAllString(repository, r.Rewrites[i].Replacement)
		}
	}
	return repository
}

// fetch logs in if it is asked to. It never returns a challenge, which containerd would answer with a pod's credentials.
func (r *registry) fetch(request *http.Request, repository string) (*http.Response, error) {
	ctx := docker.WithScope(request.Context(), "repository:"+repository+":pull")
	first := request.Clone(ctx)
	if session := r.session.Load(); session != nil {
		// An authorizer remembers a failure for good. The request then goes bare, and leads to a new one.
		_ = (*session).Authorize(ctx, first)
	}
	challenge, err := r.client.Do(first)
	if err != nil || challenge.StatusCode != http.StatusUnauthorized {
		return challenge, withoutURL(err)
	}
	_ = challenge.Body.Close()

	session := docker.NewDockerAuthorizer(docker.WithAuthClient(r.client), docker.WithAuthCreds(func(string) (string, string, error) {
		switch {
		case !sameOrigin(challenge.Request.URL, r.root):
			return "", "", nil
		case r.Auth.IdentityToken != "":
			return "", r.Auth.IdentityToken, nil
		}
		return r.Auth.Username, r.Auth.Password, nil
	}))
	second := request.Clone(ctx)
	// A registry may have sent the request on to one that wants a token of its own.
	second.URL = challenge.Request.URL
	if err := session.AddResponses(ctx, []*http.Response{challenge}); err != nil {
		return nil, r.denied()
	}
	if err := session.Authorize(ctx, second); err != nil {
		if refusal, ok := errors.AsType[remoteerrors.ErrUnexpectedStatus](err); ok {
			return nil, fmt.Errorf("%w (its token service answers %d)", r.denied(), refusal.StatusCode)
		}
		return nil, err
	}
	response, err := r.client.Do(second)
	if err != nil {
		return nil, withoutURL(err)
	}
	if response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close()
		return nil, r.denied()
	}
	r.session.Store(&session)
	return response, nil
}

func (r *registry) denied() error {
	if r.Auth.Password == "" && r.Auth.IdentityToken == "" {
		return errors.New("it wants credentials, and registries.yaml has none for it")
	}
	return errors.New("it refuses the credentials in registries.yaml")
}

// withoutURL drops what may be a signed link to a layer.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
