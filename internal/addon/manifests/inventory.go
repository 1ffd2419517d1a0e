package manifests

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"muster/contract"
)

// The inventory has one record for each file. Records are Secrets, because a
// file's digest would let a reader test guesses at the passwords in it.
const (
	inventoryPath   = "/api/v1/namespaces/kube-system/secrets"
	inventoryType   = "muster/manifest-inventory"
	inventoryKey    = "inventory.json"
	inventoryFormat = 1
)

// record is what the cluster remembers of one file.
type record struct {
	Format int    `json:"format"`
	File   string `json:"file"`
	// Digest is of the content that was last taken up. Holders are the servers that had that content when last seen.
	Digest  string   `json:"digest"`
	Holders []string `json:"holders"`
	Objects []item   `json:"objects"`

	// stored and revision are what the cluster has. The revision keeps two appliers from overwriting each other.
	stored, revision string
}

// identity is what makes two objects the same one, whatever their API version.
type identity struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// item is an object that a file has, or had and that is not pruned yet.
type item struct {
	identity
	Version  string `json:"version"`
	Resource string `json:"resource"`
	// Adopted is set if the object was there before any file named it. It is never deleted.
	Adopted bool `json:"adopted,omitempty"`
	// UID is of the object that was last applied, if that is known. Another that has taken its name is not the file's.
	UID types.UID `json:"uid,omitempty"`
}

func (i item) object() contract.Object {
	return contract.Object{Group: i.Group, Version: i.Version, Resource: i.Resource, Kind: i.Kind, Namespace: i.Namespace, Name: i.Name}
}

func (i identity) String() string { return i.Kind + " " + path.Join(i.Namespace, i.Name) }

// put adds the item, or replaces its earlier form.
func (r *record) put(added item) {
	if i := slices.IndexFunc(r.Objects, func(old item) bool { return old.identity == added.identity }); i >= 0 {
		r.Objects[i] = added
	} else {
		r.Objects = append(r.Objects, added)
	}
}

type secret struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Type     string            `json:"type"`
	Data     map[string][]byte `json:"data"`
}

func (s secret) record() (*record, error) {
	r := &record{stored: string(s.Data[inventoryKey]), revision: s.Metadata.ResourceVersion}
	if err := json.Unmarshal(s.Data[inventoryKey], r); err != nil || r.Format != inventoryFormat || recordName(r.File) != s.Metadata.Name {
		return nil, fmt.Errorf("the Secret %s in kube-system is damaged, or was written by a newer Muster", s.Metadata.Name)
	}
	return r, nil
}

func recordName(file string) string { return "muster-manifest-" + digestOf([]byte(file))[:20] }

// loadInventory returns the records by file, and what is wrong with the others by the name of their Secret.
func loadInventory(ctx context.Context, api *rest.RESTClient) (records map[string]*record, unusable map[string]error, err error) {
	var list struct{ Items []secret }
	if err := call(ctx, api.Get().AbsPath(inventoryPath).Param("fieldSelector", "type="+inventoryType), &list); err != nil {
		return nil, nil, fmt.Errorf("read the inventory of manifests: %w", err)
	}
	records, unusable = map[string]*record{}, map[string]error{}
	for _, stored := range list.Items {
		if r, err := stored.record(); err != nil {
			unusable[stored.Metadata.Name] = err
		} else {
			records[r.File] = r
		}
	}
	return records, unusable, nil
}

// save writes the record if it has changed. One that has no objects and no holders is deleted.
func (r *record) save(ctx context.Context, api *rest.RESTClient) error {
	content, _ := json.Marshal(r)
	name := recordName(r.File)
	stored := secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, Metadata: metav1.ObjectMeta{Name: name, ResourceVersion: r.revision},
		Type: inventoryType, Data: map[string][]byte{inventoryKey: content},
	}
	var request *rest.Request
	var body any = stored
	switch empty := len(r.Objects)+len(r.Holders) == 0; {
	case empty && r.revision == "", !empty && string(content) == r.stored:
		return nil
	case empty:
		request, body = api.Delete().AbsPath(inventoryPath, name), metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &r.revision}}
		content = nil
	case r.revision == "":
		request = api.Post().AbsPath(inventoryPath)
	default:
		request = api.Put().AbsPath(inventoryPath, name)
	}
	encoded, _ := json.Marshal(body)
	var written struct{ Metadata metav1.ObjectMeta }
	if err := call(ctx, request.Body(encoded), &written); err != nil {
		return fmt.Errorf("record the objects of %s: %w", r.File, err)
	}
	r.stored, r.revision = string(content), written.Metadata.ResourceVersion
	return nil
}
