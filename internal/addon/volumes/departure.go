package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/vault"
)

// Departures tells what the cluster would lose with a member.
type Departures struct {
	Provisioner *Provisioner
	Places      *Places
}

// belongings are the claims of which a node has something.
type belongings struct {
	// unsaved are those of its volumes that have no backup elsewhere.
	volumes, unsaved []string
	// backups are those that no other place has.
	backups, deleted []string
}

// Weigh leaves out what it is not told before ctx ends, since a node can be removed while the API is down.
func (d Departures) Weigh(ctx context.Context, member *roster.Member, online bool) []string {
	var has belongings
	var catalog Catalog
	var asking sync.WaitGroup
	asking.Go(func() { catalog = d.Places.Find(ctx, "") })
	asking.Go(func() {
		deleted, _ := d.Provisioner.deletedOn(ctx, member)
		for _, one := range deleted {
			has.deleted = append(has.deleted, one.Claim)
		}
	})
	cluster, _ := survey(ctx, d.Provisioner.Client)
	asking.Wait()
	for _, b := range cluster.allBound() {
		if b.node != member.Name {
			continue
		}
		has.volumes = append(has.volumes, b.claim.key())
		// The note stands in for a place that has not answered.
		noted := standing{node: b.node, places: b.volume.lastBackup().places(d.Places.Members())}
		if noted.isExposed() && !slices.ContainsFunc(catalog.Copies, func(c vault.Copy) bool { return c.Claim == b.claim.key() && c.Place != b.node }) {
			has.unsaved = append(has.unsaved, b.claim.key())
		}
	}
	has.backups = catalog.ClaimsOnlyOn(member.Name)
	return has.consequences(member.Name, online)
}

func (b belongings) consequences(node string, online bool) (said []string) {
	saved := slices.DeleteFunc(slices.Clone(b.volumes), func(claim string) bool { return slices.Contains(b.unsaved, claim) })
	if online && len(b.volumes) > 0 {
		said = append(said, Stranded(node, b.volumes))
	} else if len(saved) > 0 {
		said = append(said, staysBehind(node, saved)+"To bring each back from its backup, run "+finding.Command("muster", "volume", "restore", saved[0])+" on a server, now or later.")
	}
	if len(b.unsaved) > 0 {
		said = append(said, fmt.Sprintf("The volumes of %s have no backup off %s, so their data is lost with it.", someOf(b.unsaved), node))
	}
	if len(b.backups) > 0 {
		said = append(said, fmt.Sprintf("Only %s has some backups of %s. They stay in its folder of backups, out of the cluster's reach.", node, someOf(b.backups)))
	}
	if len(b.deleted) > 0 {
		said = append(said, fmt.Sprintf("The deleted volumes of %s, which wait on %s, can then no longer be brought back.", someOf(b.deleted), node))
	}
	return said
}

func someOf(claims []string) string {
	const mostNamed = 20
	return finding.Some(slices.Compact(slices.Sorted(slices.Values(claims))), mostNamed)
}

func staysBehind(node string, claims []string) string {
	return fmt.Sprintf("The volumes of %s stay behind on %s, and their pods can start nowhere else. ", someOf(claims), node)
}

// Stranded tells what becomes of a running node's volumes when it goes, and what to do about it.
func Stranded(node string, claims []string) string {
	return staysBehind(node, claims) + "To take each along, first run " + finding.Command("muster", "volume", "move", claims[0], "--to", "NODE") + " on a server."
}

// stranded is a warning about the claims whose nodes have gone.
func (s surveyed) stranded(members *roster.State) error {
	lost := slices.DeleteFunc(s.allBound(), func(b bound) bool {
		return members.Named(b.node, roster.Active) != nil || b.volume.Annotations[AwaitedAnnotation] != ""
	})
	if len(lost) == 0 {
		return nil
	}
	f := finding.New(finding.VolumeMissing, "the volume of %s is on %s, which is no longer a member", lost[0].claim.key(), lost[0].node).WithFix("%s", restoreFix(lost[0].claim.key()))
	var others []string
	for _, b := range lost[1:] {
		others = append(others, b.claim.key())
	}
	if len(others) > 0 {
		f = f.With("stranded too", "%.600s", someOf(others))
	}
	return f.AsWarning()
}

// onlyOn returns the copies that the place has of backups which no other has.
func (c Catalog) onlyOn(place string) (sole []vault.Copy) {
	elsewhere := map[backupID]bool{}
	for _, one := range c.Copies {
		elsewhere[idOf(one)] = elsewhere[idOf(one)] || one.Place != place
	}
	return slices.DeleteFunc(slices.Clone(c.Copies), func(one vault.Copy) bool { return elsewhere[idOf(one)] })
}

// ClaimsOnlyOn returns those that have a backup in the place, and nowhere else.
func (c Catalog) ClaimsOnlyOn(place string) (claims []string) {
	for _, one := range c.onlyOn(place) {
		claims = append(claims, one.Claim)
	}
	return slices.Compact(slices.Sorted(slices.Values(claims)))
}

func (s *Steward) planHandOver(cluster surveyed, request Request) plan {
	return plan{claims: []string{request.Claim}, run: func(ctx context.Context, j *job) error {
		keys, err := s.Places.Keys(ctx)
		if err != nil {
			return err
		}
		catalog, _ := s.Places.Find(ctx, "").Of(request.Claim)
		heirs := rankHolders(s.Members(), request.HandOver, s.Places.isOnline(ctx), catalog.Copies)
		b, _ := cluster.bound(request.Claim)
		if i := slices.Index(heirs, b.node); i >= 0 {
			heirs = append(slices.Delete(heirs, i, i+1), b.node)
		}
		if len(heirs) == 0 {
			return finding.New(finding.NodeOffline, "no other node is online to take the backups of %s", request.Claim).WithFix("bring one back, and run the command again")
		}
		// One that is damaged must not keep the others back.
		var failure error
		for _, c := range catalog.onlyOn(request.HandOver) {
			for _, heir := range heirs {
				j.stage("copying the backup of %s from %s to %s", clock.Stamp(c.Taken), c.Place, heir)
				if err = s.copyBackup(ctx, c, heir, keys); err == nil {
					j.edit(func(now *Job) { now.Places = slices.Compact(append(slices.Clone(now.Places), heir)) })
					break
				}
			}
			failure = cmp.Or(failure, err)
		}
		return failure
	}}
}
