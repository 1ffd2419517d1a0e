package helm

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"

	"muster/contract"
)

func TestNextStep(t *testing.T) {
	const claim = "apiVersion: v1\nkind: PersistentVolumeClaim\n"
	for _, c := range []struct {
		statuses, owner, digest, policy, manifest string
		take                                      bool
		want                                      step
	}{
		{want: install},
		{statuses: "deployed superseded", owner: "ours", digest: "same", want: nothing},
		{statuses: "deployed", owner: "ours", digest: "old", want: upgrade},
		{statuses: "deployed", want: unowned},
		{statuses: "pending-install", want: unowned},
		{statuses: "uninstalled", want: unowned},
		{statuses: "deployed", take: true, want: upgrade},
		{statuses: "failed deployed", take: true, policy: "reinstall", want: upgrade},
		{statuses: "deployed", owner: "theirs", digest: "same", take: true, want: anothers},
		{statuses: "failed deployed", owner: "ours", digest: "same", want: upgrade},
		{statuses: "pending-upgrade deployed", owner: "ours", digest: "same", want: upgrade},
		{statuses: "pending-install failed", owner: "ours", digest: "same", want: install},
		{statuses: "uninstalling superseded", owner: "ours", digest: "same", policy: "reinstall", want: install},
		{statuses: "failed deployed", owner: "ours", digest: "same", policy: "abort", want: aborted},
		{statuses: "pending-install", owner: "ours", digest: "same", policy: "abort", want: aborted},
		{statuses: "failed deployed", owner: "ours", digest: "old", policy: "abort", want: upgrade},
		{statuses: "failed deployed", owner: "ours", digest: "same", policy: "reinstall", want: reinstall},
		{statuses: "failed deployed", owner: "ours", digest: "old", policy: "reinstall", want: upgrade},
		{statuses: "failed deployed", owner: "ours", digest: "same", policy: "reinstall", manifest: claim, want: upgrade},
	} {
		var history []*release.Release
		for status := range strings.FieldsSeq(c.statuses) {
			history = append(history, &release.Release{
				Info: &release.Info{Status: common.Status(status)}, Manifest: c.manifest,
				// These are the labels that clusters have stored.
				Labels: map[string]string{"muster-helmchart-namespace": c.owner, "muster-helmchart-digest": c.digest},
			})
		}
		if got := nextStep(history, contract.HelmRequest{Owner: "ours", Digest: "same", TakeOwnership: c.take, FailurePolicy: c.policy}); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOnlyTheNewestRecordSaysWhoseAReleaseIs(t *testing.T) {
	for records, want := range map[string]string{"": "", "a:": "", "a:ours a:": "a", "a: a:ours": "", "a: b:ours a:ours": "b", "a:theirs": ""} {
		var namesakes []*release.Release
		for record := range strings.FieldsSeq(records) {
			namespace, owner, _ := strings.Cut(record, ":")
			namesakes = append(namesakes, &release.Release{Namespace: namespace, Labels: map[string]string{contract.HelmOwnerLabel: owner}})
		}
		if got := ownedIn(namesakes, "ours"); got != want {
			t.Errorf("%q: got %q", records, got)
		}
	}
}

func TestAtStake(t *testing.T) {
	const plain = "# nothing\n---\napiVersion: apps/v1\nkind: Deployment\n---\napiVersion: v1\nkind: Service\n---\n"
	for more, want := range map[string]string{
		"": "", "apiVersion: v1\nkind: Secret": "Secret", "apiVersion: apps/v1\nkind: StatefulSet": "StatefulSet",
		"apiVersion: a.test/v1\nkind: Service": "Service", "apiVersion: v1\nkind: List": "List", "{": "objects",
	} {
		if got := atStake(&release.Release{Manifest: plain + more}); got != want {
			t.Errorf("%q: got %q", more, got)
		}
	}
	if atStake(&release.Release{Hooks: []*release.Hook{{Events: []release.HookEvent{release.HookPostDelete}}}}) == "" {
		t.Error("a delete hook would be run")
	}
}

func TestLaterValuesWin(t *testing.T) {
	j := job{HelmRequest: contract.HelmRequest{
		Values: []contract.ValuesFile{{Text: "a: {b: 1, c: 1, d: 1}"}, {Text: "a: {c: 2, d: 2}"}},
		Set:    map[string]any{"a.d": 3000000.0, "text": "1", "list[0]": `x,y\,z\\,w`, `dotted\.key`: "False", "none": nil},
	}}
	values, err := j.values()
	got, _ := json.Marshal(values)
	if want := `{"a":{"b":1,"c":2,"d":3000000},"dotted.key":false,"list":["x,y,z\\,w"],"none":null,"text":"1"}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestErrorsQuoteNoSecret(t *testing.T) {
	var known secrets
	known.addManifest("kind: Secret\ndata: {a: aHVudGVyMg==}\n---\nkind: ConfigMap\ndata: {a: public}\n")
	for message, want := range map[string]string{
		"public hunter2 aHVudGVyMg==":                  "public … …",
		".a: expected string, got &{1234}":             ".a: expected string, got …",
		`Get "https://me:pw@a.test/b": no`:             `Get "https://…a.test/b": no`,
		`Get "https://me:pw@a.test/b?signature=c": no`: `Get "https://…a.test/b?…": no`,
	} {
		if got := known.strike(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	j := job{HelmRequest: contract.HelmRequest{Values: []contract.ValuesFile{{Name: "values", Text: "a: *hunter2"}}}}
	if _, err := j.values(); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestCredentialsStayWithTheRepository(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		fmt.Fprintf(w, "given %q", password)
	}))
	defer elsewhere.Close()
	repository := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "apiVersion: v1\nentries: {app: [{name: app, version: 1.0.0, urls: ['%s/app.tgz']}]}", elsewhere.URL)
	}))
	defer repository.Close()
	for pass, want := range map[bool]string{false: `given ""`, true: `given "pw"`} {
		got, err := source{Chart: "app", Repo: repository.URL, Username: "me", Password: "pw", PassCredentials: pass}.fetch(t.Context(), t.TempDir())
		if err != nil || string(got) != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestEndlessDownloadIsCutOff(t *testing.T) {
	endless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("x", 1<<20))
		}
	}))
	defer endless.Close()
	if _, err := (source{Chart: endless.URL}).fetch(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "larger than 64 MiB") {
		t.Errorf("got %v", err)
	}
}
