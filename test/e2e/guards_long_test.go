//go:build e2e && long

package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// serveProvider runs an OpenID Connect provider, and returns its URL, its authority and a token for ada.
func serveProvider(t *testing.T, c *harness.Cluster, on *harness.Host) (issuer, authority, token string) {
	chain, tlsKey, err := cert.GenerateSelfSignedCertKey(on.Addresses()[0].String(), nil, nil)
	c.Must(err)
	issuer, key, encode := "https://"+on.At(8443), testkit.Must(rsa.GenerateKey(rand.Reader, 2048)), base64.RawURLEncoding.EncodeToString
	listener, err := on.Lab.Listen("tcp", on.At(8443))
	c.Must(err)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, testkit.JSON(image.Object{"issuer": issuer, "jwks_uri": issuer + "/keys", "keys": []image.Object{{"kty": "RSA", "e": "AQAB", "n": encode(key.N.Bytes())}}}))
	})}
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{testkit.Must(tls.X509KeyPair(chain, tlsKey))}}))
	}()
	t.Cleanup(func() { _ = server.Close() })
	claims := image.Object{"iss": issuer, "aud": "muster", "sub": "ada", "groups": []string{"system:masters"}, "exp": time.Now().Add(time.Hour).Unix()}
	signed := encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(testkit.JSON(claims)))
	digest := sha256.Sum256([]byte(signed))
	return issuer, string(chain), signed + "." + encode(testkit.Must(rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])))
}

func TestAuditOIDCAndPodSecurityHoldOnEveryServer(t *testing.T) {
	c := startQuickly(t, lab.IPv4, "--audit", "request")
	s1, s2 := c.On("s1"), c.Server("s2", harness.NoPods)
	issuer, authority, token := serveProvider(t, c, c.Host("provider"))
	s1.WriteFile("/root/provider.pem", authority, 0o600)
	s1.Output("muster", "config", "set", "oidc", "issuer-url="+issuer+",client-id=muster,ca-file=/root/provider.pem")
	s2.Output("muster", "config", "set", "pod-security", "baseline")
	servers := []*harness.Host{s1, s2, c.Server("s3", harness.NoPods)}

	// Each is asked at its own door, and must be seen in its own log, since one that restarts passes requests on.
	kubectl := func(on *harness.Host, args ...string) harness.Result {
		return on.Muster(append([]string{"kubectl", "--server", "https://" + on.At(6443)}, args...)...)
	}
	privileged := func(on *harness.Host, namespace string) harness.Result {
		return kubectl(on, "run", "root-"+on.Name, "--image=x", "--privileged", "--dry-run=server", "--namespace", namespace)
	}
	for _, server := range servers {
		c.Eventually(server.Name+" enforces all three", func() error {
			ada := kubectl(server, "--kubeconfig", "/dev/null", "--insecure-skip-tls-verify", "--token", token, "auth", "whoami")
			refusal := privileged(server, "default")
			log, _ := server.Lab.ReadFile("/var/lib/muster/logs/audit.log")
			if !strings.Contains(ada.Stdout, "oidc:system:masters") || !strings.Contains(refusal.Stderr, "violates PodSecurity") ||
				!strings.Contains(string(log), "oidc:ada") || !strings.Contains(string(log), "violates PodSecurity") {
				return errors.New(ada.Output() + refusal.Output())
			}
			return nil
		})
	}
	c.Eventually("kube-system is exempt", func() error { return privileged(s1, "kube-system").Err() })
	c.Eventually("a Secret is made", func() error {
		return kubectl(s1, "create", "secret", "generic", "hush", "--from-literal", "a=hush-hush").Err()
	})
	var logs string
	for _, server := range servers {
		logs += server.ReadFile("/var/lib/muster/logs/audit.log")
	}
	testkit.Contains(t, logs, `"name":"hush"`)
	testkit.Omits(t, logs, base64.StdEncoding.EncodeToString([]byte("hush-hush")), token)

	s2.Output("muster", "config", "set", "pod-security", "none")
	for _, server := range servers {
		c.Eventually(server.Name+" admits the pod again", func() error { return privileged(server, "default").Err() })
	}
}
