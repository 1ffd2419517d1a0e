package manifests

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/testkit"
)

func TestChoose(t *testing.T) {
	// Each letter of has is one of the servers 0, 1 and 2: A and B are contents, - no file, ? away, ! unreadable. A was applied.
	for _, c := range []struct {
		name, held, has string
		verdict         verdict
		holders         string
	}{
		{"a new file", "", "-B-", agreed, "1"},
		{"a server joins with an empty folder", "0", "A--", agreed, "0"},
		{"a second copy", "0", "AA-", agreed, "01"},
		{"the holder is away", "0", "?--", absent, "0"},
		{"the file is deleted", "0", "---", absent, ""},
		{"an edit", "0", "B--", agreed, "0"},
		{"an edit while another holder is away", "01", "B?-", agreed, "0"},
		{"that holder returns", "1", "BA-", disputed, "1"},
		{"an edit on one of two", "01", "BA-", disputed, "1"},
		{"and then the other goes away", "1", "B?-", disputed, "1"},
		{"or the editor goes away", "1", "?A-", agreed, "1"},
		{"a dispute is settled by deleting", "1", "B--", agreed, "0"},
		{"one copy is unreadable", "01", "B!-", unreadable, "1"},
		{"an unreadable copy is mended", "1", "-B-", agreed, "1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var servers []*Server
			var copies []replica
			for i, has := range c.has {
				server := &Server{ID: fmt.Sprint(i), Away: has == '?'}
				if servers = append(servers, server); has != '-' && has != '?' {
					copies = append(copies, replica{Entry{Digest: strings.Trim(string(has), "!")}, server})
				}
			}
			verdict, holders := choose(&record{Digest: "A", Holders: strings.Split(c.held, "")}, copies, servers)
			testkit.Equal(t, verdict, c.verdict)
			testkit.Equal(t, strings.Join(holders, ""), c.holders)
		})
	}
}

