package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/roster"
)

// surveyed is the cluster's claims and volumes at one moment.
type surveyed struct {
	claims  []claim
	volumes map[string]volume
}

func survey(ctx context.Context, client *kube.Client) (surveyed, error) {
	claims, claimsErr := list[claim](ctx, client, claimsResource)
	volumes, err := list[volume](ctx, client, volumesResource)
	all := surveyed{claims, map[string]volume{}}
	for _, v := range volumes {
		all.volumes[v.Name] = v
	}
	if err = cmp.Or(claimsErr, err); err != nil {
		return all, finding.New(finding.APIFailing, "the claims and volumes cannot be listed").With("error", "%.600v", err)
	}
	return all, nil
}

func (c claim) key() string { return c.Namespace + "/" + c.Name }

// bound is a claim with a volume of Muster's.
type bound struct {
	claim  claim
	volume volume
	node   string
	dir    Directory
}

func (b bound) origin() origin {
	return origin{Claim: b.claim.key(), Class: b.volume.Spec.Class, Size: b.volume.Spec.Capacity["storage"]}
}

func (s surveyed) claim(key string) (claim, bool) {
	if i := slices.IndexFunc(s.claims, func(c claim) bool { return c.key() == key }); i >= 0 {
		return s.claims[i], true
	}
	return claim{}, false
}

func (s surveyed) bound(key string) (bound, error) {
	c, exists := s.claim(key)
	if !exists {
		return bound{}, finding.New(finding.NotFound, "there is no claim %s", key).WithFix("check the name against %s", finding.Command("muster", "volume", "list"))
	}
	return s.boundOf(c)
}

func (s surveyed) boundOf(c claim) (b bound, err error) {
	v, exists := s.volumes[c.Spec.VolumeName]
	// Anyone who may make a claim can put another's volume into it. The volume's word is the one that counts.
	if !exists || v.Spec.ClaimRef.UID != string(c.UID) {
		return b, finding.New(finding.NotFound, "the claim %s has no volume", c.key()).WithFix("it gets one when its first pod is scheduled, or when a move that is under way has ended")
	}
	b = bound{claim: c, volume: v}
	if b.node, b.dir, err = v.place(); err != nil || !v.ours() {
		return b, finding.New(finding.NotAllowed, "the volume of %s is not one that Muster made", c.key()).WithFix("use the tools of the storage that it is from")
	}
	return b, nil
}

func (s surveyed) allBound() (all []bound) {
	for _, c := range s.claims {
		if b, err := s.boundOf(c); err == nil {
			all = append(all, b)
		}
	}
	return all
}

// annotate does nothing to a volume that has been made anew. A nil value removes the annotation.
func annotate(ctx context.Context, client *kube.Client, v volume, name string, value any) error {
	if value != nil {
		text, err := json.Marshal(value)
		if err != nil {
			return err
		}
		value = string(text)
	}
	return unlessOvertaken(patch(ctx, client, volumesResource, v.ObjectMeta, object{"metadata": object{"uid": v.UID, "annotations": object{name: value}}}))
}

// Listed is one volume, for people.
type Listed struct {
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
	Node   string `json:"node"`
	Online bool   `json:"online"`
	// Bytes is the room that it takes, or where its node does not tell, the content of its last backup.
	Bytes int64 `json:"bytes"`
	// Scheduled is false if the claim has opted out, or the cluster takes no backups.
	Scheduled  bool      `json:"scheduled"`
	LastBackup time.Time `json:"lastBackup,omitzero"`
	// Places have the last backup.
	Places []string `json:"places"`
}

// Listing is the volumes, and the jobs that are under way.
type Listing struct {
	Volumes []Listed `json:"volumes"`
	Jobs    []Job    `json:"jobs"`
}

// List asks each node for its volumes' sizes.
func (s *Steward) List(ctx context.Context) (Listing, error) {
	cluster, err := survey(ctx, s.Client)
	all, listing, isOnline := cluster.allBound(), Listing{Volumes: []Listed{}, Jobs: []Job{}}, s.Places.isOnline(ctx)
	sizes := s.measure(ctx, slices.DeleteFunc(slices.Clone(all), func(b bound) bool { return !isOnline(b.node) }))
	for _, b := range all {
		last := b.volume.lastBackup()
		optedOut, _ := b.claim.isOptedOut()
		listing.Volumes = append(listing.Volumes, Listed{
			Claim: b.claim.key(), Volume: b.volume.Name, Node: b.node, Online: isOnline(b.node), Bytes: cmp.Or(sizes[b.dir], last.Bytes),
			Scheduled: !optedOut && !s.Plan().Off, LastBackup: last.Taken, Places: append([]string{}, last.places(s.Members())...),
		})
	}
	slices.SortFunc(listing.Volumes, func(a, b Listed) int { return strings.Compare(a.Claim, b.Claim) })
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if now := j.report(); !now.Done {
			listing.Jobs = append(listing.Jobs, now)
		}
	}
	return listing, err
}

// measure leaves out what it is not told in time.
func (s *Steward) measure(ctx context.Context, volumes []bound) map[Directory]int64 {
	ctx, cancel := context.WithTimeout(ctx, 2*measureTime)
	defer cancel()
	byNode, sizes := map[string][]Directory{}, map[Directory]int64{}
	for _, b := range volumes {
		byNode[b.node] = append(byNode[b.node], b.dir)
	}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(parallelNodes)
	for node, all := range byNode {
		for dirs := range slices.Chunk(all, pageSize) {
			asking.Go(func() error {
				var told []int64
				_ = s.Places.call(ctx, node, typeMeasure, dirs, &told)
				mu.Lock()
				defer mu.Unlock()
				for i, size := range told[:min(len(told), len(dirs))] {
					sizes[dirs[i]] = max(size, 0)
				}
				return nil
			})
		}
	}
	_ = asking.Wait()
	return sizes
}

// ClaimsOn returns those whose volumes are on the member's machine.
func (p *Provisioner) ClaimsOn(ctx context.Context, member *roster.Member) (claims []string, _ error) {
	cluster, err := survey(ctx, p.Client)
	for _, b := range cluster.allBound() {
		if b.node == member.Name {
			claims = append(claims, b.claim.key())
		}
	}
	return claims, err
}

// Stranded tells what becomes of a node's volumes when it goes, and what to do about it.
func Stranded(node string, claims []string, online bool) string {
	const mostNamed = 20
	names := strings.Join(claims[:min(len(claims), mostNamed)], ", ")
	if len(claims) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(claims)-mostNamed)
	}
	said := fmt.Sprintf("The volumes of %s stay behind on %s, and their pods can start nowhere else. ", names, node)
	if online {
		return said + "To take each along, first run " + finding.Command("muster", "volume", "move", claims[0], "--to", "NODE") + " on a server."
	}
	return said + "To bring each back from its backup, run " + finding.Command("muster", "volume", "restore", claims[0]) + " on a server, now or later."
}
