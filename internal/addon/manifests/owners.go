package manifests

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"muster/contract"
	"muster/internal/addon/kept"
)

const listPage = 500

// dataOwners returns the objects whose deletion would make the garbage collector delete one that holds data.
func (a *api) dataOwners(ctx context.Context) (map[types.UID]bool, error) {
	var holders []*metav1.ObjectMeta
	for _, kind := range kept.Kinds {
		all, err := a.list(ctx, kind)
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", kind.Resource, err)
		}
		holders = append(holders, all...)
	}
	return ownersOf(holders, func(namespace string, owner metav1.OwnerReference) (*metav1.ObjectMeta, error) {
		if len(rest.IsValidPathSegmentName(owner.Name)) > 0 {
			return nil, nil
		}
		found, err := a.resolve(ctx, object{apiVersion: owner.APIVersion, kind: owner.Kind, namespace: namespace, name: owner.Name})
		var live *metav1.ObjectMeta
		if err == nil {
			live, err = kept.Find(ctx, a.Metadata(), found.object())
		}
		if refused(err) {
			// Anyone may write a reference that leads nowhere, and it must not stop all pruning.
			return nil, nil
		}
		return live, err
	})
}

// ownersOf follows owner references upwards. find returns nil for an owner that does not exist.
func ownersOf(objects []*metav1.ObjectMeta, find func(namespace string, owner metav1.OwnerReference) (*metav1.ObjectMeta, error)) (map[types.UID]bool, error) {
	owners := map[types.UID]bool{}
	for ; len(objects) > 0; objects = objects[1:] {
		for _, reference := range objects[0].OwnerReferences {
			// A pod's claim is an ephemeral volume, which any restart of its workload deletes.
			if owners[reference.UID] || reference.APIVersion == "v1" && reference.Kind == "Pod" {
				continue
			}
			owners[reference.UID] = true
			owner, err := find(objects[0].Namespace, reference)
			if err != nil {
				return nil, err
			}
			if owner != nil && owner.UID == reference.UID {
				objects = append(objects, owner)
			}
		}
	}
	return owners, nil
}

// list returns the objects of a kind that have owners.
func (a *api) list(ctx context.Context, kind contract.Object) (owned []*metav1.ObjectMeta, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for options := (metav1.ListOptions{Limit: listPage}); ; {
		page, err := kept.In(a.Metadata(), kind).List(ctx, options)
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, one := range page.Items {
			if len(one.OwnerReferences) > 0 && one.DeletionTimestamp == nil {
				owned = append(owned, &one.ObjectMeta)
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return owned, nil
		}
	}
}