func TestFate(t *testing.T) {
	thing := item{identity: identity{Group: "a.test", Kind: "Thing", Namespace: "shop", Name: "till"}, Resource: "things"}
	adopted := thing
	adopted.Adopted = true
	namespace := item{identity: identity{Kind: "Namespace", Name: "shop"}}
	crd := item{identity: identity{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition", Name: "things.a.test"}}

	dropped := func() *file { return &file{record: &record{Holders: []string{"0"}}, parsed: true} }
	with := func(change func(*file)) *file { f := dropped(); change(f); return f }
	having := func() *file { return with(func(f *file) { f.objects = []*placed{{item: thing}} }) }
	away := func() *file { return with(func(f *file) { f.parsed, f.Objects = false, []item{thing} }) }
	deleted := func() *file { return &file{record: &record{Objects: []item{thing}}} }
	disabled := func() *file { return &file{record: &record{}, off: true} }
	broken := func(text string) *file {
		return with(func(f *file) { f.parsed, f.texts = false, [][]byte{[]byte(text)} })
	}
	for _, c := range []struct {
		name       string
		own, other *file
		item       item
		blind      bool
		want       fate
	}{
		{"still in the file", having(), having(), thing, false, keep},
		{"dropped", dropped(), dropped(), thing, false, remove},
		{"dropped, but older than the file", dropped(), dropped(), adopted, false, release},
		{"moved", dropped(), having(), thing, false, release},
		{"also in a file that is away", dropped(), away(), thing, false, release},
		{"dropped, and once in a deleted file", dropped(), deleted(), thing, false, remove},
		{"its file is away", away(), dropped(), thing, false, keep},
		{"its file is deleted", deleted(), dropped(), thing, false, keep},
		{"its file is renamed", deleted(), having(), thing, false, release},
		{"its file has a refused object", with(func(f *file) { f.mistakes = []mistake{{}} }), dropped(), thing, false, keep},
		{"a broken file names it", dropped(), broken("name: till"), thing, false, keep},
		{"a broken file does not", dropped(), broken("name: other"), thing, false, remove},
		{"a file cannot be read", dropped(), dropped(), thing, true, keep},
		{"moved under a version that is not served", dropped(), with(func(f *file) {
			f.objects = []*placed{{object: object{apiVersion: "a.test/v9", kind: "Thing", namespace: "shop", name: "till"}}}
		}), thing, false, keep},
		{"disabled", disabled(), broken("name: till"), thing, true, remove},
		{"disabled, but also in another file", disabled(), having(), thing, false, release},
		{"a namespace that another file uses", dropped(), having(), namespace, false, keep},
		{"a CRD that a file which is away uses", disabled(), away(), crd, false, keep},
		{"a namespace that nothing uses", dropped(), dropped(), namespace, false, remove},
	} {
		t.Run(c.name, func(t *testing.T) {
			testkit.Equal(t, claimsOf([]*file{c.own, c.other}, c.blind).fate(c.own, c.item), c.want)
		})
	}
}

func TestPruningNeverDeletesData(t *testing.T) {
	own, builtin := &file{record: &record{File: "app.yaml"}}, &file{record: &record{File: "/built-in/traefik"}, off: true}
	disabled := &file{record: own.record, off: true}
	of := func(group, kind string) item { return item{identity: identity{Group: group, Kind: kind}, UID: "made"} }
	made := &metav1.ObjectMeta{UID: "made"}
	for _, c := range []struct {
		name   string
		file   *file
		item   item
		live   *metav1.ObjectMeta
		needed bool
		want   fate
	}{
		{"a Deployment", own, of("apps", "Deployment"), made, false, remove},
		{"a Namespace", own, of("", "Namespace"), made, false, spare},
		{"a claim", own, of("", "PersistentVolumeClaim"), made, false, spare},
		{"a volume", own, of("", "PersistentVolume"), made, false, spare},
		{"a CRD", own, of("apiextensions.k8s.io", "CustomResourceDefinition"), made, false, spare},
		{"a HelmChart", own, of("helm.cattle.io", "HelmChart"), made, false, spare},
		{"a claim of a disabled file", disabled, of("", "PersistentVolumeClaim"), made, false, spare},
		{"the built-in chart", builtin, of("helm.cattle.io", "HelmChart"), made, false, remove},
		{"the owner of a claim", own, of("apps", "StatefulSet"), made, true, spare},
		{"a claim that has been deleted", own, of("", "PersistentVolumeClaim"), nil, false, release},
		{"a claim that is to stay", own, of("", "PersistentVolumeClaim"), &metav1.ObjectMeta{UID: "made", Annotations: map[string]string{"muster/keep": "true"}}, false, release},
		{"another object of that name", own, of("", "Secret"), &metav1.ObjectMeta{UID: "later"}, false, release},
		{"recorded with no UID", own, item{identity: identity{Kind: "Secret"}}, made, false, remove},
	} {
		t.Run(c.name, func(t *testing.T) { testkit.Equal(t, fateOfLive(c.file, c.item, c.live, c.needed), c.want) })
	}
}

func TestOwnersOfDataAreFoundAtAnyDepth(t *testing.T) {
	ownedBy := func(uid, kind, owner types.UID) *metav1.ObjectMeta {
		return &metav1.ObjectMeta{UID: uid, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: string(kind), UID: owner}}}
	}
	cluster := map[types.UID]*metav1.ObjectMeta{
		"set": ownedBy("set", "Database", "database"), "database": ownedBy("database", "StatefulSet", "set"),
		"pod": ownedBy("pod", "ReplicaSet", "replicas"), "replaced": ownedBy("successor", "Database", "unrelated"),
	}
	claims := []*metav1.ObjectMeta{ownedBy("a", "StatefulSet", "set"), ownedBy("b", "Pod", "pod"), ownedBy("c", "Job", "gone"), ownedBy("d", "Job", "replaced")}
	owners, err := ownersOf(claims, func(_ string, owner metav1.OwnerReference) (*metav1.ObjectMeta, error) {
		return cluster[owner.UID], nil
	})
	testkit.OK(t, err)
	testkit.Equal(t, owners, map[types.UID]bool{"set": true, "database": true, "gone": true, "replaced": true})
}

func TestInventoryOfFormat1StillOpens(t *testing.T) {
	text := strings.TrimSpace(string(testkit.Must(os.ReadFile("testdata/inventory-1.json"))))
	open := func(text string) (*record, error) {
		return secret{Metadata: metav1.ObjectMeta{Name: "muster-manifest-2974c64c733344fc78bc"}, Data: map[string][]byte{inventoryKey: []byte(text)}}.record()
	}
	r, err := open(text)
	testkit.OK(t, err)
	testkit.Equal(t, string(testkit.Must(json.Marshal(r))), text)
	testkit.Contains(t, testkit.Err(open(strings.Replace(text, `"format":1`, `"format":2`, 1))).Error(), "newer Muster")
}
