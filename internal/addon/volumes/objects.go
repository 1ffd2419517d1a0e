package volumes

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/kube"
	"muster/internal/loop"
)

type object = map[string]any

var (
	classesResource = schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"}
	claimsResource  = schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}
	volumesResource = schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumes"}
)

const (
	// ProvisionerName is k3s's, so that classes written for it work.
	ProvisionerName = "rancher.io/local-path"
	fieldManager    = "muster"
	hostnameLabel   = "kubernetes.io/hostname"

	selectedNodeAnnotation  = "volume.kubernetes.io/selected-node"
	oldClassAnnotation      = "volume.beta.kubernetes.io/storage-class"
	provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"
	// Finalizer holds a volume that is deleted before its claim, until its directory has been seen to.
	Finalizer = "muster/local-path"
	// AwaitedAnnotation is on a volume whose node has yet to join, as during a migration. Such a volume is not lost.
	AwaitedAnnotation = "muster/node-awaited"

	listPage = 500
)

// The parts of Kubernetes' objects that matter here.
type (
	class struct {
		metav1.ObjectMeta `json:"metadata"`
		Provisioner       string            `json:"provisioner"`
		ReclaimPolicy     string            `json:"reclaimPolicy"`
		BindingMode       string            `json:"volumeBindingMode"`
		Parameters        map[string]string `json:"parameters"`
		MountOptions      []string          `json:"mountOptions"`
	}

	claim struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			Class           string   `json:"storageClassName"`
			AttributesClass string   `json:"volumeAttributesClassName"`
			VolumeName      string   `json:"volumeName"`
			VolumeMode      string   `json:"volumeMode"`
			AccessModes     []string `json:"accessModes"`
			Selector        object   `json:"selector"`
			DataSourceRef   object   `json:"dataSourceRef"`
			DataSource      object   `json:"dataSource"`
			Resources       struct {
				Requests map[string]string `json:"requests"`
			} `json:"resources"`
		} `json:"spec"`
	}

	volume struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			ReclaimPolicy string            `json:"persistentVolumeReclaimPolicy"`
			Class         string            `json:"storageClassName"`
			AccessModes   []string          `json:"accessModes"`
			Capacity      map[string]string `json:"capacity"`
			ClaimRef      kube.Reference    `json:"claimRef"`
			Local         struct {
				Path string `json:"path"`
			} `json:"local"`
			NodeAffinity struct {
				Required struct {
					Terms []affinityTerm `json:"nodeSelectorTerms"`
				} `json:"required"`
			} `json:"nodeAffinity"`
		} `json:"spec"`
		Status struct {
			Phase string `json:"phase"`
		} `json:"status"`
	}

	affinityTerm struct {
		Expressions []metav1.LabelSelectorRequirement `json:"matchExpressions"`
	}
)

func list[T any](ctx context.Context, client *kube.Client, resource schema.GroupVersionResource) (all []T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	options := metav1.ListOptions{Limit: listPage}
	for {
		page, err := client.Objects().Resource(resource).List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", resource.Resource, err)
		}
		loop.Listed(ctx, len(page.Items))
		for _, item := range page.Items {
			var one T
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &one); err != nil {
				return nil, err
			}
			all = append(all, one)
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return all, nil
		}
	}
}

// patchMetadata fails if the object has changed since it was read.
func patchMetadata(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, seen metav1.ObjectMeta, field string, value any) error {
	return patch(ctx, client, resource, seen, object{"metadata": object{"resourceVersion": seen.ResourceVersion, field: value}})
}

func patch(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, seen metav1.ObjectMeta, change object) error {
	body, err := json.Marshal(change)
	if err == nil {
		_, err = client.Metadata().Resource(resource).Namespace(seen.Namespace).Patch(ctx, seen.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	}
	return err
}

// remove fails if the object has changed since it was read.
func remove(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, seen metav1.ObjectMeta) error {
	return client.Metadata().Resource(resource).Delete(ctx, seen.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &seen.UID, ResourceVersion: &seen.ResourceVersion},
	})
}
