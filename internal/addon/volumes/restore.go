package volumes

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/tree"
	"muster/internal/vault"
)

// restoration is a restore that has been checked.
type restoration struct {
	copies []vault.Copy
	// The leg's volume has no name unless the claim has one to replace, or one is reserved for it.
	leg
	// makeClaim is set if a claim of a new name is asked for.
	claimed, makeClaim bool
}

// roomyNode picks one for a volume whose own is gone: of those where its pods can run, the one with the fewest volumes.
func (s *Steward) roomyNode(ctx context.Context, cluster surveyed, isOnline func(string) bool, pods []pod, first string) (string, error) {
	load := map[string]int{first: -len(cluster.volumes) - 1}
	for _, b := range cluster.allBound() {
		load[b.node]++
	}
	members := s.Members()
	candidates := members.In(roster.Active)
	slices.SortStableFunc(candidates, func(a, b *roster.Member) int { return load[a.Name] - load[b.Name] })
	// A pod that is yet to come is taken to tolerate nothing.
	if len(pods) == 0 {
		pods = []pod{{}}
	}
	var misfit error
	for _, member := range candidates {
		if checkTarget(members, isOnline, member.Name) == nil {
			err := s.checkFit(ctx, pods, member.Name)
			if err == nil {
				return member.Name, nil
			}
			misfit = cmp.Or(misfit, err)
		}
	}
	f := finding.New(finding.NotFound, "no node that is online could run the volume's pods").WithFix("add a node, or name one with --to")
	if misfit != nil && pods[0].Name != "" {
		f = f.With("for one", "%s", finding.From(misfit).Summary)
	}
	return "", f
}

func (s *Steward) planRestore(ctx context.Context, cluster surveyed, request Request) (p plan, err error) {
	var r restoration
	catalog, isOnline, into := s.Places.Find(ctx, ""), s.Places.isOnline(ctx), cmp.Or(request.As, request.Claim)
	if r.copies, err = catalog.Choose(request.Claim, request.At); err != nil {
		if _, exists := cluster.claim(request.Claim); exists && request.At.IsZero() {
			err = finding.From(err).WithFix("%s", catalog.lastResort())
		}
		return p, err
	}
	if r.claim, r.claimed = cluster.claim(into); !r.claimed {
		r.claim, _ = claimNamed(into)
		r.makeClaim = into != request.Claim
	}
	if err := s.checkRestorable(ctx, cluster, &r); err != nil {
		return p, err
	}
	pods, err := podsOf(ctx, s.Client, r.claim)
	if err != nil {
		return p, err
	}
	// A pod's other volumes say where it must run.
	home, apart := r.node, []bound(nil)
	for _, user := range pods {
		for _, key := range user.claims() {
			if other, err := cluster.bound(key); err == nil && key != into {
				if apart = append(apart, other); !isOnline(home) {
					home = other.node
				}
			}
		}
	}
	if origin := s.Members().Members[r.copies[0].Member]; home == "" && origin != nil {
		home = origin.Name
	}
	switch r.to, r.unseen = request.To, r.node != "" && !isOnline(r.node); {
	case r.to == "" && r.node != "" && !r.unseen, r.to == r.node && r.to != "":
		r.to, err = r.node, checkTarget(s.Members(), isOnline, r.node)
	case r.to == "":
		r.to, err = s.roomyNode(ctx, cluster, isOnline, pods, home)
	default:
		if err = checkTarget(s.Members(), isOnline, r.to); err == nil {
			err = s.checkFit(ctx, pods, r.to)
		}
	}
	var notes []string
	for _, other := range apart {
		if other.node != r.to {
			notes = append(notes, fmt.Sprintf("Its pod also needs %s, which is on %s. Restore or move that to %s too.", other.claim.key(), other.node, r.to))
		}
	}
	return plan{slices.Compact([]string{request.Claim, into}), slices.Concat(r.consequences(catalog.Unlisted, pods), notes), func(ctx context.Context, j *job) error {
		j.edit(func(now *Job) { now.Notes = notes })
		return s.restore(ctx, j, r)
	}}, err
}

func (s *Steward) checkRestorable(ctx context.Context, cluster surveyed, r *restoration) (err error) {
	if r.claim.DeletionTimestamp != nil {
		return finding.New(finding.NotAllowed, "the claim %s is being deleted", r.claim.key()).WithFix("stop its pods, and run the command again once it is gone")
	}
	if _, exists := cluster.volumes[r.claim.Spec.VolumeName]; exists {
		if r.bound, err = cluster.boundOf(r.claim); err != nil {
			return err
		}
		return r.checkOutlivesPods()
	}
	for _, v := range cluster.volumes {
		if _, reserved := reservedFor(r.claim, []volume{v}); reserved {
			return finding.New(finding.ConfigInvalid, "the volume %s is reserved for the claim %s already", v.Name, r.claim.key()).
				WithFix("make that claim, and then restore again if need be; or restore --as another")
		}
	}
	if name := r.claim.Spec.VolumeName; name != "" && !volumePattern.MatchString(name) {
		return finding.New(finding.NotAllowed, "the claim %s asks for the volume %s, which is not one that Muster could make", r.claim.key(), name).WithFix("restore --as another claim")
	}
	if r.makeClaim {
		_, err = s.Client.Metadata().Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}).Get(ctx, r.claim.Namespace, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return finding.New(finding.NotFound, "there is no namespace %s", r.claim.Namespace).WithFix("make it first")
	}
	return err
}

