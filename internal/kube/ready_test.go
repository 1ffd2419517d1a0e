package kube_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/kube/kubetest"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/testkit"
)

const (
	ready = `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`
	noCNI = `{"status": {"conditions": [{"type": "Ready", "status": "False", "message": "container runtime network not ready: no CNI"}]}}`
)

// awaiting reports whether the wait for a1 is over, with no time gone by.
func awaiting(t *testing.T, api *kubetest.API, networkLater bool) (over func() bool) {
	var done latest.Value[bool]
	testkit.Go(t, func(ctx context.Context) { done.Set(api.Client().AwaitNode(ctx, "a1", networkLater) == nil) })
	return func() bool {
		synctest.Wait()
		return done.Get()
	}
}

func TestAwaitNodeEndsAtOnceAndAsksOnlyAboutItsNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &kubetest.API{}
		var requests latest.Value[int]
		api.Intercept(func(request *http.Request) error {
			requests.Update(func(count int) int { return count + 1 })
			testkit.Equal(t, request.URL.Query().Get("fieldSelector"), "metadata.name=a1")
			return nil
		})
		strict := awaiting(t, api, false)
		looptest.Pass(5 * time.Second)
		testkit.Equal(t, requests.Get(), 2)
		lenient := awaiting(t, api, true)
		api.Write("/api/v1/nodes/a2", ready)
		testkit.Equal(t, []bool{strict(), lenient()}, []bool{false, false})
		api.Write("/api/v1/nodes/a1", noCNI)
		testkit.Equal(t, []bool{strict(), lenient()}, []bool{false, true})
		api.Write("/api/v1/nodes/a1", ready)
		testkit.Equal(t, []bool{strict(), awaiting(t, api, false)()}, []bool{true, true})
	})
}

func TestAwaitNodeOutlastsABrokenConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &kubetest.API{}
		over := awaiting(t, api, false)
		testkit.Equal(t, over(), false)
		api.Intercept(func(*http.Request) error { return errors.New("connection refused") })
		api.BreakWatches()
		looptest.Pass(time.Minute)
		api.Write("/api/v1/nodes/a1", ready)
		testkit.Equal(t, over(), false)
		api.Intercept(nil)
		looptest.Pass(100 * time.Millisecond)
		testkit.Equal(t, over(), true)
	})
}

func TestAwaitNodeGivesUpARequestThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &kubetest.API{}
		api.Write("/api/v1/nodes/a1", ready)
		api.Intercept(func(request *http.Request) error {
			api.Intercept(nil)
			<-request.Context().Done()
			return request.Context().Err()
		})
		over := awaiting(t, api, false)
		testkit.Equal(t, over(), false)
		looptest.Pass(30 * time.Second)
		testkit.Equal(t, over(), true)
	})
}
