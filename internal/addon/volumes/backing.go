package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/pattern"
	"muster/internal/roster"
	"muster/internal/vault"
)

const (
	// On a claim.
	optOutAnnotation = "muster/backup"
	pauseAnnotation  = "muster/backup-longest-pause"
	// On a pod.
	beforeAnnotation    = "muster/backup-before"
	afterAnnotation     = "muster/backup-after"
	containerAnnotation = "muster/backup-container"
	// lastAnnotation, on a volume, has its lastBackup.
	lastAnnotation = "muster/last-backup"

	// usualPause ends before a liveness probe with Kubernetes' defaults has failed three times.
	usualPause, longestPause = 15 * time.Second, time.Hour
	// mostCandidates bounds the machines that are tried for one backup.
	mostCandidates = 8
)

// jsonList tells `["a", "b"]` from the shell's `[ -f a ]`.
var jsonList = pattern.Lazy(`^\[\s*["']`)

// lastBackup is a note that spares asking every place. The places themselves are the truth.
type lastBackup struct {
	Format int       `json:"format"`
	Taken  time.Time `json:"taken"`
	Bytes  int64     `json:"bytes"`
	// Holders are the IDs of members, and the address of the bucket.
	Holders []string `json:"holders"`
}

func (v volume) lastBackup() (last lastBackup) {
	_ = json.Unmarshal([]byte(v.Annotations[lastAnnotation]), &last)
	return last
}

// places leaves out the machines that are no longer members.
func (l lastBackup) places(members *roster.State) (places []string) {
	for _, holder := range l.Holders {
		if member := members.Members[holder]; member != nil && member.Phase == roster.Active {
			places = append(places, member.Name)
		} else if isBucket(holder) {
			places = append(places, holder)
		}
	}
	return places
}

// isOptedOut takes a word that it does not know for a wish to be backed up, and says so.
func (c claim) isOptedOut() (bool, error) {
	switch word := strings.ToLower(trimmed(c.Annotations[optOutAnnotation])); word {
	case "false", "no", "off", "never":
		return true, nil
	case "", "true", "yes", "on":
		return false, nil
	default:
		return false, finding.New(finding.ConfigInvalid, "on the claim %s, %s is %.32q, so it is backed up", c.key(), optOutAnnotation, word).WithFix(`make it "false" or "true"`).AsWarning()
	}
}

func (c claim) longestPause() (time.Duration, error) {
	text := strings.ToLower(trimmed(c.Annotations[pauseAnnotation]))
	if text == "" {
		return usualPause, nil
	}
	pause, err := time.ParseDuration(text)
	if err != nil || pause < time.Second || pause > longestPause {
		return 0, finding.New(finding.ConfigInvalid, "on the claim %s, %s is %.32q", c.key(), pauseAnnotation, text).WithFix("give a time from 1s to 1h, such as 45s")
	}
	return pause, nil
}

func (s *Steward) planBackup(cluster surveyed, request Request) (plan, error) {
	if request.HandOver != "" {
		return s.planHandOver(cluster, request), nil
	}
	b, err := cluster.bound(request.Claim)
	if err != nil {
		return plan{}, err
	}
	return plan{claims: []string{request.Claim}, run: func(ctx context.Context, j *job) error { return s.backUp(ctx, j, b) }}, nil
}

// rankHolders orders the machines that could keep a node's backups: those that have some already, then servers, then by name.
func rankHolders(members *roster.State, node string, isOnline func(string) bool, copies []vault.Copy) (names []string) {
	candidates := slices.DeleteFunc(members.In(roster.Active), func(m *roster.Member) bool { return m.Name == node || m.Leaving != "" || !isOnline(m.Name) })
	rank := func(m *roster.Member) int {
		if i := slices.IndexFunc(copies, func(c vault.Copy) bool { return c.Place == m.Name }); i >= 0 {
			return i
		}
		return len(copies) + map[roster.Role]int{roster.Agent: 1}[m.Role]
	}
	slices.SortStableFunc(candidates, func(a, b *roster.Member) int { return rank(a) - rank(b) })
	for _, member := range candidates[:min(len(candidates), mostCandidates)] {
		names = append(names, member.Name)
	}
	return names
}

