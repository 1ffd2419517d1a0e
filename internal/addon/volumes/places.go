package volumes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/vault"
	"muster/internal/wire"
)

// Places is a server's way to the nodes, and to all that keeps volumes' backups.
type Places struct {
	Members func() *roster.State
	// Open opens a stream to the member with the ID, and Online returns the IDs of those that have a session.
	Open   func(ctx context.Context, id string) (net.Conn, error)
	Online func(context.Context) []string
	// Bucket returns nil if there is none.
	Bucket func(context.Context) (*backup.S3, error)
	// Keys returns the recovery keys, the one in use first.
	Keys func(context.Context) (backup.Keys, error)
}

// talk is a stream to a node, whose failures name that node.
type talk struct {
	wire.Conn
	node string
	stop func() bool
}

func (t *talk) end() {
	if t != nil {
		_, _ = t.stop(), t.Close()
	}
}

func (t *talk) explain(err error) error {
	var broken net.Error
	switch f := finding.From(err); {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.ErrClosedPipe), errors.As(err, &broken), strings.Contains(err.Error(), "session shutdown"), strings.Contains(err.Error(), "stream closed"):
		return finding.New(finding.ConnectionLost, "the connection to %s has broken", t.node).WithFix("run the command again once that node is back")
	case f.Code != finding.Unknown && f.ObservedBy == "":
		return f.SeenBy(t.node)
	}
	return err
}

// ask returns a stream that lasts until ctx ends, or its end is called.
func (p *Places) ask(ctx context.Context, node, messageType string, request, reply any) (*talk, error) {
	member, err := p.Members().Find(node)
	if err != nil {
		return nil, err
	}
	stream, err := p.Open(ctx, member.ID)
	if err != nil {
		return nil, offline(node)
	}
	t := &talk{Conn: wire.Conn{Conn: stream, Limit: wire.RequestLimit}, node: node}
	t.stop = context.AfterFunc(ctx, func() { _, _ = stream.SetDeadline(time.Now()), stream.Close() })
	asking, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	if err := t.Call(asking, messageType, request, reply); err != nil {
		t.end()
		return nil, t.explain(err)
	}
	return t, nil
}

func offline(node string) *finding.Finding {
	return finding.New(finding.NodeOffline, "%q is not connected to any server", node).WithFix("start Muster on it, and run the command again")
}

func (p *Places) call(ctx context.Context, node, messageType string, request, reply any) error {
	t, err := p.ask(ctx, node, messageType, request, reply)
	t.end()
	return err
}

// isOnline returns a test of nodes' names.
func (p *Places) isOnline(ctx context.Context) func(node string) bool {
	members, names := p.Members(), map[string]bool{}
	for _, id := range p.Online(ctx) {
		if member := members.Members[id]; member != nil && member.Phase == roster.Active {
			names[member.Name] = true
		}
	}
	return func(node string) bool { return names[node] }
}

func isBucket(place string) bool { return strings.HasPrefix(place, backup.S3Scheme) }

// bucketPlace is empty if there is none.
func (p *Places) bucketPlace(ctx context.Context) (string, error) {
	bucket, err := p.Bucket(ctx)
	if bucket == nil {
		return "", err
	}
	return bucket.Location(vault.Subfolder), nil
}

// held is a node's Store.
type held struct {
	vault.Remote
	talk *talk
}

func (h *held) List(ctx context.Context, folder string) ([]vault.File, error) {
	files, err := h.Remote.List(ctx, folder)
	return files, h.talk.explain(err)
}

func (h *held) Read(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	data, err := h.Remote.Read(ctx, name, offset, length)
	return data, h.talk.explain(err)
}

func (h *held) Write(ctx context.Context, name string, data []byte) error {
	return h.talk.explain(h.Remote.Write(ctx, name, data))
}

// With lends a place's Store to the work. A place is a node's name, or the address of the bucket.
func (p *Places) With(ctx context.Context, place string, writes bool, work func(vault.Store) error) error {
	if isBucket(place) {
		bucket, err := p.Bucket(ctx)
		if bucket == nil {
			return cmp.Or(err, error(finding.New(finding.S3Unavailable, "the cluster has no bucket any more")))
		}
		return work(vault.Bucket{S3: bucket})
	}
	t, err := p.ask(ctx, place, typeKeep, writes, nil)
	if err != nil {
		return err
	}
	defer t.end()
	return work(&held{vault.Remote{Conn: t.Conn}, t})
}

// Catalog is what the places have, the newest first.
type Catalog struct {
	Copies []vault.Copy `json:"backups"`
	// Unlisted are the places that did not answer.
	Unlisted []string `json:"unlisted"`

	vaults []vault.Found
}

// Find asks every place, for the backups of the volume or if that is empty for all.
func (p *Places) Find(ctx context.Context, volume string) Catalog {
	all, isOnline := Catalog{Unlisted: []string{}}, p.isOnline(ctx)
	var places []string
	for _, member := range p.Members().In(roster.Active) {
		if isOnline(member.Name) {
			places = append(places, member.Name)
		} else if !member.Kubeadm {
			all.Unlisted = append(all.Unlisted, member.Name)
		}
	}
	if place, err := p.bucketPlace(ctx); err != nil {
		all.Unlisted = append(all.Unlisted, "S3")
	} else if place != "" {
		places = append(places, place)
	}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(parallelNodes)
	for _, place := range places {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, taskTimeout)
			defer cancel()
			var found []vault.Found
			err := p.With(ctx, place, false, func(store vault.Store) (err error) {
				found, err = vault.Find(ctx, store, place, volume)
				return err
			})
			mu.Lock()
			defer mu.Unlock()
			// A node that does not know the request keeps none.
			if all.vaults = append(all.vaults, found...); err != nil && !finding.Is(err, finding.VersionSkew) {
				all.Unlisted = append(all.Unlisted, place)
			}
			return nil
		})
	}
	_ = asking.Wait()
	slices.Sort(all.Unlisted)
	all.Copies = append([]vault.Copy{}, vault.Copies(all.vaults, clock.Now())...)
	return all
}

// Of returns the part about one claim, or if that is empty all.
func (c Catalog) Of(claim string) (_ Catalog, err error) {
	if claim != "" {
		claim, err = ParseClaim(claim)
	}
	c.Copies = slices.DeleteFunc(append([]vault.Copy{}, c.Copies...), func(one vault.Copy) bool { return claim != "" && one.Claim != claim })
	return c, err
}

// Choose is vault.Choose, and says where else the backup may be.
func (c Catalog) Choose(claim string, at time.Time) ([]vault.Copy, error) {
	copies, err := vault.Choose(c.Copies, claim, at)
	return copies, c.Qualify(err)
}

// Qualify adds the places that did not answer to the failure to find a backup.
func (c Catalog) Qualify(err error) error {
	if err == nil || len(c.Unlisted) == 0 {
		return err
	}
	f := finding.From(err).With("not asked", "%.300s, which did not answer", strings.Join(c.Unlisted, ", "))
	f.Summary += ", in the places that answered"
	return f
}

// lastResort is the fix for a claim of which no backup has been found.
func (c Catalog) lastResort() string {
	const fromACopy, afresh = "put volumes/ from a copy of a folder of backups into that folder on any node", "delete the claim and its pods to start afresh"
	if len(c.Unlisted) == 0 {
		return fromACopy + "; with no such copy there is nothing to go back to: " + afresh
	}
	return "bring back what did not answer, or " + fromACopy + "; only if all that is gone, " + afresh
}
