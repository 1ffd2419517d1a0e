//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/test/harness"
)

// anonymousStatus asks with no credential, and no idea of whom it is talking to.
func anonymousStatus(from *harness.Host, url string) (int, error) {
	transport := &http.Transport{DialContext: from.Lab.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := (&http.Client{Transport: transport, Timeout: harness.Patience}).Get(url)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func anonymousCallersAreRefused(t *testing.T, c *harness.Cluster) {
	a1 := c.On("a1")
	status, err := anonymousStatus(a1, "https://"+c.On("s1").At(6443)+"/api/v1/namespaces")
	if status != http.StatusUnauthorized && status != http.StatusForbidden {
		t.Errorf("the API answered %d, %v", status, err)
	}
	answered := false
	for _, address := range []string{a1.At(10250), "127.0.0.1:10250", "[::1]:10250"} {
		status, err := anonymousStatus(a1, "https://"+address+"/pods")
		if errors.Is(err, syscall.ECONNREFUSED) {
			continue
		}
		if answered = true; status != http.StatusUnauthorized {
			t.Errorf("the kubelet at %s answered %d, %v", address, status, err)
		}
	}
	if !answered {
		t.Error("the kubelet was not found on port 10250")
	}
	if err := a1.Connect(a1.At(10255), harness.Patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("the kubelet's read-only port: got %v, want it closed", err)
	}
}

func component(t *testing.T, status harness.Status, name string) harness.Component {
	t.Helper()
	i := slices.IndexFunc(status.Components, func(c harness.Component) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("%s has no %s among %+v", status.Node.Name, name, status.Components)
	}
	return status.Components[i]
}

func etcdHasNoTCPPort(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	owner := fmt.Sprintf("pid=%d,", component(t, s1.Status(), "etcd").PID)
	if listeners := s1.Output("ss", "--listening", "--processes", "--unix"); !strings.Contains(listeners, owner) {
		t.Fatalf("etcd (%s) has no socket file among:\n%s", owner, listeners)
	}
	if listeners := s1.Output("ss", "--listening", "--processes", "--numeric", "--tcp"); strings.Contains(listeners, owner) {
		t.Errorf("etcd (%s) listens on TCP:\n%s", owner, listeners)
	}
}

func secretsAreEncrypted(t *testing.T, c *harness.Cluster) {
	hidden, plain := rand.Text(), rand.Text()
	c.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: Secret, metadata: {name: at-rest}, data: {word: %q}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: at-rest, namespace: kube-public}, data: {word: %q}}
`, base64.StdEncoding.EncodeToString([]byte(hidden)), plain))
	search := func(text string) harness.Result {
		return c.On("s1").Run("grep", "--recursive", "--files-with-matches", "--fixed-strings", "--", text, "/var/lib/muster/etcd")
	}
	if found := search(plain); found.Code != 0 {
		t.Fatalf("the search misses even a ConfigMap: %+v", found)
	}
	for _, text := range []string{hidden, base64.StdEncoding.EncodeToString([]byte(hidden))} {
		if found := search(text); found.Code != 1 {
			t.Errorf("searching etcd's files for the Secret: %+v", found)
		}
	}
}

func keysArePrivate(t *testing.T, c *harness.Cluster) {
	// The containerd folders hold images and pods, whose files are not Muster's.
	const listKeys = `for dir in /etc/muster /run/muster /var/lib/muster; do
		[ ! -d "$dir" ] || find "$dir" -name containerd -prune -o -type f -size -64k \
			\( -name '*.key' -o -exec grep -qE 'PRIVATE KEY-----|client-key-data|EncryptionConfiguration' {} \; \) -printf '%m %U %p\n'
	done`
	for _, node := range nodes {
		keys := c.On(node).Shell(listKeys)
		if !strings.Contains(keys, "/var/lib/muster/node.key") || node == "s1" && !strings.Contains(keys, "/etc/muster/kubeconfig") {
			t.Errorf("the search on %s missed a known key, and found:\n%s", node, keys)
		}
		for line := range strings.Lines(keys) {
			if !strings.HasPrefix(line, "600 0 ") {
				t.Errorf("on %s, mode, owner and path are %s", node, line)
			}
		}
	}
}

// overlayIgnoresStrangers sends a1 the same frame from a member and from a host
// that never joined, and counts what comes out of the overlay's device.
func overlayIgnoresStrangers(t *testing.T, c *harness.Cluster) {
	a1, member, stranger := c.On("a1"), c.On("s1"), c.Host("stranger")
	var devices []struct {
		Name     string `json:"ifname"`
		LinkInfo struct {
			Data struct {
				ID     uint32
				Port   uint16
				Local6 string
			} `json:"info_data"`
		}
	}
	c.Must(json.Unmarshal([]byte(a1.Output("ip", "-json", "-details", "link", "show", "type", "vxlan")), &devices))
	tried := 0
	for _, device := range devices {
		if device.Name == "" {
			continue // ip prints an empty object for each link that it filters out
		}
		tried++
		addresses := a1.Addresses()
		target := netip.AddrPortFrom(addresses[0], device.LinkInfo.Data.Port)
		if device.LinkInfo.Data.Local6 != "" {
			target = netip.AddrPortFrom(addresses[len(addresses)-1], target.Port())
		}
		a1.Nft(fmt.Sprintf(`table netdev watch {
			counter sender1 {}
			counter sender2 {}
			chain frames {
				type filter hook ingress device %q priority 0;
				ether saddr 02:00:00:00:00:01 counter name sender1 drop
				ether saddr 02:00:00:00:00:02 counter name sender2 drop
			}
		}`, device.Name))
		send := func(from *harness.Host, sender byte) {
			packet := binary.BigEndian.AppendUint32([]byte{0x08, 0, 0, 0}, device.LinkInfo.Data.ID<<8)
			packet = append(packet, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x02, 0, 0, 0, 0, sender, 0x88, 0xb5)
			conn, err := from.Lab.Dial(t.Context(), "udp", target.String())
			c.Must(err)
			_, err = conn.Write(append(packet, make([]byte, 46)...))
			c.Must(errors.Join(err, conn.Close()))
		}
		arrived := func(sender int) bool {
			return !strings.Contains(a1.Output("nft", "list", "counter", "netdev", "watch", "sender"+strconv.Itoa(sender)), "packets 0 ")
		}
		// A refusal proves the path, and resolves the address so that the frame is not held back.
		if err := stranger.Connect(netip.AddrPortFrom(target.Addr(), 9).String(), 10*time.Second); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("the stranger does not reach a1: %v", err)
		}
		c.Eventually("the member's frame arrives on "+device.Name, func() error {
			send(stranger, 1)
			send(member, 2)
			if !arrived(2) {
				return errors.New("it has not")
			}
			return nil
		})
		if arrived(1) {
			t.Errorf("the stranger's frame arrived on %s", device.Name)
		}
		a1.Nft("delete table netdev watch")
	}
	if tried == 0 {
		t.Error("a1 has no VXLAN device")
	}
}

func kubeletHasLeastPrivilege(t *testing.T, c *harness.Cluster) {
	c.Apply(`{apiVersion: v1, kind: Secret, metadata: {name: unrelated}}`)
	asKubelet := func(stdin string, args ...string) harness.Result {
		argv := append([]string{"muster", "kubectl", "--kubeconfig", "/run/muster/kubelet.kubeconfig"}, args...)
		return c.On("a1").RunWith(harness.Input{Stdin: stdin}, argv...)
	}
	c.Must(asKubelet("", "get", "node", "a1").Err())
	const node = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}}`
	for what, result := range map[string]harness.Result{
		"create another Node": asKubelet(fmt.Sprintf(node, "a9"), "create", "--validate=false", "-f", "-"),
		"create its own Node": asKubelet(fmt.Sprintf(node, "a1"), "create", "--validate=false", "-f", "-"),
		"read a Secret":       asKubelet("", "get", "secret", "unrelated"),
		"list Secrets":        asKubelet("", "get", "secrets", "--all-namespaces"),
	} {
		if !strings.Contains(result.Stderr, "(Forbidden)") {
			t.Errorf("%s: got %+v, want Forbidden", what, result)
		}
	}
}
