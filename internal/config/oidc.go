package config

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"k8s.io/client-go/util/cert"
)

const (
	oidcForm          = "write issuer-url=https://…,client-id=ID, and after commas any of "
	longestOIDC       = 2 << 10
	mostAuthoritySize = 16 << 10
)

// oidcKeys are the API server's flags, less their "oidc-".
var oidcKeys = []string{"issuer-url", "client-id", "ca-file", "username-claim", "username-prefix", "groups-claim", "groups-prefix"}

// setOIDC reads the file of authorities, so that servers which lack it can have them.
func setOIDC(c *Config, text string) error {
	if c.OIDC, c.OIDCAuthority = None, ""; strings.EqualFold(text, None) {
		return nil
	}
	form, given := oidcForm+strings.Join(oidcKeys[2:], ", "), map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(pair, "=")
		key, value = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(key)), "oidc-"), strings.TrimSpace(value)
		if !slices.Contains(oidcKeys, key) || value == "" || given[key] != "" || len(text) > longestOIDC {
			return advise(form, "must be KEY=VALUE pairs, each key once, of at most %d bytes in all", longestOIDC)
		}
		given[key] = value
	}
	issuer, err := url.Parse(given["issuer-url"])
	if err != nil || issuer.Scheme != "https" || issuer.Host == "" || issuer.User != nil || issuer.RawQuery+issuer.Fragment != "" || given["client-id"] == "" {
		return advise(form, "needs a client-id, and an issuer-url that begins with https:// and has no query")
	}
	if path := given["ca-file"]; path != "" && !filepath.IsAbs(path) {
		return advise("write the path in full", "its ca-file must begin with /")
	}
	var pairs []string
	for _, key := range oidcKeys {
		if key != "ca-file" && given[key] != "" {
			pairs = append(pairs, key+"="+given[key])
		}
	}
	if c.OIDC = strings.Join(pairs, ","); given["ca-file"] != "" {
		c.OIDCAuthority, err = readAuthorities(given["ca-file"])
	}
	return err
}

// readAuthorities returns the certificates alone, since every node is told the cluster's settings.
func readAuthorities(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, mostAuthoritySize+1))
	var certificates []*x509.Certificate
	if err == nil {
		certificates, err = cert.ParseCertsPEM(bytes.TrimPrefix(text, []byte("\ufeff")))
	}
	if err != nil || len(text) > mostAuthoritySize {
		return "", errors.New("its ca-file must hold certificates in PEM, of at most 16 KiB")
	}
	var authorities strings.Builder
	for _, certificate := range certificates {
		authorities.Write(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: certificate.Raw}))
	}
	return authorities.String(), nil
}
