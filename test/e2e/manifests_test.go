//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
)

const manifestsFolder = "/var/lib/muster/manifests/"

func dropManifest(on *harness.Host, name string, documents ...string) {
	on.WriteFile(manifestsFolder+name, strings.Join(documents, "---\n"), 0o600)
}

// greetingManifest takes four lines.
func greetingManifest(name, greeting string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {greeting: %s}\n", name, greeting)
}

func greetingPath(name string) string { return "/api/v1/namespaces/default/configmaps/" + name }

type greetingMap struct {
	Metadata struct{ UID string }
	Data     map[string]string
}

// wantGreeting waits until a ConfigMap of the default namespace has the greeting.
func wantGreeting(c *harness.Cluster, name, greeting string) (found greetingMap) {
	c.Eventually("the ConfigMap "+name+" says "+greeting, func() error {
		err := c.Call(http.MethodGet, greetingPath(name), nil, &found)
		if err == nil && found.Data["greeting"] != greeting {
			err = fmt.Errorf("it holds %v", found.Data)
		}
		return err
	})
	return found
}

func wantObjectAt(c *harness.Cluster, path string) {
	c.Eventually(path+" exists", func() error { return c.Call(http.MethodGet, path, nil, nil) })
}

func wantNoObjectAt(c *harness.Cluster, path string) {
	c.Eventually(path+" is gone", func() error {
		if err := c.Call(http.MethodGet, path, nil, nil); !strings.Contains(fmt.Sprint(err), "404") {
			return fmt.Errorf("asking for it gives the error %v", err) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

// wantPruningRound has an object pruned, after which whatever else was due has been pruned too.
func wantPruningRound(c *harness.Cluster, on *harness.Host) {
	dropManifest(on, "zz-round.yaml", greetingManifest("pruning-round", "hello"))
	wantGreeting(c, "pruning-round", "hello")
	dropManifest(on, "zz-round.yaml", "# nothing\n")
	wantNoObjectAt(c, greetingPath("pruning-round"))
}

func TestManifestsAndCharts(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	dropManifest(s1, "early.yaml", greetingManifest("early", "hello"))
	s1.Found(harness.NoPods)
	s1.WantReady()
	wantGreeting(c, "early", "hello")
	tellAll(c, []story{
		{name: "namespaces and CRDs come first", tell: definitionsComeFirst},
		{name: "what a file drops is pruned, and nothing else", tell: droppedObjectsArePruned},
		{name: "pruning deletes nothing that holds data", tell: pruningSparesData, fixes: finding.ObjectKept},
		{name: "a broken file harms nothing", tell: brokenManifestsHarmNothing},
		{name: "a chart is installed, upgraded and uninstalled", tell: chartLivesAndGoes},
	})
}

const widgetDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func definitionsComeFirst(_ *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	dropManifest(s1, "a.json", `{"apiVersion": "v1", "kind": "List", "items": [
		{"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "one", "namespace": "shop"}}]}`)
	dropManifest(s1, "skipped.yaml.skip")
	dropManifest(s1, "skipped.yaml", greetingManifest("skipped", "hello"))
	dropManifest(s1, "deep/down/Z.YML", "\ufeff"+strings.ReplaceAll(widgetDefinition+"---\napiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n", "\n", "\r\n"))
	wantObjectAt(c, "/apis/example.test/v1/namespaces/shop/widgets/one")
	wantNoObjectAt(c, greetingPath("skipped"))
	s1.Output("rm", manifestsFolder+"skipped.yaml.skip")
	wantGreeting(c, "skipped", "hello")
}

func droppedObjectsArePruned(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	c.Apply(greetingManifest("older", "by-hand"))
	dropManifest(s1, "deleted.yaml", greetingManifest("orphan", "hello"))
	dropManifest(s1, "app.yaml", greetingManifest("stays", "one"), greetingManifest("moves", "one"), greetingManifest("older", "one"), greetingManifest("goes", "one"))
	before := wantGreeting(c, "moves", "one")
	wantGreeting(c, "goes", "one")
	wantGreeting(c, "orphan", "hello")

	s1.Output("rm", manifestsFolder+"deleted.yaml")
	dropManifest(s1, "other.yaml", greetingManifest("moves", "two"))
	dropManifest(s1, "app.yaml", greetingManifest("stays", "two"))
	wantNoObjectAt(c, greetingPath("goes"))
	wantGreeting(c, "stays", "two")
	wantGreeting(c, "older", "one")
	wantGreeting(c, "orphan", "hello")
	testkit.Equal(t, wantGreeting(c, "moves", "two").Metadata.UID, before.Metadata.UID)
}

// claimManifest takes further metadata, such as ", namespace: shop".
func claimManifest(name, metadata string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: %s%s}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n", name, metadata)
}

func pruningSparesData(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	const volume = "apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: archive}\nspec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /srv/archive}}\n"
	dropManifest(s1, "data.yaml", "apiVersion: v1\nkind: Namespace\nmetadata: {name: vault}\n", claimManifest("data", ", namespace: vault"), volume,
		strings.NewReplacer("widget", "gadget", "Widget", "Gadget").Replace(widgetDefinition), claimManifest("wanted", ", annotations: {muster/keep: 'true'}"),
		greetingManifest("owner", "hello"), greetingManifest("replaced", "hello"), greetingManifest("plain", "hello"))
	wantGreeting(c, "plain", "hello")
	owner := wantGreeting(c, "owner", "hello").Metadata.UID
	c.Apply(claimManifest("owned", ", ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: "+owner+"}]"))
	c.Kubectl("delete", "configmap", "replaced")
	c.Apply(greetingManifest("replaced", "by-hand"))

	dropManifest(s1, "data.yaml", "# wip\n")
	wantNoObjectAt(c, greetingPath("plain"))
	kept := s1.WantFinding(finding.ObjectKept, "data.yaml", "5 objects",
		"Namespace vault", "PersistentVolumeClaim vault/data", "PersistentVolume archive", "gadgets.example.test", "ConfigMap default/owner")
	wantGreeting(c, "replaced", "by-hand")
	testkit.Equal(t, c.Kubectl("get", "pvc", "-A", "-o", "jsonpath={.items[*].metadata.name}{.items[*].metadata.deletionTimestamp}"), "owned wanted data")

	s1.WantFixWorks(kept, harness.Fix{})
	wantNoObjectAt(c, "/api/v1/namespaces/vault")
	wantObjectAt(c, "/api/v1/namespaces/default/persistentvolumeclaims/wanted")
}

func brokenManifestsHarmNothing(t *testing.T, c *harness.Cluster) {
	const password = "Sesame Street 7"
	s1 := c.On("s1")
	for _, name := range []string{"syntax", "unknown", "refused"} {
		dropManifest(s1, name+".yaml", greetingManifest("of-"+name, "hello"))
	}
	for _, name := range []string{"syntax", "unknown", "refused"} {
		wantGreeting(c, "of-"+name, "hello")
	}
	dropManifest(s1, "syntax.yaml", greetingManifest("never", "hello"), "kind: ConfigMap\n\tdata: {}\n")
	dropManifest(s1, "unknown.yaml", "apiVersion: v1\nkind: ConfigMop\nmetadata: {name: mop}\n", greetingManifest("beside-unknown", "hello"))
	dropManifest(s1, "refused.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec:\n  ports:\n    - port: 80\n  type: Balancer\n")
	dropManifest(s1, "secret.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: "+password+"}\ntipe: Opaque\n")
	findings := []*finding.Finding{
		s1.WantFinding(finding.ManifestInvalid, "syntax.yaml:7", "not valid YAML"),
		s1.WantFinding(finding.ManifestInvalid, "unknown.yaml:2", "ConfigMop"),
		s1.WantFinding(finding.ManifestInvalid, "refused.yaml:7", "Balancer"),
		s1.WantFinding(finding.ManifestInvalid, "secret.yaml:5", "tipe"),
	}
	testkit.Omits(t, harness.Texts(findings)+s1.Log(), password)
	wantGreeting(c, "beside-unknown", "hello")
	wantPruningRound(c, s1)
	wantNoObjectAt(c, greetingPath("never"))
	for _, name := range []string{"syntax", "unknown", "refused"} {
		wantGreeting(c, "of-"+name, "hello")
	}
	for _, name := range []string{"syntax", "unknown", "refused", "secret"} {
		dropManifest(s1, name+".yaml", "# nothing\n")
	}
	for _, f := range findings {
		s1.WantCleared(f)
	}
	wantNoObjectAt(c, greetingPath("of-syntax"))
}
