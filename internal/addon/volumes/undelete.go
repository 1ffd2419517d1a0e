package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
)

const (
	parallelNodes = 64
	// mostListed bounds what one node can make a server hold.
	mostListed = 4096
	mostNamed  = 8
)

// DeletedList is the deleted volumes that can still be had back, the oldest first.
type DeletedList struct {
	Volumes []Deleted `json:"volumes"`
	// Unlisted names the nodes whose volumes may be missing from the list, since they did not tell them all.
	Unlisted []string `json:"unlisted"`
}

// UndeleteRequest names a deleted volume, by its own name or by its claim's.
type UndeleteRequest struct {
	Which string
	// Claim is NAMESPACE/NAME of the claim that is to get it, if not the one that had it.
	Claim string
}

// Undeleted is a volume that is back, and reserved for its Claim.
type Undeleted struct {
	Deleted
	// Occupant is the volume that a claim of that name is bound to now, if any.
	Occupant string `json:"occupant,omitempty"`
	// Claimed is set if such a claim exists.
	Claimed bool `json:"claimed"`
}

// ListDeleted asks every node.
func (p *Provisioner) ListDeleted(ctx context.Context) DeletedList {
	all := DeletedList{Volumes: []Deleted{}, Unlisted: []string{}}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(parallelNodes)
	for _, member := range p.Members().In(roster.Active) {
		if member.Kubeadm {
			continue
		}
		asking.Go(func() error {
			found, err := p.deletedOn(ctx, member)
			mu.Lock()
			defer mu.Unlock()
			// A node that does not know the request has set nothing aside.
			if all.Volumes = append(all.Volumes, found...); err != nil && !finding.Is(err, finding.VersionSkew) {
				all.Unlisted = append(all.Unlisted, member.Name)
			}
			return nil
		})
	}
	_ = asking.Wait()
	slices.Sort(all.Unlisted)
	slices.SortFunc(all.Volumes, func(a, b Deleted) int {
		return cmp.Or(a.Deleted.Compare(b.Deleted), strings.Compare(a.Volume, b.Volume))
	})
	return all
}

func (p *Provisioner) deletedOn(ctx context.Context, member *roster.Member) (all []Deleted, _ error) {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	for request := (listRequest{}); len(all) < mostListed; {
		var page listReply
		if err := p.Ask(ctx, member.ID, typeListDeleted, request, &page); err != nil {
			return all, err
		}
		for _, one := range page.Volumes {
			if _, err := directoryOf(one.Volume, one.Directory.Path()); err != nil {
				return all, err
			}
			// A node speaks for itself alone.
			one.Node, request.After = member.Name, one.Directory.Path()
			all = append(all, one)
		}
		if !page.More || len(page.Volumes) == 0 {
			return all, nil
		}
	}
	return all, errors.New("it has more than can be listed")
}

// pick finds the one volume that a person means: by its name, or by its claim's with or without the namespace.
func (l DeletedList) pick(which string) (Deleted, error) {
	which = strings.ToLower(strings.TrimSpace(which))
	matches := slices.DeleteFunc(slices.Clone(l.Volumes), func(one Deleted) bool {
		_, name, _ := strings.Cut(one.Claim, "/")
		return which == "" || which != one.Volume && which != one.Claim && which != name
	})
	switch len(matches) {
	case 1:
		return matches[0], nil
	case 0:
		f := finding.New(finding.NotFound, "no deleted volume, or claim of one, is named %.320q", which).
			WithFix("check the name against %s", finding.Command("muster", "volume", "deleted"))
		if len(l.Unlisted) > 0 {
			f = f.With("not asked", "%.300s, which did not answer", strings.Join(l.Unlisted, ", "))
		}
		return Deleted{}, f
	}
	f := finding.New(finding.ConfigInvalid, "%d deleted volumes go by %q", len(matches), which).WithFix("name the volume, and not its claim")
	for _, one := range matches[:min(len(matches), mostNamed)] {
		f = f.With("volume", "%s, of %s on %s, deleted at %s", one.Volume, one.Claim, one.Node, clock.Stamp(one.Deleted))
	}
	return Deleted{}, f
}

