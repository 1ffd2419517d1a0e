package join

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/dial"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/pake"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/token"
	"muster/internal/version"
	"muster/internal/wire"
)

// The stages that a Client adds to the dialer's.
const (
	StageTLS     dial.Stage = "tls"
	StageCluster dial.Stage = "cluster"
)

// Client is the node's end of the protocol.
type Client struct {
	Key    pki.Key
	Dialer dial.Dialer
	// Kubernetes is the version of the kubelet that this node runs.
	Kubernetes string
}

// Trust is the one cluster that a Client will talk to.
type Trust struct {
	Stamp pki.Stamp
	// Pins, if set, returns the server CAs that are trusted now, in place of the one in Stamp.
	Pins func() []pki.Pin
	// Mismatch explains a server of another cluster.
	Mismatch func(at address.Endpoint, found pki.Stamp) error
}

func (t Trust) accepts(vouchers []pki.Pin) bool {
	pins := []pki.Pin{t.Stamp.Pin}
	if t.Pins != nil {
		pins = t.Pins()
	}
	return slices.ContainsFunc(vouchers, func(pin pki.Pin) bool { return slices.Contains(pins, pin) })
}

// conversation is a connection on which hellos have been exchanged.
type conversation struct {
	wire.Conn
	server *link.ServerConn
	hello  ServerHello
	// verified is set once the server is known to be of the wanted cluster.
	verified bool
}

func (c Client) passed(stage dial.Stage, detail string) {
	if c.Dialer.Passed != nil {
		c.Dialer.Passed(stage, detail)
	}
}

// greet opens a conversation. With no trust, the server is still unverified afterwards.
func (c Client) greet(ctx context.Context, endpoint address.Endpoint, trust *Trust) (*conversation, error) {
	server, err := link.Connect(ctx, c.Dialer, endpoint, c.Key)
	if err != nil {
		return nil, err
	}
	c.passed(StageTLS, "a Muster server answers")
	_ = server.SetDeadline(time.Now().Add(conversationTimeout))
	talk := &conversation{Conn: wire.Conn{Conn: server, Limit: wire.RequestLimit}, server: server}
	talk.verified = trust != nil && trust.accepts(server.Vouchers)
	hello := nodeHello{Protocols: []int{Protocol}, Muster: version.Muster, Kubernetes: c.Kubernetes, Time: clock.Now(), Patient: true}
	err = talk.ask(ctx, typeHello, hello, &talk.hello)
	// A stranger's words count for nothing, its refusals included.
	if trust != nil && !talk.verified {
		_ = talk.Send(typeAbandon, abandonRequest{trust.Stamp.ClusterID})
		err = trust.Mismatch(endpoint, server.Stamp)
	}
	if err != nil {
		_ = talk.Close()
		return nil, err
	}
	c.passed(StageCluster, "cluster "+server.Stamp.ClusterID)
	return talk, nil
}

// ask makes one exchange, and names the server in whatever goes wrong.
func (t *conversation) ask(ctx context.Context, messageType string, request, reply any) error {
	if t.verified {
		t.Patience = conversationTimeout
	}
	err := t.Call(ctx, messageType, request, reply)
	if refusal, ok := errors.AsType[*finding.Finding](err); ok {
		if !t.verified {
			refusal = defused(refusal)
		}
		return refusal.SeenBy("the server at " + t.server.Endpoint.String())
	}
	if err != nil {
		return finding.New(finding.ConnectionLost, "the connection to %s broke during %q", t.server.Endpoint, messageType).With("error", "%v", err)
	}
	return nil
}

// defused keeps, of a refusal from a server that has proved nothing, only what
// a real one could have said by then. The fix is always this build's own.
func defused(refusal *finding.Finding) *finding.Finding {
	if !finding.Is(refusal, finding.VersionSkew, finding.ClockSkew, finding.RateLimited, finding.QuorumLost, finding.ProtocolError) {
		return finding.New(finding.ProtocolError, "a server that has not proved itself sent a refusal that no Muster sends at this point")
	}
	return finding.New(refusal.Code, "%.200s", strings.ReplaceAll(refusal.Summary, "`", "'"))
}

