package volumes

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
)

// checkTarget refuses a node that cannot take a volume now.
func checkTarget(members *roster.State, isOnline func(string) bool, name string) error {
	member, err := members.Find(name)
	switch {
	case err != nil:
		return err
	case member.NoPods || member.Kubeadm:
		return finding.New(finding.NotAllowed, "%s cannot have volumes, as it runs no pods or was joined by kubeadm", name).WithFix("choose another node")
	case !isOnline(name):
		return offline(name)
	}
	return nil
}

// companions returns the volume, the others that its pods have on the same node, and theirs in turn; and all those pods.
func (s *Steward) companions(ctx context.Context, cluster surveyed, first bound) (all []bound, pods []pod, err error) {
	all = []bound{first}
	for claims := []claim(nil); len(claims) < len(all) && err == nil; {
		for _, b := range all[len(claims):] {
			claims = append(claims, b.claim)
		}
		pods, err = podsOf(ctx, s.Client, claims...)
		for _, p := range pods {
			for _, key := range p.claims() {
				if b, err := cluster.bound(key); err == nil && b.node == first.node && !slices.ContainsFunc(all, func(other bound) bool { return other.claim.key() == key }) {
					all = append(all, b)
				}
			}
		}
	}
	return all, pods, err
}

// checkOutlivesPods refuses the claim of a generic ephemeral volume.
func (b bound) checkOutlivesPods() error {
	for _, owner := range b.claim.OwnerReferences {
		if owner.Kind == "Pod" {
			return finding.New(finding.NotAllowed, "the claim %s belongs to the pod %s, and would be deleted as that stops", b.claim.key(), owner.Name).WithFix("take a backup, and restore it as another claim")
		}
	}
	return nil
}

func (s *Steward) planMove(ctx context.Context, cluster surveyed, request Request) (p plan, _ error) {
	first, err := cluster.bound(request.Claim)
	if err != nil {
		return p, err
	}
	isOnline := s.Places.isOnline(ctx)
	if request.To == "" {
		return p, finding.New(finding.ConfigInvalid, "no node is named to move %s to", request.Claim).WithFix("give --to NODE")
	}
	if first.node == request.To {
		return plan{run: func(_ context.Context, j *job) error {
			j.edit(func(now *Job) { now.Node = request.To })
			j.note("It was there already.")
			return nil
		}}, nil
	}
	if err := checkTarget(s.Members(), isOnline, request.To); err != nil {
		return p, err
	}
	if !isOnline(first.node) {
		return p, offline(first.node).WithFix("start Muster on it; or, if it is gone, go back to the last backup with %s", finding.Command("muster", "volume", "restore", request.Claim, "--to", request.To))
	}
	all, pods, err := s.companions(ctx, cluster, first)
	if err == nil {
		err = s.checkFit(ctx, pods, request.To)
	}
	for _, b := range all {
		if p.claims = append(p.claims, b.claim.key()); err == nil {
			err = b.checkOutlivesPods()
		}
	}
	p.consequences = []string{fmt.Sprintf("This moves %s from %s to %s. The old copy waits there for a day, as a deleted volume does.", strings.Join(p.claims, " and "), first.node, request.To)}
	if len(pods) > 0 {
		p.consequences = append(p.consequences, "These pods stop for the last changes, and then start there: "+podNames(pods)+".")
	}
	p.run = func(ctx context.Context, j *job) error { return s.move(ctx, j, all, request.To) }
	return p, err
}

// tally counts what passes.
type tally struct {
	io.Writer
	bytes *atomic.Int64
}

func (t tally) Write(data []byte) (int, error) {
	t.bytes.Add(int64(len(data)))
	return t.Writer.Write(data)
}

// pour gives a node that is receiving one feed.
func (j *job) pour(target *talk, feed func(io.Writer) error) error {
	err := target.Send(typePass, nil)
	if err == nil {
		err = target.SendBulk(func(out io.Writer) error { return feed(tally{out, &j.sent}) })
	}
	return target.explain(err)
}

func (j *job) relay(source, target *talk, last bool) error {
	if err := source.Send(typePass, passRequest{last}); err != nil {
		return source.explain(err)
	}
	return j.pour(target, func(out io.Writer) error {
		return source.explain(source.ReceiveBulk(func(in io.Reader) error {
			buffer := make([]byte, 512<<10)
			for {
				n, err := in.Read(buffer)
				if _, err := out.Write(buffer[:n]); err != nil {
					return target.explain(err)
				}
				if err != nil {
					// ReceiveBulk tells a break from the end.
					return nil
				}
			}
		}))
	})
}

func (s *Steward) move(ctx context.Context, j *job, all []bound, to string) error {
	sizes := s.measure(ctx, all)
	var legs []*leg
	var sources []*talk
	for _, b := range all {
		j.edit(func(now *Job) { now.Bytes += sizes[b.dir] })
		source, err := s.Places.ask(ctx, b.node, typeSend, b.dir, nil)
		if err != nil {
			return err
		}
		defer source.end()
		l := &leg{bound: b, to: to}
		if err := s.await(ctx, l, Directory{Name: b.dir.Name}, sizes[b.dir]); err != nil {
			return err
		}
		defer l.target.end()
		l.finish = func() error { return j.relay(source, l.target, true) }
		legs, sources = append(legs, l), append(sources, source)
	}
	j.stage("copying to %s while the pods run", to)
	for range mostLivePasses {
		began := time.Now()
		for i, l := range legs {
			if err := j.relay(sources[i], l.target, false); err != nil {
				return err
			}
		}
		if time.Since(began) < quickPass {
			break
		}
	}
	if err := s.changeOver(ctx, j, legs); err != nil {
		return err
	}
	for _, b := range all[1:] {
		j.note("%s has moved with it, since they share a pod.", b.claim.key())
	}
	j.edit(func(now *Job) { now.Node = to })
	s.Log.Info(fmt.Sprintf("moved the volume of %s from %s to %s", all[0].claim.key(), all[0].node, to))
	return nil
}

// await has the leg's node get ready for the copy.
func (s *Steward) await(ctx context.Context, l *leg, place Directory, bytes int64) (err error) {
	if l.target, err = s.Places.ask(ctx, l.to, typeReceive, receiveRequest{place, bytes}, &l.place); err != nil {
		return err
	}
	if _, err = directoryOf(place.volume(), l.place.Path()); err != nil {
		l.target.end()
	}
	return err
}
