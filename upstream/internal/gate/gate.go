// Package gate makes the API server honour Muster's roster. Kubernetes cannot
// revoke a certificate, so every node's certificate names its holder, and the
// gate turns away holders that have left and closes their open connections.
package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fsnotify/fsnotify"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/klog/v2"

	"muster/contract"
)

// holder is the machine or the person behind a request, if there is one.
type holder struct {
	member     string // from a node's certificate
	kubeconfig string // from a person's certificate
	nodeUID    string // from a pod's token
	unnamed    bool   // a node's certificate that Muster did not issue
}

func holderOf(who user.Info) holder {
	if member, ok := strings.CutPrefix(who.GetUID(), contract.MemberHolder); ok {
		return holder{member: member}
	}
	if id, ok := strings.CutPrefix(who.GetUID(), contract.UserHolder); ok {
		return holder{kubeconfig: id}
	}
	if uids := who.GetExtra()[serviceaccount.NodeUIDKey]; len(uids) > 0 {
		return holder{nodeUID: uids[0]}
	}
	byCertificate := slices.ContainsFunc(who.GetExtra()[user.CredentialIDKey], func(id string) bool {
		return strings.HasPrefix(id, "X509SHA256=")
	})
	return holder{unnamed: byCertificate && slices.Contains(who.GetGroups(), user.NodesGroup)}
}

func (h holder) refusal() string {
	if h.kubeconfig != "" {
		return "this kubeconfig has been revoked, or is newer than the backup that the cluster was restored from"
	}
	return "node-removed: this credential's holder is not on the cluster's roster"
}

func (h holder) admittedBy(r *contract.GateRoster) bool {
	if h.kubeconfig != "" && r.Known != nil && !r.Known[h.kubeconfig] {
		return false
	}
	return !h.unnamed && !r.RemovedNodes[h.nodeUID] && !r.Revoked[h.kubeconfig] && (h.member == "" || r.Members[h.member])
}

// Gate follows the roster file.
type Gate struct {
	path    string
	current atomic.Pointer[contract.GateRoster]
	conns   sync.Map // connKey to *trackedConn
	used    sync.Map // the IDs of ending kubeconfigs that have been seen

	reloading sync.Mutex
	loaded    []byte
}

// Watch reads the file at path, and again whenever it is replaced.
func Watch(ctx context.Context, path string) (*Gate, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = watcher.Close() })
	if err := watcher.Add(filepath.Dir(path)); err != nil {
		return nil, err
	}
	g := &Gate{path: path}
	if err := g.reload(); err != nil {
		return nil, err
	}
	go func() {
		for open := true; open; {
			select {
			case _, open = <-watcher.Events:
			case _, open = <-watcher.Errors:
			}
			if err := g.reload(); err != nil && open {
				klog.ErrorS(err, "Keeping the last roster")
			}
		}
	}()
	return g, nil
}

func (g *Gate) reload() error {
	g.reloading.Lock()
	defer g.reloading.Unlock()
	data, err := os.ReadFile(g.path)
	if err != nil || (g.loaded != nil && slices.Equal(data, g.loaded)) {
		return err
	}
	next := &contract.GateRoster{}
	if err := json.Unmarshal(data, next); err != nil {
		return fmt.Errorf("%s: %w", g.path, err)
	}
	g.loaded = data
	g.current.Store(next)
	for _, value := range g.conns.Range {
		conn := value.(*trackedConn)
		if h := conn.holder.Load(); h != nil && !h.admittedBy(next) {
			_ = conn.Close()
		}
	}
	return nil
}

// admits looks at the file again before it says no, because a member that has
// just joined can be quicker than the file watch.
func (g *Gate) admits(h holder) bool {
	return h.admittedBy(g.current.Load()) || (g.reload() == nil && h.admittedBy(g.current.Load()))
}

// Filter refuses requests from machines that are not on the roster. It must run
// after authentication.
func (g *Gate) Filter(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, known := request.UserFrom(r.Context())
		if !known {
			next.ServeHTTP(w, r)
			return
		}
		if h := holderOf(who); h != (holder{}) {
			// Marking comes first, so that a removal either finds the mark or fails the check.
			g.mark(r, h)
			if !g.admits(h) {
				status := apierrors.NewUnauthorized(h.refusal()).Status()
				status.Kind, status.APIVersion = "Status", "v1"
				responsewriters.WriteRawJSON(http.StatusUnauthorized, status, w)
				return
			}
			g.warnOfEnd(r.Context(), h.kubeconfig)
		}
		next.ServeHTTP(w, r)
	})
}

// warnOfEnd has kubectl print a warning, and leaves a mark for the supervisor,
// which cannot otherwise know that someone has copied a server's own kubeconfig.
func (g *Gate) warnOfEnd(ctx context.Context, kubeconfig string) {
	text, ending := g.current.Load().Ending[kubeconfig]
	if !ending {
		return
	}
	warning.AddWarning(ctx, "", text)
	if _, marked := g.used.LoadOrStore(kubeconfig, true); !marked {
		_ = os.WriteFile(filepath.Join(filepath.Dir(g.path), contract.UsedMark+kubeconfig), nil, 0o600)
	}
}

type connKey struct{ local, remote string }

type trackedConn struct {
	net.Conn
	holder atomic.Pointer[holder]
	forget func()
}

func (c *trackedConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// Track registers a new connection, so that it can be closed when its holder is removed.
func (g *Gate) Track(conn net.Conn) net.Conn {
	if conn.RemoteAddr() == nil { // the client has hung up already
		return conn
	}
	key := connKey{conn.LocalAddr().String(), conn.RemoteAddr().String()}
	tracked := &trackedConn{Conn: conn}
	tracked.forget = func() { g.conns.CompareAndDelete(key, tracked) }
	g.conns.Store(key, tracked)
	return tracked
}

func (g *Gate) mark(r *http.Request, h holder) {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if !ok {
		return
	}
	if conn, ok := g.conns.Load(connKey{local.String(), r.RemoteAddr}); ok {
		// The first holder stays: a node must not shed its mark by borrowing a pod's token.
		conn.(*trackedConn).holder.CompareAndSwap(nil, &h)
	}
}
