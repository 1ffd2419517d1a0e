//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/test/harness"
	"muster/test/workload/image"
)

func agentNeedsNoInboundTCP(t *testing.T, c *harness.Cluster) {
	s1, a1, web := c.On("s1"), c.On("a1"), webPods(c)["a1"]
	// With the overlay cut too, the tunnel is the only way to a1's pods.
	a1.Nft(`table inet closed {
		chain inbound { type filter hook prerouting priority raw; iifname "eth0" tcp flags & (syn | ack) == syn drop; iifname "muster-mesh" drop; }
	}`)
	t.Cleanup(func() { a1.Nft("delete table inet closed") })
	if err := s1.Connect(a1.At(10250), time.Second); !os.IsTimeout(err) {
		t.Fatalf("dialling a1: got %v, want silence", err)
	}

	c.Run("logs", func(_ *testing.T, c *harness.Cluster) {
		pod := c.RunPod(a1, image.Pod{Name: "counter", Args: []string{"count"}})
		c.Eventually("the log counts to three", func() error {
			if log := c.Kubectl("logs", pod.Name()); !strings.HasPrefix(log, "line 1\nline 2\nline 3") {
				return fmt.Errorf("it is %q", log)
			}
			return nil
		})
	})
	c.Run("exec", func(t *testing.T, _ *harness.Cluster) {
		got := s1.RunWith(harness.Input{Stdin: "typed\n"}, "muster", "kubectl", "exec", "-i", web.Name(), "--", "sh", "-c", "cat; hostname; exit 7")
		if got.Stdout != "typed\n"+web.Name()+"\n" || got.Code != 7 {
			t.Errorf("got %+v, want the input, the pod's name and status 7", got)
		}
	})
	c.Run("nodes/proxy, though no DNS has the names", func(t *testing.T, c *harness.Cluster) {
		for _, name := range []string{"s1", "a1"} {
			if pods := c.Kubectl("get", "--raw", harness.NodePath(name)+"/proxy/pods"); !strings.Contains(pods, `"nodeName":"`+name+`"`) {
				t.Errorf("the kubelet of %s lists %.300s", name, pods)
			}
		}
	})
	c.Run("port-forward", func(t *testing.T, c *harness.Cluster) {
		forward := s1.Lab.Service("port-forward")
		c.Must(forward.Start([]string{"muster", "kubectl", "port-forward", "pod/" + web.Name(), "18080:8080"}))
		t.Cleanup(func() {
			if log, _ := forward.Log(); t.Failed() {
				t.Logf("port-forward said: %s", log)
			}
			_ = forward.Signal(syscall.SIGTERM)
		})
		c.WantAnswer(web.Name(), s1, "http://127.0.0.1:18080")
	})
	c.Run("webhook", webhookIsReached)
}

const webhookSecret = `
apiVersion: v1
kind: Secret
metadata: {name: gate}
data: {cert: %s, key: %s}
`

const webhookManifest = `
apiVersion: v1
kind: Service
metadata: {name: gate}
spec: {selector: {app: gate}, ports: [{port: 443, targetPort: 8443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: gate}
webhooks:
- name: gate.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
  clientConfig: {service: {namespace: default, name: gate}, caBundle: %s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
`

func webhookIsReached(t *testing.T, c *harness.Cluster) {
	certificate, key := selfSigned(c, "gate.default.svc")
	c.Apply(fmt.Sprintf(webhookSecret, certificate, key))
	c.RunPod(c.On("a1"), image.Pod{Name: "gate", Secret: "gate", Args: []string{"webhook", "/secret/cert", "/secret/key"}})
	wantWebhookRefuses(t, c, certificate, "gate")
}

func wantWebhookRefuses(t *testing.T, c *harness.Cluster, certificate, by string) {
	c.Apply(fmt.Sprintf(webhookManifest, certificate))
	t.Cleanup(func() { c.Kubectl("delete", "validatingwebhookconfiguration", "gate") })
	c.Eventually("the webhook's own refusal arrives", func() error {
		if result := c.TryKubectl("create", "configmap", "knock", "--dry-run=server"); !strings.Contains(result.Stderr, "refused by "+by) {
			return fmt.Errorf("got %+v", result)
		}
		return nil
	})
}

// selfSigned returns a certificate and its key as a manifest holds them: PEM in base64.
func selfSigned(c *harness.Cluster, name string) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	c.Must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	c.Must(err)
	encode := func(kind string, der []byte) string {
		return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", certificateDER), encode("PRIVATE KEY", keyDER)
}