func (s *Steward) backUp(ctx context.Context, j *job, b bound) error {
	members := s.Members()
	member := members.Named(b.node, roster.Active)
	isOnline := s.Places.isOnline(ctx)
	if member == nil || !isOnline(b.node) {
		return offline(b.node)
	}
	keys, keysErr := s.Places.Keys(ctx)
	request, err := s.backupRequest(ctx, b)
	if err = cmp.Or(keysErr, err); err != nil {
		return err
	}
	label := vault.Label{Format: vault.Format, Cluster: members.Cluster.ID, Claim: b.claim.key(), Volume: b.volume.Name, Member: member.ID, Recipient: keys.Recipient()}
	if request.Key, err = label.Key(keys); err != nil {
		return err
	}
	request.Vault, request.Full, request.Snapshot.Manual = label.Folder(), j.Get().Full, !j.scheduled
	catalog := s.Places.Find(ctx, b.volume.Name)
	bucket, bucketErr := s.Places.bucketPlace(ctx)
	places := rankHolders(members, b.node, isOnline, catalog.Copies)
	// A copy beside the volume is the last resort: it helps only against mistakes.
	places = append(places, cmp.Or(bucket, b.node))

	var failures []error
	for _, place := range places {
		var snapshot vault.Snapshot
		var refused bool
		if snapshot, refused, err = s.backUpTo(ctx, j, b.node, place, label, request, catalog); refused && ctx.Err() == nil {
			failures = append(failures, err)
			continue
		} else if err != nil {
			return err
		}
		stored := []string{place}
		if bucket != "" && place != bucket {
			j.stage("copying to %s", bucket)
			if bucketErr = s.copyBackup(ctx, vault.Copy{Label: label, Place: place, Taken: snapshot.Taken}, bucket, keys); bucketErr == nil {
				stored = append(stored, bucket)
			}
		}
		for _, failure := range failures {
			j.note("A place was passed over: %s.", finding.From(failure).Summary)
		}
		if place == b.node {
			j.note("This backup is on the volume's own machine, so the two would be lost together. Add a node, or S3.")
		}
		j.edit(func(now *Job) {
			now.Node, now.Taken, now.Bytes, now.Places, now.passedOver = b.node, snapshot.Taken, snapshot.Bytes, stored, len(failures) > 0
		})
		s.Log.Info(fmt.Sprintf("backed the volume of %s up to %s", b.claim.key(), strings.Join(stored, " and ")))
		j.stage("pruning older backups")
		return cmp.Or(s.noteBackup(ctx, b.volume, snapshot, stored), bucketErr, s.prune(ctx, s.Places.Find(ctx, b.volume.Name), keys, retain(s.Plan())))
	}
	return failures[0]
}

func (s *Steward) backupRequest(ctx context.Context, b bound) (request backupRequest, err error) {
	request = backupRequest{Directory: b.dir, Snapshot: vault.Snapshot{Class: b.volume.Spec.Class, Capacity: b.volume.Spec.Capacity["storage"]}}
	pods, listErr := podsOf(ctx, s.Client, b.claim)
	if request.LongestPause, err = b.claim.longestPause(); err != nil || listErr != nil {
		return request, cmp.Or(err, listErr)
	}
	for _, p := range pods {
		if h, wanted, err := hookOf(p); err != nil {
			return request, err
		} else if wanted && p.Spec.NodeName == b.node {
			request.Hooks = append(request.Hooks, h)
		}
	}
	return request, nil
}

// watched notes whether it was the place that failed, and not the node.
type watched struct {
	vault.Store
	failure error
}

func (w *watched) Write(ctx context.Context, name string, data []byte) error {
	err := w.Store.Write(ctx, name, data)
	w.failure = cmp.Or(w.failure, err)
	return err
}

// backUpTo reports whether another place may do better.
func (s *Steward) backUpTo(ctx context.Context, j *job, node, place string, label vault.Label, request backupRequest, catalog Catalog) (snapshot vault.Snapshot, refused bool, err error) {
	j.stage("reading on %s, and sending to %s", node, place)
	request.Snapshot.Taken = clock.Now().UTC().Truncate(time.Millisecond)
	if i := slices.IndexFunc(catalog.Copies, func(c vault.Copy) bool { return c.Place == place && c.Label == label }); i >= 0 && !request.Full {
		request.Former = catalog.Copies[i].Taken
	}
	refused = true
	err = s.Places.With(ctx, place, true, func(store vault.Store) error {
		if err := vault.Create(ctx, store, label); err != nil {
			return err
		}
		refused = false
		t, err := s.Places.ask(ctx, node, typeBackUp, request, nil)
		if err != nil {
			return err
		}
		defer t.end()
		writes := &watched{Store: store}
		v := vault.Vault{Store: writes, Folder: request.Vault, Key: request.Key}
		var outcome backupOutcome
		err = t.explain(vault.Serve(ctx, t.Conn, &vault.Lent{Vault: v, Taken: request.Snapshot.Taken, Sent: &j.sent}, &outcome))
		if refused = writes.failure != nil; finding.Is(writes.failure, finding.DiskFull) {
			// What it did take would only keep its disk near the limit.
			_ = v.Prune(ctx, nil)
		}
		if err = cmp.Or(writes.failure, err); err != nil {
			return err
		}
		j.edit(func(now *Job) { now.Pause = outcome.Pause.Seconds() })
		if snapshot, err = v.Snapshot(ctx, request.Snapshot.Taken); err != nil {
			return err
		}
		return v.CheckPacks(ctx, snapshot)
	})
	return snapshot, refused, err
}

func (s *Steward) copyBackup(ctx context.Context, c vault.Copy, place string, keys backup.Keys) error {
	return s.Places.With(ctx, c.Place, false, func(from vault.Store) error {
		v, snapshot, err := c.Open(ctx, from, keys)
		if err != nil {
			return err
		}
		return s.Places.With(ctx, place, true, func(to vault.Store) error { return v.CopyTo(ctx, to, c.Label, snapshot) })
	})
}

func (s *Steward) noteBackup(ctx context.Context, v volume, snapshot vault.Snapshot, places []string) error {
	last := lastBackup{Format: 1, Taken: snapshot.Taken, Bytes: snapshot.Bytes}
	for _, place := range places {
		if member := s.Members().Named(place, roster.Active); member != nil {
			place = member.ID
		}
		last.Holders = append(last.Holders, place)
	}
	return annotate(ctx, s.Client, v, lastAnnotation, last)
}