// FindDeleted returns the one deleted volume that goes by the name.
func (p *Provisioner) FindDeleted(ctx context.Context, which string) (Deleted, error) {
	return p.ListDeleted(ctx).pick(which)
}

func (p *Provisioner) askAbout(ctx context.Context, one Deleted, messageType string) error {
	member, err := p.Members().Find(one.Node)
	if err != nil {
		return err
	}
	return p.Ask(ctx, member.ID, messageType, one.Directory, nil)
}

// Erase ends a deleted volume's wait.
func (p *Provisioner) Erase(ctx context.Context, which string) (Deleted, error) {
	one, err := p.FindDeleted(ctx, which)
	if err != nil {
		return one, err
	}
	return one, p.askAbout(ctx, one, typeErase)
}

// claimNamed reads NAMESPACE/NAME.
func claimNamed(text string) (c claim, _ error) {
	c.Namespace, c.Name, _ = strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	if len(validation.IsDNS1123Label(c.Namespace))+len(validation.IsDNS1123Subdomain(c.Name)) > 0 {
		return c, finding.New(finding.ConfigInvalid, "%.320q is not the name of a claim", text).WithFix("give --claim as NAMESPACE/NAME")
	}
	return c, nil
}

// Undelete makes the volume again, reserved for the next claim that has the name. It makes no claim,
// since a chart or a manifest would not know that one for its own.
func (p *Provisioner) Undelete(ctx context.Context, request UndeleteRequest) (back Undeleted, err error) {
	if back.Deleted, err = p.FindDeleted(ctx, request.Which); err != nil {
		return back, err
	}
	c, err := claimNamed(cmp.Or(request.Claim, back.Claim))
	if err != nil {
		return back, err
	}
	back.Claim = c.Namespace + "/" + c.Name
	volumes, volumesErr := list[volume](ctx, p.Client, volumesResource)
	classes, classesErr := list[class](ctx, p.Client, classesResource)
	claims, claimsErr := list[claim](ctx, p.Client, claimsResource)
	if err := cmp.Or(volumesErr, classesErr, claimsErr); err != nil {
		return back, err
	}
	if rival, reserved := reservedFor(c, volumes); reserved && rival.Name != back.Volume {
		return back, finding.New(finding.ConfigInvalid, "the volume %s is reserved for the claim %s already", rival.Name, back.Claim).
			WithFix("make that claim first, or give this volume to another with --claim NAMESPACE/NAME")
	}
	if i := slices.IndexFunc(claims, func(other claim) bool { return other.Namespace == c.Namespace && other.Name == c.Name }); i >= 0 {
		back.Claimed, back.Occupant = true, claims[i].Spec.VolumeName
	}
	from := classNamed(classes, back.Class)
	// These are fitted to the claim when it comes.
	c.Spec.AccessModes, c.Spec.Resources.Requests = []string{"ReadWriteOnce"}, map[string]string{"storage": cmp.Or(back.Size, "1Gi")}

	// The volume comes first. If all stops here, the node hears that it is in use, and brings the directory back by itself.
	volumesAPI := p.Client.Objects().Resource(volumesResource)
	made, err := volumesAPI.Create(ctx, &unstructured.Unstructured{Object: volumeFor(back.Volume, c, from, back.Node, back.Directory)}, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsAlreadyExists(err) {
		return back, finding.New(finding.NotAllowed, "Kubernetes still has a volume named %s", back.Volume).
			WithFix("try again when it is gone; %s says what holds it", finding.Command("muster", "kubectl", "describe", "pv", back.Volume))
	} else if err != nil {
		return back, fmt.Errorf("make the volume: %w", err)
	}
	if err = p.askAbout(ctx, back.Deleted, typeUndelete); finding.Is(err, finding.NotFound) {
		_ = volumesAPI.Delete(ctx, back.Volume, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(made.GetUID())}})
	} else if err != nil {
		err = fmt.Errorf("the volume is made, and %s is yet to bring its directory back: %w", back.Node, err)
	}
	return back, err
}
