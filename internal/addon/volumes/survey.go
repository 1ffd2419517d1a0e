package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/finding"
	"muster/internal/kube"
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
	// Places have the last backup, and PlacesOffline are the machines among them that are out of reach.
	Places        []string `json:"places"`
	PlacesOffline []string `json:"placesOffline,omitempty"`
}

// Listing is the volumes, and the jobs that are under way.
type Listing struct {
	Volumes []Listed `json:"volumes"`
	// Reserved have been restored or undeleted, and go to the next claim of that name.
	Reserved []Listed `json:"reserved"`
	Jobs     []Job    `json:"jobs"`
}

// List asks each node for its volumes' sizes.
func (s *Steward) List(ctx context.Context) (Listing, error) {
	cluster, err := survey(ctx, s.Client)
	all, listing, isOnline := cluster.allBound(), Listing{Volumes: []Listed{}, Reserved: []Listed{}, Jobs: []Job{}}, s.Places.isOnline(ctx)
	sizes := s.measure(ctx, slices.DeleteFunc(slices.Clone(all), func(b bound) bool { return !isOnline(b.node) }))
	for _, b := range all {
		last := b.volume.lastBackup()
		optedOut, _ := b.claim.isOptedOut()
		places := append([]string{}, last.places(s.Members())...)
		listing.Volumes = append(listing.Volumes, Listed{
			Claim: b.claim.key(), Volume: b.volume.Name, Node: b.node, Online: isOnline(b.node), Bytes: cmp.Or(sizes[b.dir], last.Bytes),
			Scheduled: !optedOut && !s.Plan().Off, LastBackup: last.Taken, Places: places,
			PlacesOffline: slices.DeleteFunc(slices.Clone(places), func(place string) bool { return isBucket(place) || isOnline(place) }),
		})
	}
	for _, v := range cluster.volumes {
		if node, _, err := v.place(); err == nil && v.ours() && v.DeletionTimestamp == nil && v.Spec.ClaimRef.Name != "" && v.Spec.ClaimRef.UID == "" {
			listing.Reserved = append(listing.Reserved, Listed{Claim: v.Spec.ClaimRef.Namespace + "/" + v.Spec.ClaimRef.Name, Volume: v.Name, Node: node, Online: isOnline(node), Places: []string{}})
		}
	}
	byClaim := func(a, b Listed) int { return strings.Compare(a.Claim, b.Claim) }
	slices.SortFunc(listing.Volumes, byClaim)
	slices.SortFunc(listing.Reserved, byClaim)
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
