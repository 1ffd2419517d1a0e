package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

// Cache is a node's folder of credentials. Anything in it can be lost, and is then made again.
type Cache struct {
	Paths state.Paths
	// Authorities returns those that the node trusts now.
	Authorities func() pki.Bundles
}

func (c Cache) certificateFile(credential Credential) string {
	return filepath.Join(c.Paths.Certs(), string(credential)+".crt")
}

func (c Cache) keyFile(credential Credential) string {
	return filepath.Join(c.Paths.Certs(), string(credential)+".key")
}

func (c Cache) authorityFile(purpose pki.Purpose) string {
	return filepath.Join(c.Paths.Certs(), purpose.CertificateFile())
}

// load returns the credential's key, which is zero if it is unusable, and its
// certificate, which is nil unless it is that key's.
func (c Cache) load(credential Credential) (pki.Key, *x509.Certificate) {
	keyPEM, _ := os.ReadFile(c.keyFile(credential))
	key, err := pki.ParseKey(keyPEM)
	if err != nil {
		return pki.Key{}, nil
	}
	certificatePEM, _ := os.ReadFile(c.certificateFile(credential))
	certificate, err := pki.ParseCertificate(certificatePEM)
	if err != nil || pki.PinOf(certificate) != key.PublicDER().Pin() {
		return key, nil
	}
	return key, certificate
}

// Has reports whether the credentials are there, however old. That is enough to start their components.
func (c Cache) Has(credentials []Credential) bool {
	return !slices.ContainsFunc(credentials, func(credential Credential) bool {
		_, certificate := c.load(credential)
		return certificate == nil
	})
}

// Certificate returns nil if the credential is missing or damaged.
func (c Cache) Certificate(credential Credential) *x509.Certificate {
	_, certificate := c.load(credential)
	return certificate
}

// SignFunc gets requests answered.
type SignFunc func(context.Context, Requests) (Certificates, error)

// Refill renews each credential that is missing, damaged, out of date or due.
func (c Cache) Refill(ctx context.Context, member roster.Peer, settings roster.Settings, credentials []Credential, now time.Time, sign SignFunc) error {
	authorities := c.Authorities()
	for purpose, bundle := range authorities {
		if err := state.WriteFile(c.authorityFile(purpose), []byte(bundle)); err != nil {
			return err
		}
	}
	var due []Credential
	for _, credential := range credentials {
		purpose, subject := credential.subject(member, settings)
		issuer, err := pki.ParseCertificate([]byte(authorities[purpose]))
		if err != nil {
			return fmt.Errorf("%s: %w", purpose, err)
		}
		if certificate := c.Certificate(credential); certificate == nil || !pki.Serves(certificate, issuer, subject, now, settings.LeafLifetime()) {
			due = append(due, credential)
		}
	}
	if len(due) == 0 {
		return nil
	}
	return c.Renew(ctx, due, sign)
}

// Renew replaces the credentials' certificates. A key is kept across renewals, so
// that a component never reads a new certificate with an old key.
func (c Cache) Renew(ctx context.Context, credentials []Credential, sign SignFunc) error {
	requests := Requests{}
	for _, credential := range credentials {
		key, _ := c.load(credential)
		if key.PrivateKey == nil {
			key = pki.NewKey()
			if err := state.WriteFile(c.keyFile(credential), key.PEM()); err != nil {
				return err
			}
		}
		requests[credential] = key.PublicDER()
	}
	certificates, err := sign(ctx, requests)
	if err != nil {
		return err
	}
	for credential := range requests {
		err = errors.Join(err, c.store(credential, certificates[credential]))
	}
	return err
}

// store refuses a certificate from a server that is at another step of a rotation, which lasts a moment.
func (c Cache) store(credential Credential, text string) error {
	certificate, err := pki.ParseCertificate([]byte(text))
	if err != nil {
		return fmt.Errorf("the new certificate of %s: %w", credential, err)
	}
	for _, bundle := range c.Authorities() {
		if issuer, err := pki.ParseCertificate([]byte(bundle)); err == nil && certificate.CheckSignatureFrom(issuer) == nil {
			return state.WriteFile(c.certificateFile(credential), []byte(text))
		}
	}
	return fmt.Errorf("the new certificate of %s is from another authority than this node expects", credential)
}

// ServingCertificate is the API server's, as it is now.
func (c Cache) ServingCertificate() (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(c.certificateFile(apiServing), c.keyFile(apiServing))
	return &pair, err
}
