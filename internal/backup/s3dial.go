package backup

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/dial"
)

// longestStall ends a transfer that has stopped moving. One that moves may take as long as it needs.
const longestStall = time.Minute

// server reads the endpoint, which people write with a scheme or without.
func (o S3Options) server() (host string, secure bool, err error) {
	text := strings.ToLower(strings.TrimSpace(o.Endpoint))
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Host == "" || parsed.User != nil || parsed.RawQuery != "" || strings.Trim(parsed.Path, "/") != "":
		return "", false, invalidEndpoint()
	case parsed.Scheme == "http" && !o.Insecure:
		return "", false, invalidS3("etcd-s3-endpoint is plain HTTP").WithFix("write https://, or allow it with etcd-s3-insecure")
	case parsed.Scheme == "https" && o.Insecure:
		return "", false, invalidS3("etcd-s3-endpoint is HTTPS, and etcd-s3-insecure asks for plain HTTP").
			WithFix("remove etcd-s3-insecure; for a certificate of your own there is etcd-s3-endpoint-ca")
	case parsed.Scheme != "" && parsed.Scheme != "http" && parsed.Scheme != "https":
		return "", false, invalidEndpoint()
	}
	return parsed.Host, !o.Insecure, nil
}

// invalidEndpoint does not repeat the text, which may have a password in it.
func invalidEndpoint() error {
	return invalidS3("etcd-s3-endpoint is not the address of a server").WithFix("write it as HOST, HOST:PORT or [IPV6]:PORT, with no bucket or path")
}

func (o S3Options) transport() (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: o.SkipVerify}
	if o.EndpointCA != "" {
		authorities, err := os.ReadFile(o.EndpointCA)
		if errors.Is(err, fs.ErrNotExist) && o.Authorities != "" {
			authorities, err = []byte(o.Authorities), nil
		}
		if err != nil {
			return nil, invalidS3("etcd-s3-endpoint-ca cannot be read: %v", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(authorities, []byte("\ufeff"))) {
			return nil, invalidS3("etcd-s3-endpoint-ca: %s holds no certificate in PEM", o.EndpointCA)
		}
	}
	return &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dialS3, TLSClientConfig: config, DisableCompression: true}, nil
}

func dialS3(ctx context.Context, _, hostPort string) (net.Conn, error) {
	target, err := address.Parse(hostPort)
	if err != nil {
		return nil, err
	}
	conn, err := dial.Dialer{}.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	return impatient{conn}, nil
}

// impatient fails once nothing has moved, either way, for longestStall.
type impatient struct{ net.Conn }

func (c impatient) Read(buffer []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(longestStall))
	return c.Conn.Read(buffer)
}

func (c impatient) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(longestStall))
	return c.Conn.Write(data)
}
