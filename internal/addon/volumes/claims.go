package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"muster/internal/roster"
)

const provisioningFailed = "ProvisioningFailed"

// SyncClaims keeps the class local-path, and makes a volume for each claim that is due one.
func (p *Provisioner) SyncClaims(ctx context.Context) error {
	on := p.on()
	classes, err := list[class](ctx, p.Client, classesResource)
	if err != nil {
		return err
	}
	// Users' own classes are served even if this fails.
	classErr := p.keepClass(ctx, classes, on)
	if !on {
		return classErr
	}
	claims, err := list[claim](ctx, p.Client, claimsResource)
	volumes := sync.OnceValues(func() ([]volume, error) { return list[volume](ctx, p.Client, volumesResource) })
	var tasks []task
	for _, c := range claims {
		from, served := servingClass(c, classes)
		if !served {
			continue
		}
		about := referenceTo("PersistentVolumeClaim", c.ObjectMeta)
		existing, err := volumes()
		if err != nil {
			return errors.Join(classErr, err)
		}
		if refusal := refusal(c, from); refusal != nil {
			tasks = append(tasks, func(ctx context.Context) error { return p.warn(ctx, about, provisioningFailed, refusal) })
		} else if v, reserved := reservedFor(c, existing); reserved {
			tasks = append(tasks, p.warning(about, provisioningFailed, func(ctx context.Context) error { return p.fit(ctx, v, c, from) }))
		} else if c.Annotations[selectedNodeAnnotation] != "" {
			tasks = append(tasks, p.warning(about, provisioningFailed, func(ctx context.Context) error { return p.provision(ctx, c, from) }))
		}
	}
	perform(ctx, tasks, &p.ClaimsChanged)
	return errors.Join(classErr, err)
}

// servingClass returns the class of a claim that waits for this provisioner.
func servingClass(c claim, classes []class) (class, bool) {
	name := cmp.Or(c.Annotations[oldClassAnnotation], c.Spec.Class)
	i := slices.IndexFunc(classes, func(from class) bool { return from.Name == name && from.Provisioner == ProvisionerName })
	if i < 0 || c.Spec.VolumeName != "" || c.DeletionTimestamp != nil {
		return class{}, false
	}
	return classes[i], true
}

// refusal says why a new directory on one node is not what the claim asks for.
func refusal(c claim, from class) error {
	shared := slices.IndexFunc(c.Spec.AccessModes, func(mode string) bool { return mode != "ReadWriteOnce" && mode != "ReadWriteOncePod" })
	switch {
	case c.Spec.VolumeMode == "Block":
		return errors.New("a local-path volume is a directory, so it cannot have volumeMode Block")
	case shared >= 0:
		return fmt.Errorf("a local-path volume is on one node, so it cannot be %s: ask for ReadWriteOnce, which pods on the same node can share", c.Spec.AccessModes[shared])
	case c.Spec.DataSource != nil || c.Spec.DataSourceRef != nil:
		return errors.New("a local-path volume starts empty, so it cannot have a dataSource")
	case c.Spec.Selector != nil:
		return errors.New("a claim with a selector binds only to a volume that exists: none is made for it")
	case c.Spec.AttributesClass != "":
		return errors.New("a local-path volume cannot have a volumeAttributesClassName")
	case from.Parameters["nodePath"] != "" || from.Parameters["pathPattern"] != "":
		return fmt.Errorf("the class %s chooses a path by nodePath or pathPattern, which Muster lacks: drop them, and start the servers with --default-local-storage-path", from.Name)
	case from.BindingMode != "WaitForFirstConsumer" && c.Annotations[selectedNodeAnnotation] == "":
		return fmt.Errorf("no node is chosen for the volume: give the class %s volumeBindingMode WaitForFirstConsumer", from.Name)
	}
	return nil
}

