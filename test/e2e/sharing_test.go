//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/registry"
	"muster/test/workload/image"
)

// startPuller makes a pod whose kubelet may pull.
func startPuller(c *harness.Cluster, name string, on *harness.Host, reference string, secrets ...image.Object) {
	pod := image.Pod{Name: name, Node: on.Name, Image: reference}.Manifest()
	spec := pod["spec"].(image.Object)
	spec["containers"].([]image.Object)[0]["imagePullPolicy"], spec["imagePullSecrets"] = "IfNotPresent", secrets
	c.Eventually("the pod "+name+" is admitted", func() error { return c.Call(http.MethodPost, claimUsersPath, pod, nil) })
}

func dropPods(c *harness.Cluster, names ...string) {
	for _, name := range names {
		c.Must(c.Call(http.MethodDelete, claimUsersPath+"/"+name+"?gracePeriodSeconds=0", nil, nil))
	}
}

func wantImported(c *harness.Cluster, on *harness.Host, name string) {
	path := filepath.Join(c.Lab.InDir(), strings.NewReplacer("/", "-", ":", "-").Replace(name)+".tar")
	c.Must(image.Build(path, name))
	c.Must(cluster.AddImage(on.Lab, path))
	c.Eventually(name+" is imported", func() error { return on.Muster("crictl", "inspecti", name).Err() })
}

func importedImageReachesAgents(t *testing.T, c *harness.Cluster) {
	const ofServer, ofAgent = "nowhere.test/team/app:1", "nowhere.test/team/forged:1"
	s1, a1, a2 := c.On("s1"), c.On("a1"), c.On("a2")
	wantImported(c, s1, ofServer)
	wantImported(c, a1, ofAgent)
	startPuller(c, "imported", a2, ofServer)
	startPuller(c, "forged", a2, ofAgent)
	wantClaimUserRuns(c, "imported")
	idOn := func(h *harness.Host) string {
		return h.Output("muster", "crictl", "images", "--quiet", "--no-trunc", ofServer)
	}
	testkit.Equal(t, idOn(a2), idOn(s1))
	// What an agent has imported gives no name a meaning elsewhere, and the error is the registry's own.
	wantEventAbout(c, "forged", "lookup nowhere.test")
	dropPods(c, "imported", "forged")
}

// startSiteRegistry starts one that all nodes trust, and for which none has a password.
func startSiteRegistry(t *testing.T, c *harness.Cluster, options registry.Options) *registry.Registry {
	r := registry.Start(t, c.On("visitor").Lab, options)
	for _, name := range nodes {
		h := c.On(name)
		r.Introduce(h.Lab)
		h.WriteFile(registriesFile, "configs:\n"+r.EntryWith(""), 0o600)
	}
	for _, name := range nodes {
		c.Eventually(name+" has taken the registry up", func() error { return c.On(name).Run("test", "-d", "/run/muster/registries/hosts/"+r.Host).Err() })
	}
	return r
}

func sitePullsOnce(t *testing.T, c *harness.Cluster) {
	r := startSiteRegistry(t, c, registry.Options{})
	name := r.PushImage(testkit.Must(image.WithNoise(harness.Workload(t))), "team/public:1")
	// Two ask at the same time, and the third later.
	startPuller(c, "first", c.On("a1"), name)
	startPuller(c, "second", c.On("a2"), name)
	wantClaimUserRuns(c, "first")
	wantClaimUserRuns(c, "second")
	// Both are slow to answer the third, as on a busy machine or at a pair's first handshake.
	holders := []*harness.Host{c.On("a1"), c.On("a2")}
	for _, h := range holders {
		h.Nft("table inet slow { chain in { type filter hook input priority raw; tcp dport 6445 tcp flags syn numgen inc mod 1000 < 3 drop; }; }\n")
	}
	startPuller(c, "third", c.On("s1"), name)
	wantClaimUserRuns(c, "third")
	for _, h := range holders {
		h.Nft("delete table inet slow")
	}
	var blobs []string
	for _, request := range r.Requests() {
		if strings.Contains(request.URI, "/blobs/") {
			blobs = append(blobs, request.URI)
		}
	}
	if slices.Sort(blobs); len(blobs) == 0 || len(slices.Compact(slices.Clone(blobs))) != len(blobs) {
		t.Errorf("the registry was asked: %+v", r.Requests())
	}
	dropPods(c, "first", "second", "third")
}

func privateImageIsNotShared(t *testing.T, c *harness.Cluster) {
	r := startSiteRegistry(t, c, registry.Options{Login: registry.Basic})
	name, a2 := r.PushImage(testkit.Must(image.WithNoise(harness.Workload(t))), "team/private:1"), c.On("a2")
	secret := putPullSecret(c, r)
	startPuller(c, "entitled", c.On("a1"), name, secret)
	wantClaimUserRuns(c, "entitled")
	startPuller(c, "stranger", a2, name)
	wantEventAbout(c, "stranger", "Failed to pull")
	startPuller(c, "neighbour", a2, name, secret)
	wantClaimUserRuns(c, "neighbour")
	if !slices.ContainsFunc(r.Requests(), func(request registry.Request) bool {
		return strings.Contains(request.URI, "/blobs/") && slices.Contains(a2.Addresses(), request.From)
	}) {
		t.Errorf("a2 got its layers from elsewhere than the registry: %+v", r.Requests())
	}
	// Nor does the image, now that it is on the node, go to a pod that has no password.
	startPuller(c, "latecomer", a2, name)
	wantEventAbout(c, "latecomer", "Failed to pull")
	dropPods(c, "entitled", "stranger", "neighbour", "latecomer")
}

// putPullSecret returns the entry for a pod's imagePullSecrets.
func putPullSecret(c *harness.Cluster, r *registry.Registry) image.Object {
	c.Must(c.Call(http.MethodPost, "/api/v1/namespaces/default/secrets", image.Object{
		"metadata": image.Object{"name": "pull"}, "type": "kubernetes.io/dockerconfigjson",
		"stringData": image.Object{".dockerconfigjson": fmt.Sprintf(`{"auths":{%q:{"username":%q,"password":%q}}}`, r.Host, r.Username, r.Password)},
	}, nil))
	return image.Object{"name": "pull"}
}
