package join

import (
	"bytes"
	"context"
	"crypto/x509"
	"slices"
	"sync"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Sighting is a server of the trusted cluster, of whatever generation.
type Sighting struct {
	Endpoint   address.Endpoint
	ServerID   string
	Generation roster.Generation
	Quorum     bool
	EtcdDown   bool
}

// Survey greets all the endpoints at once, and returns those that answer for the trusted cluster.
func (c Client) Survey(ctx context.Context, endpoints []address.Endpoint, trust Trust) []Sighting {
	sightings := make([]Sighting, len(endpoints))
	var greeting sync.WaitGroup
	for i, endpoint := range endpoints {
		greeting.Go(func() {
			if talk, err := c.greet(ctx, endpoint, &trust); err == nil {
				sightings[i] = Sighting{endpoint, talk.server.ServerID, talk.hello.Generation, talk.hello.Quorum, talk.hello.EtcdDown}
				talk.close()
			}
		})
	}
	greeting.Wait()
	return slices.DeleteFunc(sightings, func(sighting Sighting) bool { return sighting.ServerID == "" })
}

// Survey looks at every known way to another server, and at more.
func (k *Keeper) Survey(ctx context.Context, more []address.Endpoint) []Sighting {
	all, _ := k.otherEndpoints()
	return k.Client.Survey(ctx, address.Distinct(all, more), k.Trust)
}

// checkGeneration keeps a node from mixing two histories. Whether to change over is decided elsewhere.
func (k *Keeper) checkGeneration(talk *conversation) error {
	own, theirs := k.View.Get().Cluster.Generation, talk.hello.Generation
	if own.ID == "" || theirs.ID == own.ID {
		return nil
	}
	k.Diverged.Set(struct{}{})
	return OtherGeneration(own, Sighting{Endpoint: talk.server.Endpoint, Generation: theirs})
}

// OtherGeneration explains a server that this node does not follow, or not yet.
func OtherGeneration(own roster.Generation, server Sighting) *finding.Finding {
	supersede := finding.Command("muster", "recover", "--supersede")
	if server.Generation.LaterThan(own) {
		return finding.New(finding.ClusterRestored, "the server at %s runs a restored copy of this cluster", server.Endpoint).
			With("restored", "%s", clock.Stamp(server.Generation.Began)).
			WithFix("if that was for practice, switch it off; otherwise run %s on the side whose data is to count: on that server, or on one of this cluster", supersede)
	}
	return finding.New(finding.ClusterRestored, "the server at %s runs this cluster as it was before it was restored", server.Endpoint).
		With("restored", "%s", clock.Stamp(own.Began)).
		WithFix("if the restore was for practice, switch its server off; to make the older servers follow it, run %s on a server that was restored", supersede)
}

// Supersede tells a server of an earlier generation to come and look. It would
// not by itself while it has all the servers that it knows of.
func (k *Keeper) Supersede(ctx context.Context, server address.Endpoint, chain [][]byte, own []address.Endpoint) error {
	talk, err := k.Client.greet(ctx, server, &k.Trust)
	if err != nil {
		return err
	}
	defer talk.close()
	return talk.ask(ctx, typeSupersede, supersedeRequest{chain, own}, nil)
}

func (k *Keeper) serveSupersede(c *caller, message wire.Message) error {
	var request supersedeRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	chain, err := x509.ParseCertificates(bytes.Join(request.Chain, nil))
	if err != nil || !k.Trust.accepts(link.Vouchers(chain)) || !bytes.Equal(chain[0].RawSubjectPublicKeyInfo, c.key) {
		return finding.New(finding.NotAllowed, "only a server of this cluster can supersede it")
	}
	const mostEndpoints = 2
	k.Hint(request.Endpoints[:min(len(request.Endpoints), mostEndpoints)]...)
	k.Diverged.Set(struct{}{})
	return c.Send(wire.TypeOK, nil)
}
