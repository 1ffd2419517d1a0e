package alias

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const twoSites = `{"inside": ["10.42.0.0/16"], "self": {"name": "here"}, "peers": [
	{"name": "there", "addresses": ["192.168.1.11"], "podCIDRs": ["10.42.2.0/24"]},
	{"name": "older", "addresses": ["192.0.2.3"], "podCIDRs": ["10.42.3.0/24"], "plain": "192.0.2.3"}]}`

func TestOnlyOtherNodesOwnAddressesBecomeAliases(t *testing.T) {
	var slice discoveryv1.EndpointSlice
	var want []string
	for _, c := range []struct{ node, kind, address, want string }{
		{"there", "Pod", "192.168.1.11", "10.42.2.0"}, {"here", "Pod", "192.168.1.11", "192.168.1.11"},
		{"there", "Pod", "10.42.2.7", "10.42.2.7"}, {"there", "Pod", "192.168.1.99", "10.42.2.0"},
		{"there", "Printer", "192.168.1.99", "192.168.1.99"}, {"older", "Pod", "192.0.2.3", "192.0.2.3"},
	} {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{c.address}, NodeName: &c.node, TargetRef: &corev1.ObjectReference{Kind: c.kind}})
		want = append(want, c.want)
	}
	plan := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(plan, []byte(twoSites), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, format := range scheme.Codecs.SupportedMediaTypes() {
		if format.StreamSerializer == nil {
			continue
		}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", format.MediaType)
			encoder := scheme.Codecs.EncoderForVersion(format.Serializer, discoveryv1.SchemeGroupVersion)
			if stream := format.StreamSerializer; r.URL.Query().Has("watch") {
				object, _ := runtime.Encode(encoder, &slice)
				_ = streaming.NewEncoder(stream.NewFrameWriter(w), stream.Serializer).Encode(&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: object}})
			} else {
				_ = encoder.Encode(&discoveryv1.EndpointSliceList{Items: []discoveryv1.EndpointSlice{slice}}, w)
			}
		}))
		defer server.Close()
		client := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, WrapTransport: transport{aliases: Follow(plan)}.WrapTransport}).DiscoveryV1().EndpointSlices("")
		list, listErr := client.List(t.Context(), metav1.ListOptions{})
		watch, err := client.Watch(t.Context(), metav1.ListOptions{})
		if listErr != nil || err != nil {
			t.Fatal(format.MediaType, listErr, err)
		}
		for _, seen := range []*discoveryv1.EndpointSlice{&list.Items[0], (<-watch.ResultChan()).Object.(*discoveryv1.EndpointSlice)} {
			var got []string
			for _, endpoint := range seen.Endpoints {
				got = append(got, endpoint.Addresses...)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", format.MediaType, got, want)
			}
		}
		if event, open := <-watch.ResultChan(); open {
			t.Errorf("the watch does not end cleanly: %v", event)
		}
	}
}

func TestASliceWaitsOnceForAllNodesThatThePlanLacks(t *testing.T) {
	plan := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(plan, []byte(twoSites), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		var slice discoveryv1.EndpointSlice
		for _, node := range []string{"s1", "s2", "s3"} {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{"192.0.2.9"}, NodeName: &node})
		}
		aliases, began := Follow(plan), time.Now()
		aliases.rewrite(&slice)
		aliases.rewrite(&slice)
		if waited := time.Since(began); waited < planPatience || waited >= 2*planPatience {
			t.Errorf("it has waited for %v", waited)
		}
	})
}
