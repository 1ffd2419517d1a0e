//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/kube"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// askAs makes a request with one of the node's credentials, and returns the body and then the status.
func askAs(node *harness.Host, credential kube.Credential, path string, options ...string) string {
	files := "/var/lib/muster/certs/" + string(credential)
	return node.Output(append([]string{
		"curl", "--silent", "--insecure", "--cert", files + ".crt", "--key", files + ".key", "--write-out", " status %{http_code}", "https://127.0.0.1:6444" + path,
	}, options...)...)
}

func (r *relays) nodeLearnsOnlyOutlines(t *testing.T, c *harness.Cluster) {
	const secret, pods, vault = "hunter2", "/api/v1/pods", "/api/v1/namespaces/default/pods/vault"
	a1 := r.server.host
	put(t, c, policiesPath, "server", friendsOnly)
	// It needs no image, since it never has to run. The finalizer keeps it terminating.
	createPod(c, image.Object{
		"metadata": image.Object{"name": "vault", "labels": image.Object{"app": "safe"}, "annotations": image.Object{"note": secret}, "finalizers": []string{"example.test/hold"}},
		"spec": image.Object{"nodeName": "s1", "containers": []image.Object{{
			"name": secret, "image": secret, "imagePullPolicy": "Never", "env": []image.Object{{"name": "PASSWORD", "value": secret}},
		}}},
	})
	c.Must(c.Call(http.MethodDelete, vault, nil, nil))
	defer c.Kubectl("patch", "pod", "vault", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	c.Eventually("a1 may list pods", func() error {
		if reply := askAs(a1, kube.ProxyClient, pods); !strings.HasSuffix(reply, "status 200") {
			return fmt.Errorf("got %s", reply)
		}
		return nil
	})

	for _, form := range []string{
		"application/json", "application/yaml", "application/vnd.kubernetes.protobuf",
		"application/json;as=Table;g=meta.k8s.io;v=v1", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
	} {
		for _, query := range []string{"", "resourceVersion=0", "limit=1&fieldSelector=metadata.name%3Dvault"} {
			reply := askAs(a1, kube.ProxyClient, pods+"?includeObject=Object&"+query, "--header", "Accept: "+form)
			testkit.Contains(t, reply, "vault", "safe", "status 200")
			testkit.Omits(t, reply, secret)
		}
	}
	// From this version on, the watch cache's shared copies are what is sent.
	version := c.Kubectl("get", "pod", "vault", "-o", "jsonpath={.metadata.resourceVersion}")
	c.Kubectl("label", "pod", "vault", "door=open")
	for _, query := range []string{"", "&resourceVersion=" + version} {
		reply := askAs(a1, kube.ProxyClient, pods+"?watch=true&timeoutSeconds=1"+query)
		testkit.Contains(t, reply, "vault", "door")
		testkit.Omits(t, reply, secret)
	}

	guess := func(value string) []string {
		return []string{"--request", "PATCH", "--header", "Content-Type: application/json-patch+json", "--data",
			`[{"op": "test", "path": "/spec/containers/0/env/0/value", "value": "` + value + `"}]`}
	}
	for _, credential := range []kube.Credential{kube.ProxyClient, kube.KubeletClient, kube.DNSClient} {
		for _, request := range [][]string{
			{vault}, {vault, "--request", "DELETE"}, {vault + "?dryRun=All", "--request", "DELETE"}, {pods + "?fieldSelector=spec.serviceAccountName%3Ddefault"},
			append([]string{vault + "/status"}, guess(secret)...), append([]string{vault + "/status"}, guess("wrong")...),
		} {
			if reply := askAs(a1, credential, request[0], request[1:]...); !strings.HasSuffix(reply, "status 403") || strings.Contains(reply, secret) {
				t.Errorf("as %s, %v gives %.300s", credential, request, reply)
			}
		}
	}
	testkit.Contains(t, c.Kubectl("get", "pods", "-o", "json"), secret)
}
