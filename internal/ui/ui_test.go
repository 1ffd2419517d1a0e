package ui

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/testkit"
)

func echo(_ context.Context, method, operation string, request json.RawMessage) (json.RawMessage, error) {
	if operation == "token-revoke" {
		return nil, finding.New(finding.TokenUnknown, "no such token")
	}
	return json.Marshal(fmt.Sprint(method, " ", operation, " ", string(request)))
}

func request(d *Dashboard, method, target, body string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, target, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	d.ServeHTTP(w, r)
	return w
}

const origin = "http://127.0.0.1:9480"

func TestTheLinkWorksOnce(t *testing.T) {
	d := New(echo, "")
	testkit.Equal(t, request(d, http.MethodGet, origin+"/open/"+strings.ToLower(d.code), "").Code, http.StatusUnauthorized)
	testkit.Equal(t, request(d, http.MethodGet, "http://example.test/open/"+d.code, "").Code, http.StatusForbidden)
	first := request(d, http.MethodGet, origin+"/open/"+d.code, "")
	testkit.Equal(t, first.Header().Get("Location"), d.home)
	testkit.Contains(t, first.Header().Get("Set-Cookie"), d.session, "Path="+d.home, "HttpOnly")
	second := request(d, http.MethodGet, origin+"/open/"+d.code, "")
	testkit.Equal(t, second.Code, http.StatusUnauthorized)
	testkit.Equal(t, second.Header().Get("Set-Cookie"), "")
}

func TestWhatIsAdmitted(t *testing.T) {
	d := New(echo, "")
	session, api := cookieName+"="+d.session, origin+d.home+"api/"
	for name, c := range map[string]struct {
		method, target, body, cookie, origin string
		status                               int
		says                                 string
	}{
		"the page":                  {"GET", origin + d.home, "", session, "", 200, "<title>"},
		"through a forwarded port":  {"GET", "http://localhost:1234" + d.home, "", session, "", 200, "<title>"},
		"a read":                    {"GET", api + "arrival?request=%22t%22", "", session, "", 200, `GET arrival \"t\"`},
		"a change":                  {"POST", api + "node-remove", `"pi"`, session, origin, 200, `POST node-remove \"pi\"`},
		"a refusal":                 {"POST", api + "token-revoke", `"t"`, session, origin, 422, "token-unknown"},
		"the page with no session":  {"GET", origin + d.home, "", "", "", 401, "muster ui"},
		"a wrong session":           {"GET", api + "status", "", cookieName + "=x", "", 401, "muster ui"},
		"a foreign name":            {"GET", "http://localhost.example.test" + d.home, "", session, "", 403, "localhost"},
		"a foreign origin":          {"GET", api + "status", "", session, "http://example.test", 403, "Another site"},
		"another port's origin":     {"POST", api + "node-remove", `"pi"`, session, "http://127.0.0.1:8080", 403, "Another site"},
		"a change with no origin":   {"POST", api + "node-remove", `"pi"`, session, "", 403, "Another site"},
		"a change by GET":           {"GET", api + "node-remove?request=%22pi%22", "", session, "", 422, "no operation"},
		"an operation for root":     {"POST", api + "backup-create", `"/etc/passwd"`, session, origin, 422, "no operation"},
		"a request that is no JSON": {"POST", api + "node-remove", "pi", session, origin, 422, "not JSON"},
		"a request over the limit":  {"POST", api + "node-remove", `"` + strings.Repeat("x", 40_000) + `"`, session, origin, 422, "at most"},
	} {
		got := request(d, c.method, c.target, c.body, "Cookie", c.cookie, "Origin", c.origin)
		if got.Code != c.status || !strings.Contains(got.Body.String(), c.says) || got.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s: got %d, %.200s", name, got.Code, got.Body)
		}
	}
}

func TestThePageNamesNothingOutside(t *testing.T) {
	testkit.OK(t, fs.WalkDir(page, ".", func(path string, _ fs.DirEntry, err error) error {
		text, _ := page.ReadFile(path)
		for _, address := range regexp.MustCompile(`https?://[^\s"']+`).FindAllString(string(text), -1) {
			if address != "http://www.w3.org/2000/svg" {
				t.Errorf("%s names %s", path, address)
			}
		}
		return err
	}))
}

func TestRemoteExplainsEachAnswer(t *testing.T) {
	status := http.StatusOK
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status == http.StatusOK {
			api.Caller(echo).ServeHTTP(w, r)
		} else {
			w.WriteHeader(status)
		}
	}))
	defer api.Close()
	call := remote{api.Client(), api.URL}.call
	testkit.Equal(t, string(testkit.Must(call(t.Context(), http.MethodGet, "arrival", []byte(`"a b"`)))), `"GET arrival \"a b\""`)
	testkit.Code(t, testkit.Err(call(t.Context(), http.MethodPost, "token-revoke", []byte(`"t"`))), finding.TokenUnknown)
	for answer, want := range map[int]finding.Code{401: finding.NotAllowed, 403: finding.NotAllowed, 404: finding.VersionSkew, 504: finding.PeerUnreachable} {
		status = answer
		testkit.Code(t, testkit.Err(call(t.Context(), http.MethodGet, "status", nil)), want)
	}
}
