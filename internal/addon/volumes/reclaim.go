package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"muster/internal/finding"
	"muster/internal/roster"
)

// fate is what is to happen to a volume.
type fate int

const (
	// keep leaves it as it is.
	keep fate = iota
	// retire has its directory set aside, and then deletes the volume.
	retire
	// letGo lets the deletion of the volume finish, and touches no data.
	letGo
)

// place returns where a volume of this provisioner is.
func (v volume) place() (node string, dir Directory, err error) {
	terms := v.Spec.NodeAffinity.Required.Terms
	if len(terms) == 1 && len(terms[0].Expressions) == 1 {
		if only := terms[0].Expressions[0]; only.Key == hostnameLabel && only.Operator == metav1.LabelSelectorOpIn && len(only.Values) == 1 {
			dir, err = directoryOf(v.Name, v.Spec.Local.Path)
			return only.Values[0], dir, err
		}
	}
	return "", dir, errors.New("its node affinity is not one that Muster wrote")
}

func (v volume) ours() bool { return v.Annotations[provisionedByAnnotation] == ProvisionerName }

// inUse reports whether a claim has the volume, or may get it.
func (v volume) inUse() bool {
	return v.ours() && (v.Status.Phase == "Bound" || v.Status.Phase == "Available" && v.DeletionTimestamp == nil)
}

// fateOf decides. A released volume whose node is no member waits, since a
// machine that was reset may join again with its data; deleting the volume ends the wait.
func fateOf(v volume, on bool, isMember func(node string) bool) fate {
	node, _, err := v.place()
	deletable := on && v.ours() && v.Spec.ReclaimPolicy == "Delete"
	switch {
	case v.DeletionTimestamp == nil && deletable && v.Status.Phase == "Released":
		return retire
	case v.DeletionTimestamp == nil || !slices.Contains(v.Finalizers, Finalizer) || v.Status.Phase == "Bound":
		return keep
	case deletable && v.Status.Phase == "Released" && err == nil && isMember(node):
		return retire
	}
	return letGo
}

func (p *Provisioner) fateOf(v volume) fate {
	return fateOf(v, p.on(), func(node string) bool { return p.Members().Named(node, roster.Active) != nil })
}

// SyncVolumes reclaims released volumes, and tells each node which directories it should have.
func (p *Provisioner) SyncVolumes(ctx context.Context) error {
	volumes, err := list[volume](ctx, p.Client, volumesResource)
	if err != nil {
		return err
	}
	var reclaims []task
	bound := map[string][]Directory{}
	for _, v := range volumes {
		if p.fateOf(v) != keep {
			reclaims = append(reclaims, p.warning(referenceTo("PersistentVolume", v.ObjectMeta), "VolumeFailedDelete", func(ctx context.Context) error {
				return p.reclaim(ctx, v.Name)
			}))
		} else if node, dir, err := v.place(); err == nil && v.inUse() {
			bound[node] = append(bound[node], dir)
		}
	}
	// A node hears first, or it would report a directory that is being deleted as missing.
	perform(ctx, p.notices(bound), &p.VolumesChanged)
	perform(ctx, reclaims, &p.VolumesChanged)
	return nil
}

// reclaim reads the volume again: the user may just have changed its policy in order to save the data.
func (p *Provisioner) reclaim(ctx context.Context, name string) error {
	current, err := p.Client.Objects().Resource(volumesResource).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return unlessOvertaken(err)
	}
	var v volume
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(current.Object, &v); err != nil {
		return err
	}
	switch p.fateOf(v) {
	case keep:
		return nil
	case retire:
		if err := p.retire(ctx, v); err != nil {
			return err
		}
	case letGo:
	}
	if v.DeletionTimestamp == nil {
		return unlessOvertaken(remove(ctx, p.Client, volumesResource, v.ObjectMeta))
	}
	others := slices.DeleteFunc(v.Finalizers, func(name string) bool { return name == Finalizer })
	return unlessOvertaken(patchMetadata(ctx, p.Client, volumesResource, v.ObjectMeta, "finalizers", others))
}

// unlessOvertaken drops an error that a change of the object caused, since that change brings another round.
func unlessOvertaken(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (p *Provisioner) retire(ctx context.Context, v volume) error {
	node, dir, err := v.place()
	if err != nil {
		return fmt.Errorf("nothing is deleted: %w", err)
	}
	member := p.Members().Named(node, roster.Active)
	if member == nil {
		return fmt.Errorf("the directory is deleted when %s joins again; if that machine is gone for good, delete this volume", node)
	}
	was := origin{Class: v.Spec.Class, Size: v.Spec.Capacity["storage"]}
	if ref := v.Spec.ClaimRef; ref.Name != "" {
		was.Claim = ref.Namespace + "/" + ref.Name
	}
	if err := p.Ask(ctx, member.ID, typeRetire, retireRequest{dir, was}, nil); finding.Is(err, finding.VersionSkew) {
		return fmt.Errorf("the directory stays until %s is upgraded, since its Muster would erase it with no way back", node)
	} else if err != nil {
		return fmt.Errorf("the directory on %s is not deleted yet: %w", node, err)
	}
	return nil
}

// notices tells nodes their directories. One that has volumes hears in every
// round, since it forgets when it restarts; one that has none hears so once.
func (p *Provisioner) notices(bound map[string][]Directory) (tasks []task) {
	members := p.Members()
	for id := range p.cleared.Range {
		if member := members.Members[id.(string)]; member == nil || len(bound[member.Name]) > 0 {
			p.cleared.Delete(id)
		}
	}
	for _, member := range members.In(roster.Active) {
		if _, cleared := p.cleared.Load(member.ID); cleared || member.NoPods || member.Kubeadm {
			continue
		}
		tasks = append(tasks, func(ctx context.Context) error {
			dirs := bound[member.Name]
			if p.tell(ctx, member.ID, dirs) == nil && len(dirs) == 0 {
				p.cleared.Store(member.ID, true)
			}
			// A node that is away brings another round when it is back.
			return nil
		})
	}
	return tasks
}

func (p *Provisioner) tell(ctx context.Context, id string, dirs []Directory) error {
	for start := 0; ; start += pageSize {
		end := min(start+pageSize, len(dirs))
		page := expectRequest{Directories: dirs[start:end], First: start == 0, Last: end == len(dirs)}
		if err := p.Ask(ctx, id, typeExpect, page, nil); err != nil || page.Last {
			return err
		}
	}
}
