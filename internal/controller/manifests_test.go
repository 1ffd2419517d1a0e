package controller

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/wire"
)

const (
	configMaps = "/api/v1/namespaces/default/configmaps/"
	// pruneTime is enough for what a file has dropped to be deleted.
	pruneTime = 10 * time.Second
)

func document(kind, name, colour string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {name: %s}\ndata: {colour: %s}\n", kind, name, colour)
}

func configMap(name, colour string) string { return document("ConfigMap", name, colour) }

// saves writes app.yaml, and stands in for the watch of the folder, since the kernel is outside the bubble.
func (s *server) saves(text string) {
	file := filepath.Join(s.Node.Paths.Manifests(), "app.yaml")
	testkit.OK(s.t, os.MkdirAll(filepath.Dir(file), 0o700))
	testkit.OK(s.t, os.WriteFile(file, []byte(text), 0o600))
	s.manifests.changed.Set(wire.None{})
	settle()
}

func (s *server) colours() []string { return s.api.Fields(configMaps, "", "data.colour") }

func TestManifestIsAppliedChangedPrunedAndDisabled(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.saves(configMap("one", "red") + configMap("two", "green"))
		testkit.Equal(t, s.colours(), []string{"red", "green"})
		s.saves(configMap("one", "blue"))
		testkit.Equal(t, s.colours(), []string{"blue", "green"})
		looptest.Pass(pruneTime)
		testkit.Equal(t, s.colours(), []string{"blue"})
		s.disable("app")
		looptest.Pass(pruneTime)
		testkit.Equal(t, s.colours(), nil)
		testkit.Equal(t, s.findings(), "")
	})
}

func TestPruningSparesDataAndWhatWasThereBefore(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		const claim = "/api/v1/namespaces/default/persistentvolumeclaims/data"
		s.leads(true)
		s.write(configMaps+"older", `{"data": {"colour": "grey"}}`)
		s.saves(configMap("older", "red") + configMap("own", "green") + document("PersistentVolumeClaim", "data", "none"))
		s.saves(configMap("new", "blue"))
		looptest.Pass(pruneTime)
		testkit.Equal(t, s.colours(), []string{"red", "blue"})
		testkit.Equal(t, s.api.Get(claim).Text("metadata.name"), "data")
		testkit.Equal(t, looptest.Codes(s.env), []finding.Code{finding.ObjectKept})
		s.delete(claim)
		looptest.Pass(time.Minute)
		testkit.Equal(t, s.findings(), "")
	})
}

func TestBrokenManifestPrunesNothingAndIsTheLeadersFinding(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.saves(configMap("one", "red"))
		s.saves("kind: [")
		looptest.Pass(time.Minute)
		testkit.Equal(t, s.colours(), []string{"red"})
		testkit.Contains(t, s.findings(), "manifest-invalid", "app.yaml:1")
		s.leads(false)
		testkit.Equal(t, s.findings(), "")
	})
}

func TestRefusedObjectIsTriedAgainAndHoldsUpNoOther(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.onWrite(configMaps+"one", func(*http.Request) error { return apierrors.NewBadRequest("the webhook says no") })
		s.saves(configMap("one", "red") + configMap("two", "green"))
		looptest.Pass(pruneTime)
		testkit.Equal(t, s.colours(), []string{"green"})
		testkit.Contains(t, s.findings(), "manifest-invalid", "the webhook says no")
		s.api.Intercept(nil)
		looptest.Pass(pruneTime)
		testkit.Equal(t, s.colours(), []string{"green", "red"})
		testkit.Equal(t, s.findings(), "")
	})
}

func TestApplyingEndsWithTheLead(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		var waiting latest.Value[bool]
		s.onWrite(configMaps+"two", func(request *http.Request) error {
			waiting.Set(true)
			defer waiting.Set(false)
			<-request.Context().Done()
			return request.Context().Err()
		})
		s.saves(configMap("one", "red") + configMap("two", "green") + configMap("three", "blue"))
		testkit.Equal(t, waiting.Get(), true)
		s.leads(false)
		testkit.Equal(t, waiting.Get(), false)

		s.api.Intercept(nil)
		s.saves(configMap("two", "green") + configMap("three", "blue"))
		looptest.Pass(time.Hour)
		testkit.Equal(t, s.colours(), []string{"red"})

		// What the broken pass made is on record, so the next leader prunes it.
		s.leads(true)
		looptest.Pass(pruneTime)
		testkit.Equal(t, s.colours(), []string{"green", "blue"})
	})
}

func TestFirstOfManyFilesIsAppliedBeforeTheLastIsRecorded(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		testkit.OK(t, os.MkdirAll(s.Node.Paths.Manifests(), 0o700))
		for i := range 20 {
			name := fmt.Sprint("file-", i)
			testkit.OK(t, os.WriteFile(filepath.Join(s.Node.Paths.Manifests(), name+".yaml"), []byte(configMap(name, "red")), 0o600))
		}
		var recorded, recordedBeforeFirst atomic.Int64
		s.api.Intercept(func(request *http.Request) error {
			if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/secrets") {
				recorded.Add(1)
			} else if request.Method == http.MethodPatch && strings.HasPrefix(request.URL.Path, configMaps) {
				recordedBeforeFirst.CompareAndSwap(0, recorded.Load())
			}
			return nil
		})
		s.leads(true)
		testkit.Equal(t, len(s.colours()), 20)
		testkit.Equal(t, recordedBeforeFirst.Load(), 1)
	})
}

func TestDisablingAFolderTurnsOffTheManifestsUnderIt(t *testing.T) {
	settings := roster.Settings{Disabled: []string{"shop", roster.CoreDNS}}
	for file, off := range map[string]bool{"Shop/db/a.yaml": true, "apps/shop/a.yaml": true, "shop.yaml": true, "shops/a.yaml": false, "coredns/mine.yaml": false, "traefik/mine.yaml": false} {
		testkit.Equal(t, []any{file, manifestIsOff(settings, file)}, []any{file, off})
	}
}
