package migrate

import (
	"testing"

	"muster/internal/addon/charts"
	"muster/internal/addon/volumes"
	"muster/internal/testkit"
)

func TestObjectsAsTheNewClusterGetsThem(t *testing.T) {
	const (
		provisioned = `PersistentVolume v {metadata: {annotations: {` + provisionedBy + `: rancher.io/local-path}}, spec: {hostPath: {path: /opt/v}, claimRef: {namespace: shop, name: data, uid: old}}}`
		user        = "Pod shop/p {spec: {nodeName: two, volumes: [{persistentVolumeClaim: {claimName: data}}]}}\n"
	)
	for _, c := range []struct {
		sketch     string
		on         ground
		has, lacks []string
	}{
		{
			`Service shop/web {metadata: {resourceVersion: "7", finalizers: [service.kubernetes.io/load-balancer-cleanup, example.test/mine]}, spec: {clusterIP: 10.43.0.9}, status: {loadBalancer: {}}}`,
			inPlace, []string{"10.43.0.9", "example.test/mine", movedNote}, []string{"resourceVersion", "uid", "cleanup", "status"},
		},
		{`Secret shop/t {type: kubernetes.io/service-account-token, data: {token: b2xk}}`, inPlace, []string{"service-account-token"}, []string{"b2xk"}},
		{`Widget.example.test shop/w {status: {size: 1}}`, inPlace, []string{`"size":1`}, nil},
		{
			`Job shop/over {spec: {selector: {matchLabels: {controller-uid: old}}, template: {metadata: {labels: {controller-uid: old}}}}, status: {conditions: [{type: Complete, status: "True"}]}}`,
			inPlace, []string{`"suspend":true`}, []string{"controller-uid"},
		},
		{`Job shop/busy {spec: {manualSelector: true, selector: {matchLabels: {a: b}}}}`, inPlace, []string{"matchLabels"}, []string{"suspend"}},
		{`Pod shop/p {spec: {nodeName: two, priority: 5}}`, newMachines, []string{`hostname":"n2"`}, []string{"nodeName", "priority"}},
		{
			`Deployment shop/d {spec: {template: {spec: {affinity: {nodeAffinity: {r: [{key: ` + hostnameLabel + `, values: [one]}, {key: rack, values: [two]}]}}}}}}`,
			newMachines, []string{`["n1"]`, `["two"]`}, nil,
		},
		{
			"Pod shop/d-1 {" + ownedBy("d") + ", spec: {nodeName: two, " + mounting("/srv/d") + "}}\nDeployment shop/d {spec: {template: {spec: {" + mounting("/srv/d") + "}}}}",
			newMachines, []string{`hostname":"n2"`}, nil,
		},
		{user + provisioned, newMachines, []string{`"local":{"path":"/var/lib/muster/storage/pvc-`, volumes.Finalizer, `["n2"]`}, []string{"hostPath", `"old"`, volumes.AwaitedAnnotation}},
		{user + provisioned, inPlace, []string{volumes.AwaitedAnnotation}, nil},
		{user + provisioned + "\nPersistentVolumeClaim shop/data {spec: {volumeName: v}}", inPlace, []string{`"volumeName":"pvc-`, `"storageClassName":""`}, nil},
		{"Secret shop/r {metadata: {labels: {owner: helm, name: c, status: deployed}}}\n" + helmChart + " kube-system/c {spec: {targetNamespace: shop}}", inPlace, []string{charts.InstalledAnnotation}, nil},
		{"Secret shop/r {metadata: {labels: {owner: helm, name: c, status: failed}}}\n" + helmChart + " shop/c", inPlace, nil, []string{charts.InstalledAnnotation}},
	} {
		old := sketched(twoNodes + c.sketch)
		p, before := makePlan("m", old, c.on, Options{}), testkit.JSON(old)
		got := testkit.JSON(p.rewrite(p.old.all[len(p.old.all)-1]).Object)
		testkit.Contains(t, got, c.has...)
		testkit.Omits(t, got, c.lacks...)
		// An undo works from the same snapshot.
		testkit.Equal(t, testkit.JSON(old), before)
	}
}

func TestLabelsAndTaintsOfANode(t *testing.T) {
	all := sketched(`Node old {metadata: {labels: {disk: ssd, kubernetes.io/arch: arm64, node-role.kubernetes.io/control-plane: ""}}, spec: {taints: [{key: slow}, {key: node.kubernetes.io/not-ready}]}}
		Node new {spec: {taints: [{key: its-own}]}}`).index().all
	testkit.Equal(t, testkit.JSON(nodeChange(all[0], all[1], true)), `{"metadata":{"labels":{"disk":"ssd"},"resourceVersion":""},"spec":{"taints":[{"key":"its-own"},{"key":"slow"}]}}`)
	testkit.Omits(t, testkit.JSON(nodeChange(all[0], all[1], false)), "taints")
}

func TestImagesThatNoRegistryHas(t *testing.T) {
	for written, want := range map[string]string{
		"nginx": "docker.io/library/nginx:latest", "me/app:1": "docker.io/me/app:1", "localhost/app": "localhost/app:latest",
		"hub.test:5000/app": "hub.test:5000/app:latest", "docker.io/nginx:1@sha256:ab": "docker.io/library/nginx@sha256:ab",
	} {
		testkit.Equal(t, fullName(written), want)
	}
	const listing = `REF TYPE DIGEST SIZE PLATFORMS LABELS
		imported t sha256:1 2.0 KiB linux/amd64 -
		pulled t sha256:2 1.0 MiB linux/amd64 -
		never t sha256:2 1.0 KiB linux/amd64 -
		by-k3s t sha256:2 1.0 KiB linux/amd64 io.cattle.k3s.pinned=pinned
		unused t sha256:3 1.0 KiB linux/amd64 -
		---
		sha256:2`
	testkit.Equal(t, unpullable("n", listing, map[string]bool{"imported": false, "pulled": false, "never": true, "by-k3s": false}),
		[]Image{{"imported", "n", 2048}, {"never", "n", 1024}, {"by-k3s", "n", 1024}})
}

func FuzzImageListing(f *testing.F) {
	f.Add("me/app:1@sha256:ab", "docker.io/me/app@sha256:ab t sha256:1 2.0 KiB\n---\n")
	f.Fuzz(func(t *testing.T, written, listing string) {
		name := fullName(written)
		for _, image := range unpullable("n", listing, map[string]bool{name: false}) {
			testkit.Equal(t, image.Name, name)
		}
	})
}
