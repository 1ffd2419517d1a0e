package swarm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/wire"
)

const (
	leaseInterval = 10 * time.Second
	leases        = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
)

// kubelet is what an agent has once it holds its certificates.
type kubelet struct {
	api     *http.Client
	serving *tls.Config
	// renewed is when the last renewal of the lease that worked was sent.
	renewed atomic.Pointer[time.Time]
}

func (a *agent) certify(ctx context.Context, server string) error {
	sessions, err := a.sessions.Await(ctx, func(open map[string]*link.Session) bool { return open[server] != nil })
	if err != nil {
		return err
	}
	requests, certificates := kube.Requests{}, kube.Certificates{}
	for _, credential := range kube.NodeCredentials {
		requests[credential] = a.key.PublicDER()
	}
	if err := sessions[server].Call(ctx, "sign", requests, &certificates); err != nil {
		return err
	}
	client, clientErr := tls.X509KeyPair([]byte(certificates[kube.KubeletClient]), a.key.PEM())
	serving, servingErr := tls.X509KeyPair([]byte(certificates[kube.KubeletServing]), a.key.PEM())
	if err := errors.Join(clientErr, servingErr); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.swarm.Authority)
	a.kubelet.Set(&kubelet{
		serving: &tls.Config{Certificates: []tls.Certificate{serving}, NextProtos: []string{"h2"}},
		api: &http.Client{Timeout: conversationTimeout, Transport: &http.Transport{
			DialContext: a.dialAPI, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{client}}, ForceAttemptHTTP2: true,
		}},
	})
	return nil
}

// dialAPI does what a node's balancer does: it uses a server for as long as that one's session lasts.
func (a *agent) dialAPI(ctx context.Context, _, _ string) (net.Conn, error) {
	for turn := range a.swarm.Servers {
		if session := a.sessions.Get()[a.server(turn)]; session != nil {
			conn, err := a.dial(ctx, a.server(turn))
			if err == nil {
				go func() { <-session.CloseChan(); _ = conn.Close() }()
			}
			return conn, err
		}
	}
	return nil, errors.New("no server is in reach")
}

func (k *kubelet) call(ctx context.Context, method, path, contentType string, body any) error {
	content, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "https://kubernetes"+path, bytes.NewReader(content))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("Accept", "application/vnd.kubernetes.protobuf")
	response, err := k.api.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); response.StatusCode >= http.StatusMultipleChoices && response.StatusCode != http.StatusConflict {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return err
}

// awaitNode watches for the Node, as a kubelet does that may not create its own.
func (k *kubelet) awaitNode(ctx context.Context, name string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://kubernetes/api/v1/nodes?watch=true&fieldSelector=metadata.name="+name, nil)
	if err != nil {
		return err
	}
	response, err := k.api.Transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var event struct{ Type string }
	if err := json.NewDecoder(response.Body).Decode(&event); err != nil || event.Type != "ADDED" {
		return errors.Join(fmt.Errorf("watch Node %s: %s", name, response.Status), err)
	}
	return nil
}

// keepNode reports the Node as Ready, and renews its lease until ctx ends.
func (a *agent) keepNode(ctx context.Context) {
	k := a.kubelet.Get()
	a.insist(ctx, func(int) error { return k.awaitNode(ctx, a.name) })
	a.insist(ctx, func(int) error {
		return k.call(ctx, http.MethodPost, leases, "application/json", object{"metadata": object{"name": a.name}, "spec": object{"holderIdentity": a.name, "leaseDurationSeconds": 40}})
	})
	a.insist(ctx, func(int) error {
		ready := object{"type": "Ready", "status": "True", "lastHeartbeatTime": metav1.Now(), "lastTransitionTime": metav1.Now()}
		return k.call(ctx, http.MethodPatch, "/api/v1/nodes/"+a.name+"/status", "application/strategic-merge-patch+json", object{"status": object{"conditions": []object{ready}}})
	})
	a.swarm.Ready.Add(1)
	for pause := rand.N(leaseInterval); latest.Sleep(ctx, pause); pause = leaseInterval {
		a.insist(ctx, func(int) error {
			sent := metav1.NowMicro()
			err := k.call(ctx, http.MethodPatch, leases+"/"+a.name, "application/merge-patch+json", object{"spec": object{"renewTime": sent}})
			if err == nil {
				k.renewed.Store(&sent.Time)
			}
			return err
		})
	}
}

func (a *agent) renewedSince(moment time.Time) bool {
	k := a.kubelet.Get()
	return k != nil && cmp.Or(k.renewed.Load(), &time.Time{}).After(moment)
}

// serveTunnel plays the kubelet's port. Every page is a comment that names the node, which metrics-server takes for no figures.
func (a *agent) serveTunnel(ctx context.Context, stream wire.Conn, _ wire.Message) error {
	k := a.kubelet.Get()
	if k == nil {
		return errors.New("the kubelet has not started")
	}
	if err := stream.Send(wire.TypeOK, nil); err != nil {
		return err
	}
	tunnel := &oneConn{conn: tls.Server(stream.Conn, k.serving), local: stream.LocalAddr()}
	closed := make(chan struct{})
	server := http.Server{
		Handler:  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "# %s\n", a.name) }),
		ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(closed)
			}
		},
	}
	_ = server.Serve(tunnel)
	latest.Sleep(ctx, 24*time.Hour, closed)
	return nil
}

// oneConn is a listener that accepts a single connection, which outlives it.
type oneConn struct {
	conn  net.Conn
	local net.Addr
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConn) Close() error     { return nil }
func (l *oneConn) Addr() net.Addr { return l.local }
