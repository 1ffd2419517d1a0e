package pki

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// The files of a server's PKI folder, besides each authority's pair.
const (
	ServiceAccountKeyFile = "service-account.key"
	encryptionKeyFile     = "secrets-encryption.key"
	encryptionKeyBytes    = 32
)

// CertificateFile is the name of the authority's certificate in a PKI folder.
func (p Purpose) CertificateFile() string { return string(p) + ".crt" }

// KeyFile is the name of the authority's key in a PKI folder.
func (p Purpose) KeyFile() string { return string(p) + ".key" }

// Secrets is all that servers know and agents must not.
type Secrets struct {
	Authorities       map[Purpose]Authority
	ServiceAccountKey Key
	// EncryptionKey protects Kubernetes Secrets in etcd.
	EncryptionKey []byte
}

// NewSecrets makes the secrets of a new cluster.
func NewSecrets(clusterID string, now time.Time) *Secrets {
	secrets := &Secrets{Authorities: map[Purpose]Authority{}, ServiceAccountKey: NewKey(), EncryptionKey: make([]byte, encryptionKeyBytes)}
	_, _ = rand.Read(secrets.EncryptionKey)
	for _, purpose := range Purposes {
		secrets.Authorities[purpose] = NewAuthority(purpose, clusterID, now)
	}
	return secrets
}

// Public returns, in PEM, the authorities that every node needs.
func (s *Secrets) Public() map[Purpose]string {
	public := map[Purpose]string{}
	for purpose, authority := range s.Authorities {
		public[purpose] = string(CertificatePEM(authority.Certificate))
	}
	return public
}

// Files returns the content of a PKI folder, by file name.
func (s *Secrets) Files() map[string][]byte {
	files := map[string][]byte{
		ServiceAccountKeyFile: s.ServiceAccountKey.PEM(),
		encryptionKeyFile:     []byte(base64.StdEncoding.EncodeToString(s.EncryptionKey) + "\n"),
	}
	for purpose, authority := range s.Authorities {
		files[purpose.CertificateFile()] = CertificatePEM(authority.Certificate)
		files[purpose.KeyFile()] = authority.Key.PEM()
	}
	return files
}

// LoadSecrets reads a PKI folder.
func LoadSecrets(dir string) (*Secrets, error) {
	return readSecrets(dir, os.ReadFile)
}

// ParseSecrets is the counterpart of Files.
func ParseSecrets(files map[string][]byte) (*Secrets, error) {
	return readSecrets("", func(name string) ([]byte, error) { return files[name], nil })
}

func readSecrets(dir string, read func(path string) ([]byte, error)) (*Secrets, error) {
	secrets := &Secrets{Authorities: map[Purpose]Authority{}}
	var err error
	for _, purpose := range Purposes {
		var authority Authority
		if authority.Certificate, err = load(read, dir, purpose.CertificateFile(), ParseCertificate); err != nil {
			return nil, err
		}
		if authority.Key, err = load(read, dir, purpose.KeyFile(), ParseKey); err != nil {
			return nil, err
		}
		if authority.Key.PublicDER().Pin() != PinOf(authority.Certificate) {
			return nil, fmt.Errorf("%s is not the key of %s", filepath.Join(dir, purpose.KeyFile()), purpose.CertificateFile())
		}
		secrets.Authorities[purpose] = authority
	}
	if secrets.ServiceAccountKey, err = load(read, dir, ServiceAccountKeyFile, ParseKey); err != nil {
		return nil, err
	}
	if secrets.EncryptionKey, err = load(read, dir, encryptionKeyFile, parseEncryptionKey); err != nil {
		return nil, err
	}
	return secrets, nil
}

func load[T any](read func(string) ([]byte, error), dir, name string, parse func([]byte) (T, error)) (value T, err error) {
	path := filepath.Join(dir, name)
	data, err := read(path)
	if err != nil {
		return value, err
	}
	if value, err = parse(data); err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

func parseEncryptionKey(data []byte) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(string(data)))
	if err != nil || len(key) != encryptionKeyBytes {
		return nil, errors.New("not a 32-byte key in base64")
	}
	return key, nil
}
