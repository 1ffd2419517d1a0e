package gate

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// publish replaces the file as the supervisor does.
func publish(t *testing.T, path, text string) {
	t.Helper()
	check(t, errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)))
}

func watching(t *testing.T, text string) *Gate {
	path := filepath.Join(t.TempDir(), "roster.json")
	publish(t, path, text)
	g, err := Watch(t.Context(), path)
	check(t, err)
	return g
}

func member(id string) user.Info { return &user.DefaultInfo{UID: "member:" + id} }

func podOn(nodeUID string) user.Info {
	return &user.DefaultInfo{Extra: map[string][]string{serviceaccount.NodeUIDKey: {nodeUID}}}
}

func withCredential(id string, groups ...string) user.Info {
	return &user.DefaultInfo{Groups: groups, Extra: map[string][]string{user.CredentialIDKey: {id}}}
}

// ask makes a request as the user, on the connection if there is one.
func ask(g *Gate, who user.Info, conn net.Conn) *httptest.ResponseRecorder {
	ctx, r := context.Background(), httptest.NewRequest(http.MethodGet, "/api", nil)
	if who != nil {
		ctx = request.WithUser(ctx, who)
	}
	if conn != nil {
		ctx, r.RemoteAddr = context.WithValue(ctx, http.LocalAddrContextKey, conn.LocalAddr()), conn.RemoteAddr().String()
	}
	response := httptest.NewRecorder()
	g.Filter(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(response, r.WithContext(ctx))
	return response
}

func wantAdmitted(t *testing.T, g *Gate, who user.Info, want bool) {
	t.Helper()
	response := ask(g, who, nil)
	refused := response.Code == http.StatusUnauthorized && strings.Contains(response.Body.String(), "node-removed")
	if (response.Code == http.StatusOK) != want || refused == want {
		t.Errorf("%+v: got %d %s", who, response.Code, response.Body)
	}
}

func TestWhoIsAdmitted(t *testing.T) {
	g := watching(t, `{"members": {"a": true}, "removedNodes": {"gone": true}, "later": 1}`)
	for _, who := range []user.Info{nil, member("a"), podOn("live"), withCredential("X509SHA256=00", "muster:admins"), withCredential("JTI=00", user.NodesGroup)} {
		wantAdmitted(t, g, who, true)
	}
	for _, who := range []user.Info{member("b"), podOn("gone"), withCredential("X509SHA256=00", user.NodesGroup)} {
		wantAdmitted(t, g, who, false)
	}
}

func TestNewMemberNeedNotWaitForTheFileWatch(t *testing.T) {
	g := &Gate{path: filepath.Join(t.TempDir(), "roster.json")}
	publish(t, g.path, `{}`)
	check(t, g.reload())
	wantAdmitted(t, g, member("a"), false)
	publish(t, g.path, `{"members": {"a": true}}`)
	wantAdmitted(t, g, member("a"), true)
}

func TestDamagedFileKeepsTheLastRosterButStartsNone(t *testing.T) {
	g := watching(t, `{"members": {"a": true}}`)
	publish(t, g.path, `{"members": {"b": true`)
	wantAdmitted(t, g, member("b"), false)
	wantAdmitted(t, g, member("a"), true)
	for _, path := range []string{g.path, g.path + ".absent"} {
		if _, err := Watch(t.Context(), path); err == nil {
			t.Errorf("a gate opened on %s", path)
		}
	}
}

// connected returns the client's end of a tracked connection that the users have made requests on.
func connected(t *testing.T, g *Gate, users ...user.Info) (client, tracked net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	client, err = net.Dial("tcp", listener.Addr().String())
	check(t, err)
	accepted, err := listener.Accept()
	check(t, errors.Join(err, listener.Close(), client.SetDeadline(time.Now().Add(time.Minute))))
	tracked = g.Track(accepted)
	t.Cleanup(func() { _, _ = client.Close(), tracked.Close() })
	for _, who := range users {
		ask(g, who, tracked)
	}
	return client, tracked
}

func TestRemovalClosesTheHoldersConnections(t *testing.T) {
	g := watching(t, `{"members": {"a": true, "b": true}}`)
	kubelet, _ := connected(t, g, member("a"))
	disguised, _ := connected(t, g, member("a"), podOn("node-b"))
	pod, _ := connected(t, g, podOn("node-a"))
	_, bystander := connected(t, g, member("b"))
	publish(t, g.path, `{"members": {"b": true}, "removedNodes": {"node-a": true}}`)
	for _, conn := range []net.Conn{kubelet, disguised, pod} {
		_, err := io.ReadAll(conn)
		check(t, err)
	}
	// This waits for the reload that is closing connections.
	check(t, g.reload())
	_, err := io.WriteString(bystander, "still open")
	check(t, errors.Join(err, bystander.Close()))
	for key := range g.conns.Range {
		t.Errorf("%v is closed and still tracked", key)
	}
}

func TestRestoredClusterRefusesKubeconfigsThatItCouldNotRevoke(t *testing.T) {
	g := watching(t, `{"known": {"early": true}}`)
	for uid, want := range map[string]int{"user:early": http.StatusOK, "user:late": http.StatusUnauthorized, "a service account's": http.StatusOK} {
		if response := ask(g, &user.DefaultInfo{UID: uid}, nil); response.Code != want {
			t.Errorf("%s: got %d %s", uid, response.Code, response.Body)
		}
	}
}

func TestKubeconfigsAreRevokedAndTheirEndIsNoticed(t *testing.T) {
	g := watching(t, `{"revoked": {"stolen": true}, "ending": {"old": "it ends soon"}}`)
	for id, want := range map[string]int{"stolen": http.StatusUnauthorized, "old": http.StatusOK, "fresh": http.StatusOK} {
		response := ask(g, &user.DefaultInfo{UID: "user:" + id}, nil)
		_, err := os.Stat(filepath.Join(filepath.Dir(g.path), "used-"+id))
		if response.Code != want || (err == nil) != (id == "old") {
			t.Errorf("%s: got %d %s, and its mark: %v", id, response.Code, response.Body, err)
		}
	}
}