// greetAny tries the endpoints at once, and returns the first conversation with
// a server that suits, or else with any.
func (c Client) greetAny(ctx context.Context, endpoints []address.Endpoint, trust *Trust) (*conversation, error) {
	type outcome struct {
		index int
		talk  *conversation
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	for i, endpoint := range endpoints {
		go func() {
			talk, err := c.greetFitting(ctx, endpoint, trust)
			select {
			case outcomes <- outcome{i, talk, err}:
			case <-ctx.Done():
				talk.close()
			}
		}()
	}
	errs := make([]error, len(endpoints))
	var chosen *conversation
	for range endpoints {
		select {
		case result := <-outcomes:
			if errs[result.index] = result.err; result.err != nil {
				continue
			}
			if chosen != nil && result.talk.hello.EtcdDown {
				result.talk.close()
				continue
			}
			chosen.close()
			if chosen = result.talk; c.suits(chosen) {
				return chosen, nil
			}
		case <-ctx.Done():
			chosen.close()
			return nil, ctx.Err()
		}
	}
	if chosen != nil {
		return chosen, nil
	}
	return nil, mostTelling(errs)
}

// suits reports whether the server's version fits, and it has an etcd to act with.
func (c Client) suits(talk *conversation) bool {
	return !talk.hello.EtcdDown && version.Skew(c.Kubernetes, talk.hello.Kubernetes) == nil
}

// greetFitting calls again if the server does not suit, since a load balancer
// may have others behind it, such as those of two versions during an upgrade.
func (c Client) greetFitting(ctx context.Context, endpoint address.Endpoint, trust *Trust) (*conversation, error) {
	const mostCalls = 5
	talk, err := c.greet(ctx, endpoint, trust)
	for calls := 1; err == nil && talk.hello.Kubernetes != "" && !c.suits(talk) && calls < mostCalls; calls++ {
		next, nextErr := c.greet(ctx, endpoint, trust)
		if nextErr != nil {
			break
		}
		talk.close()
		talk = next
	}
	return talk, err
}

func (t *conversation) close() {
	if t != nil {
		_ = t.Close()
	}
}

// byDistance orders failures by how far the attempt got. Any other code comes from a server.
var byDistance = []finding.Code{
	finding.NameUnresolved, finding.NoRoute, finding.PortFiltered, finding.ProxyRefused, finding.ConnectionRefused,
	finding.Unknown, finding.ConnectionLost, finding.NotAMusterServer, finding.MTUBlackhole, finding.TLSIntercepted,
	finding.TokenOtherCluster, finding.StateOtherCluster,
}

func distance(err error) int {
	if i := slices.Index(byDistance, finding.From(err).Code); i >= 0 {
		return i
	}
	return len(byDistance)
}

// fromServer reports whether err is a refusal by a server of the right cluster.
func fromServer(err error) bool { return distance(err) == len(byDistance) }

// mostTelling picks the failure that got furthest; of equals, the first.
func mostTelling(errs []error) error {
	if len(errs) == 0 {
		return finding.New(finding.ConfigInvalid, "no server's address is known").WithFix("add --server ADDRESS")
	}
	return slices.MaxFunc(errs, func(a, b error) int { return distance(a) - distance(b) })
}

// Enrolment is one attempt to join.
type Enrolment struct {
	Endpoints []address.Endpoint
	Token     token.Token
	// Trust, if set, is the only cluster that a shared secret may be tried on.
	Trust *Trust
	// Apply is given this machine's address on the connection to the server.
	Apply func(source netip.Addr) (roster.Application, error)
	// Save must put the Welcome on disk: the join is confirmed only afterwards.
	// With no Save the attempt is a dry run, which changes nothing.
	Save func(Welcome) error
	// Promote is for an agent that is to become a server.
	Promote bool
}

// Enrol makes one attempt. It returns the hello of the server that it talked to, if any.
func (c Client) Enrol(ctx context.Context, enrolment Enrolment) (ServerHello, error) {
	trust := enrolment.Trust
	request := enrolRequest{DryRun: enrolment.Save == nil, Promote: enrolment.Promote}
	if generated := enrolment.Token.Generated; generated != nil {
		request.Secret = generated.Secret[:]
		trust = &Trust{Stamp: generated.Cluster, Mismatch: func(at address.Endpoint, found pki.Stamp) error {
			f := finding.New(finding.TokenOtherCluster, "the server at %s is not of the token's cluster", at).
				With("token", "%s", generated.Cluster).With("server", "%s", found)
			if len(generated.Servers) > 0 && !slices.Contains(generated.Servers, at) {
				f = f.With("address", "not one of the token's, %v; the setting server, in a flag or a config file, comes before those", generated.Servers)
			}
			return f
		}}
	}
	talk, err := c.greetAny(ctx, enrolment.Endpoints, trust)
	if err != nil {
		return ServerHello{}, err
	}
	defer talk.close()
	if request.Application, err = enrolment.Apply(talk.server.Source()); err != nil {
		return talk.hello, err
	}
	if enrolment.Token.Generated == nil {
		if err := talk.prove(ctx, enrolment.Token.Shared, request.Application); err != nil {
			return talk.hello, err
		}
	}
	talk.Limit = wire.ReplyLimit
	var welcome Welcome
	if err := talk.ask(ctx, typeEnrol, request, &welcome); err != nil || request.DryRun {
		return talk.hello, err
	}
	if err := enrolment.Save(welcome); err != nil {
		return talk.hello, err
	}
	return talk.hello, talk.ask(ctx, typeConfirm, nil, nil)
}

// prove shows that both ends know the shared secret, without sending it.
func (t *conversation) prove(ctx context.Context, secret string, application roster.Application) error {
	binding, err := link.Binding(t.server.Conn)
	if err != nil {
		return err
	}
	request := proveRequest{Name: application.Name, Role: application.Role}
	var exchanges [len(sharedSecrets)]*pake.Client
	for i := range exchanges {
		if exchanges[i], request.Starts[i], err = pake.Start(secret, binding); err != nil {
			return err
		}
	}
	var reply proveReply
	if err := t.ask(ctx, typeProve, request, &reply); err != nil {
		return t.inOwnWords(err, application.Kubernetes)
	}
	var proof proofRequest
	for i, exchange := range exchanges {
		if proof.Proofs[i], err = exchange.Finish(reply.Responses[i]); err == nil {
			t.verified = true
			return t.ask(ctx, typeProof, proof, nil)
		}
	}
	// The empty proof is for the server's record. Whatever it answers, it has not proved itself.
	_ = t.ask(ctx, typeProof, proofRequest{}, nil)
	return wrongSecret(application.Role).With("server", "%s, %s", t.server.Endpoint, t.server.Stamp)
}

// inOwnWords restores the detail that defused drops, where the hello lets this end work it out for itself.
func (t *conversation) inOwnWords(refusal error, kubernetes string) error {
	switch {
	case finding.Is(refusal, finding.ClockSkew):
		return cmp.Or(clock.Skew("this machine", clock.Now(), "the server", t.hello.Time), refusal)
	case finding.Is(refusal, finding.VersionSkew):
		return cmp.Or(version.Skew(kubernetes, clip(t.hello.Kubernetes)), refusal)
	}
	return refusal
}

func wrongSecret(role roster.Role) *finding.Finding {
	return roster.NewTokenFix(finding.New(finding.TokenUnknown, "the shared secret is not the one that the server has"), role)
}

// AnyCluster reports whether a server of some cluster answers at one of the endpoints.
func (c Client) AnyCluster(ctx context.Context, endpoints []address.Endpoint) bool {
	talk, err := c.greetAny(ctx, endpoints, nil)
	talk.close()
	return err == nil || (len(endpoints) > 0 && fromServer(err))
}

// Leave takes this node off the roster. instance is that of its running Muster, if there is one.
func (c Client) Leave(ctx context.Context, endpoints []address.Endpoint, trust Trust, instance string) error {
	talk, err := c.greetAny(ctx, endpoints, &trust)
	if err != nil {
		return err
	}
	defer talk.close()
	return talk.ask(ctx, typeLeave, leaveRequest{instance}, nil)
}

// Demote asks for this server to become an agent, and returns the role that it has by now. instance is as for Leave.
func (c Client) Demote(ctx context.Context, endpoints []address.Endpoint, trust Trust, instance string) (roster.Role, error) {
	talk, err := c.greetAny(ctx, endpoints, &trust)
	if err != nil {
		return "", err
	}
	defer talk.close()
	var reply demoteReply
	if err = talk.ask(ctx, typeDemote, leaveRequest{instance}, &reply); finding.Is(err, finding.ProtocolError) {
		err = finding.New(finding.VersionSkew, "the server at %s is too old to change a member's role", talk.server.Endpoint).WithFix("upgrade all servers first")
	}
	return reply.Role, err
}