func (r restoration) consequences(unlisted []string, pods []pod) []string {
	from := r.copies[0]
	said := []string{fmt.Sprintf("This fills %s, on %s, with the backup of %s from %s (%s ago).", r.claim.key(), r.to, from.Claim, clock.Stamp(from.Taken), clock.Span(clock.Now().Sub(from.Taken)))}
	if from.Claim == r.claim.key() && r.volume.Name != "" && from.Volume != r.volume.Name {
		said = append(said, "That backup is of an earlier volume, which a claim of this name had.")
	}
	if unlisted = slices.DeleteFunc(slices.Clone(unlisted), func(place string) bool { return place == r.node }); len(unlisted) > 0 {
		said = append(said, fmt.Sprintf("There may be a newer backup on %.300s, which did not answer.", strings.Join(unlisted, ", ")))
	}
	switch {
	case r.unseen:
		said = append(said, fmt.Sprintf("%s, which has the volume now, is out of reach. If it still runs the pods, turn it off first. Should it come back, its copy is set aside, and kept until you erase it.", r.node))
	case r.node != "":
		said = append(said, "Whatever the volume holds now is set aside for a day, as a deleted volume is.")
	}
	if len(pods) > 0 && r.node != "" {
		said = append(said, "These pods stop, and start again: "+podNames(pods)+".")
	}
	return said
}

func (s *Steward) restore(ctx context.Context, j *job, r restoration) (err error) {
	place := r.dir
	if r.node == "" {
		// A claim that has lost its volume can be bound again only to one of that name.
		place.Name = NameFor(cmp.Or(r.claim.Spec.VolumeName, newVolumeName()), r.claim.Namespace, r.claim.Name)
	} else if r.to != r.node {
		place.Root = ""
	}
	var snapshot vault.Snapshot
	var failure error
	for _, c := range r.copies {
		j.stage("reading from %s, and writing on %s", c.Place, r.to)
		if snapshot, err = s.fill(ctx, j, &r.leg, c, place); err == nil {
			j.edit(func(now *Job) { now.Node, now.Taken, now.Places = r.to, c.Taken, []string{c.Place} })
			break
		}
		failure = cmp.Or(failure, err)
	}
	if err != nil {
		return failure
	}
	defer r.target.end()
	if failure != nil {
		j.note("Another copy of this backup could not be used: %s.", finding.From(failure).Summary)
	}
	if r.finish = func() error { return nil }; r.node != "" {
		err = s.changeOver(ctx, j, []*leg{&r.leg})
	} else {
		err = s.offer(ctx, j, r, snapshot)
	}
	if err == nil {
		s.Log.Info(fmt.Sprintf("restored the volume of %s on %s, as of %s", r.claim.key(), r.to, clock.Stamp(snapshot.Taken)))
	}
	return err
}

// fill opens the backup here, so that a node is given only the content that is to be its own.
func (s *Steward) fill(ctx context.Context, j *job, l *leg, from vault.Copy, place Directory) (snapshot vault.Snapshot, err error) {
	keys, err := s.Places.Keys(ctx)
	if err != nil {
		return snapshot, err
	}
	err = s.Places.With(ctx, from.Place, false, func(store vault.Store) (err error) {
		var v vault.Vault
		if v, snapshot, err = from.Open(ctx, store, keys); err != nil {
			return err
		}
		j.edit(func(now *Job) { now.Bytes = snapshot.Bytes })
		if err := s.await(ctx, l, place, snapshot.Bytes); err != nil {
			return err
		}
		if err = j.pour(l.target, func(out io.Writer) error {
			return tree.Feed(out, func(to tree.Receiver) error { return v.Play(ctx, snapshot, to) })
		}); err != nil {
			l.target.end()
		}
		return err
	})
	return snapshot, err
}

// offer makes a volume for a claim that has none.
func (s *Steward) offer(ctx context.Context, j *job, r restoration, snapshot vault.Snapshot) error {
	classes, err := list[class](ctx, s.Client, classesResource)
	if err != nil {
		return err
	}
	c, name := r.claim, r.place.volume()
	if !r.claimed {
		c.Spec.AccessModes, c.Spec.Resources.Requests = []string{"ReadWriteOnce"}, map[string]string{"storage": cmp.Or(snapshot.Capacity, "1Gi")}
	}
	from := classNamed(classes, cmp.Or(c.Spec.Class, snapshot.Class))
	if err := r.target.explain(r.target.Call(ctx, typeCommit, origin{Claim: c.key()}, nil)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), taskTimeout)
	defer cancel()
	if err := s.create(ctx, volumesResource, volumeFor(name, c, from, r.to, r.place)); err != nil {
		return fmt.Errorf("make the volume: %w", err)
	}
	if r.makeClaim {
		return s.create(ctx, claimsResource, object{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": object{"namespace": c.Namespace, "name": c.Name}, "spec": object{
			"accessModes": c.Spec.AccessModes, "storageClassName": from.Name, "volumeName": name, "resources": object{"requests": c.Spec.Resources.Requests},
		}})
	}
	now, err := survey(ctx, s.Client)
	if current, exists := now.claim(c.key()); err == nil && !exists {
		j.note("The volume is reserved for the claim %s. Now make that claim: apply its manifest, or install its chart.", c.key())
	} else if other := current.Spec.VolumeName; other != "" && other != name {
		_ = remove(ctx, s.Client, volumesResource, now.volumes[name].ObjectMeta) // if it stays, it is only a spare
		return finding.New(finding.VolumeCopyFailed, "the claim %s got a new, empty volume while the backup was being read", c.key()).WithFix("run the command again")
	}
	return nil
}
