package containers

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"muster/internal/latest"
)

// hook is a container's preStop, as the kubelet has noted it there.
type hook struct {
	Exec    *struct{ Command []string }
	Sleep   *struct{ Seconds int32 }
	HTTPGet *httpHook
}

type httpHook struct {
	Scheme, Host, Path string
	Port               intstr.IntOrString
	HTTPHeaders        []struct{ Name, Value string }
}

// preStop runs the container's hook until the deadline. As under the kubelet, one that fails holds nothing up.
func (p runningPod) preStop(ctx context.Context, container *cri.Container, deadline time.Time) {
	var h hook
	if json.Unmarshal([]byte(container.GetAnnotations()["io.kubernetes.container.preStopHandler"]), &h) != nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch {
	case h.Exec != nil:
		_, _ = p.client.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: container.GetId(), Cmd: h.Exec.Command})
	case h.Sleep != nil:
		latest.Sleep(ctx, time.Duration(h.Sleep.Seconds)*time.Second)
	case h.HTTPGet != nil:
		request, err := h.HTTPGet.request(ctx, p.address, container.GetAnnotations()["io.kubernetes.container.ports"])
		if err != nil {
			return
		}
		// The kubelet verifies no certificate here either: a pod's address is in none.
		transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
		if response, err := transport.RoundTrip(request); err == nil {
			_ = response.Body.Close()
		}
	}
}

// request takes the container's ports in JSON. A pod in the host's network has no address.
func (h httpHook) request(ctx context.Context, podAddress, portsJSON string) (*http.Request, error) {
	var ports []struct {
		Name          string
		ContainerPort int
	}
	_ = json.Unmarshal([]byte(portsJSON), &ports)
	port := h.Port.String()
	for _, named := range ports {
		if named.Name == port {
			port = strconv.Itoa(named.ContainerPort)
		}
	}
	target := strings.ToLower(cmp.Or(h.Scheme, "http")) + "://" + net.JoinHostPort(cmp.Or(h.Host, podAddress, "127.0.0.1"), port) + "/" + strings.TrimPrefix(h.Path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	for _, header := range h.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	return request, nil
}