// reservedFor finds the volume that awaits a claim, such as one that has been undeleted.
func reservedFor(c claim, volumes []volume) (volume, bool) {
	for _, v := range volumes {
		ref := v.Spec.ClaimRef
		if v.ours() && v.DeletionTimestamp == nil && ref.Namespace == c.Namespace && ref.Name == c.Name && (ref.UID == "" || ref.UID == string(c.UID)) {
			return v, true
		}
	}
	return volume{}, false
}

// fit gives a reserved volume the size, class and access modes that its claim asks for. They are all one to
// a directory, but Kubernetes would pass the volume over, and the claim would get an empty one.
func (p *Provisioner) fit(ctx context.Context, v volume, c claim, from class) error {
	size := c.Spec.Resources.Requests["storage"]
	if v.Spec.ClaimRef.UID != "" || v.Spec.Capacity["storage"] == size && v.Spec.Class == from.Name && slices.Equal(v.Spec.AccessModes, c.Spec.AccessModes) {
		return nil
	}
	return patch(ctx, p.Client, volumesResource, v.ObjectMeta, object{
		"metadata": object{"uid": v.UID},
		"spec":     object{"capacity": object{"storage": size}, "storageClassName": from.Name, "accessModes": c.Spec.AccessModes},
	})
}

// provision makes the directory first and the volume second, and asks for no
// directory once the volume exists. So one that has ever held data is never made again.
func (p *Provisioner) provision(ctx context.Context, c claim, from class) error {
	name, node := "pvc-"+string(c.UID), c.Annotations[selectedNodeAnnotation]
	member := p.Members().Named(node, roster.Active)
	if _, err := p.Client.Metadata().Resource(volumesResource).Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	if member == nil {
		// This has the scheduler choose again.
		return errors.Join(fmt.Errorf("the chosen node %.253q is not a member of the cluster", node),
			patchMetadata(ctx, p.Client, claimsResource, c.ObjectMeta, "annotations", object{selectedNodeAnnotation: nil}))
	}
	request := makeRequest{NameFor(name, c.Namespace, c.Name)}
	var dir Directory
	if err := p.Ask(ctx, member.ID, typeMake, request, &dir); err != nil {
		return fmt.Errorf("cannot make the directory on %s: %w", node, err)
	}
	if _, err := directoryOf(name, dir.Path()); err != nil {
		return fmt.Errorf("the reply of %s: %w", node, err)
	}
	_, err := p.Client.Objects().Resource(volumesResource).Create(ctx, &unstructured.Unstructured{Object: volumeFor(name, c, from, node, dir)}, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// volumeFor is of the type "local": a kubelet would make the missing directory of a hostPath.
func volumeFor(name string, c claim, from class, node string, dir Directory) object {
	return object{
		"apiVersion": "v1", "kind": "PersistentVolume",
		"metadata": object{"name": name, "annotations": object{provisionedByAnnotation: ProvisionerName}, "finalizers": []string{Finalizer}},
		"spec": object{
			"storageClassName": from.Name, "persistentVolumeReclaimPolicy": from.ReclaimPolicy, "mountOptions": from.MountOptions,
			"accessModes": c.Spec.AccessModes, "capacity": object{"storage": c.Spec.Resources.Requests["storage"]},
			"claimRef":     referenceTo("PersistentVolumeClaim", c.ObjectMeta),
			"local":        object{"path": dir.Path()},
			"nodeAffinity": affinityFor(node),
		},
	}
}

func affinityFor(node string) object {
	onNode := affinityTerm{[]metav1.LabelSelectorRequirement{{Key: hostnameLabel, Operator: metav1.LabelSelectorOpIn, Values: []string{node}}}}
	return object{"required": object{"nodeSelectorTerms": []affinityTerm{onNode}}}
}

// classNamed makes do without one that is gone.
func classNamed(classes []class, name string) class {
	name = cmp.Or(name, className)
	if i := slices.IndexFunc(classes, func(other class) bool { return other.Name == name }); i >= 0 {
		return classes[i]
	}
	return class{ObjectMeta: metav1.ObjectMeta{Name: name}, ReclaimPolicy: "Delete"}
}
