package volumes

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	className         = "local-path"
	managedByLabel    = "app.kubernetes.io/managed-by"
	defaultAnnotation = "storageclass.kubernetes.io/is-default-class"
	// standInAnnotation marks a default that nobody chose. It goes when another
	// class becomes the default, and from then on the choice is the user's alone.
	standInAnnotation = "muster/default-until-another"
)

type classAction int

const (
	leaveClass classAction = iota
	createDefaultClass
	createPlainClass
	yieldDefault
	removeClass
)

func (c class) isDefault() bool {
	return c.Annotations[defaultAnnotation] == "true" || c.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

// planClass also returns the class local-path, if there is one.
func planClass(classes []class, on bool) (classAction, class) {
	rival := slices.ContainsFunc(classes, func(c class) bool { return c.Name != className && c.isDefault() })
	i := slices.IndexFunc(classes, func(c class) bool { return c.Name == className })
	switch {
	case i < 0 && !on:
		return leaveClass, class{}
	case i < 0 && rival:
		return createPlainClass, class{}
	case i < 0:
		return createDefaultClass, class{}
	case !on && classes[i].Labels[managedByLabel] == fieldManager:
		return removeClass, classes[i]
	case on && rival && classes[i].Annotations[standInAnnotation] != "":
		return yieldDefault, classes[i]
	}
	return leaveClass, classes[i]
}

func (p *Provisioner) keepClass(ctx context.Context, classes []class, on bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	switch action, own := planClass(classes, on); action {
	case createDefaultClass:
		err = p.createClass(ctx, object{defaultAnnotation: "true", standInAnnotation: "true"})
	case createPlainClass:
		err = p.createClass(ctx, nil)
	case yieldDefault:
		err = patchMetadata(ctx, p.Client, classesResource, own.ObjectMeta, "annotations", object{defaultAnnotation: "false", standInAnnotation: nil})
	case removeClass:
		err = remove(ctx, p.Client, classesResource, own.ObjectMeta)
	case leaveClass:
	}
	return err
}

func (p *Provisioner) createClass(ctx context.Context, annotations object) error {
	_, err := p.Client.Objects().Resource(classesResource).Create(ctx, &unstructured.Unstructured{Object: object{
		"apiVersion": classesResource.GroupVersion().String(), "kind": "StorageClass",
		"metadata":    object{"name": className, "labels": object{managedByLabel: fieldManager}, "annotations": annotations},
		"provisioner": ProvisionerName, "reclaimPolicy": "Delete", "volumeBindingMode": "WaitForFirstConsumer",
	}}, metav1.CreateOptions{FieldManager: fieldManager})
	return err
}
