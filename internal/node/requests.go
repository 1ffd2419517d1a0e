package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/roster"
	"muster/internal/wire"
)

// What members and servers ask of one another within a session.
const (
	typeSign   = "sign"
	typeReport = "report"
	typeOnline = "online"
	typeProbe  = "probe"
)

// mostFindings bounds what one member reports.
const mostFindings = 24

type reportRequest struct {
	Findings []*finding.Finding `json:"findings"`
	Vitals   *Vitals            `json:"vitals,omitempty"`
}

type reportReply struct {
	Time time.Time `json:"time"`
}

type memberList struct {
	IDs []string `json:"ids"`
}

// memberRequests is all that the member can ask of this server. None of it takes
// an identity from the request: the session has settled who is asking.
func (s *server) memberRequests(id string) wire.Router {
	requests := wire.Router{
		typeSign: wire.Unary(func(ctx context.Context, requests kube.Requests) (kube.Certificates, error) {
			return s.sign(ctx, id, requests)
		}),
		typeReport: wire.Unary(func(_ context.Context, request reportRequest) (reportReply, error) {
			s.presence.SetFindings(id, slices.DeleteFunc(request.Findings[:min(len(request.Findings), mostFindings)], func(f *finding.Finding) bool { return f == nil }))
			s.vitals.Store(id, request.Vitals)
			return reportReply{clock.Now()}, nil
		}),
		typeOnline: wire.Unary(func(ctx context.Context, _ wire.None) (memberList, error) {
			return memberList{s.online(ctx)}, nil
		}),
	}
	joining := s.joiningServerRequests(id)
	joining[typeArguments] = wire.Unary(s.ownArguments)
	if member := s.roster.Latest.Get().Members[id]; member == nil || member.Role != roster.Server {
		for name := range joining {
			joining[name] = func(context.Context, wire.Conn, wire.Message) error {
				return finding.New(finding.NotAllowed, "only a server may ask for %q", name)
			}
		}
	}
	maps.Copy(requests, joining)
	return requests
}

// sign waits until the API server would honour the certificates, and until the
// Node and pods of the name's last holder are gone.
func (s *server) sign(ctx context.Context, id string, requests kube.Requests) (kube.Certificates, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	attached := s.roster.Latest.Get().Revision
	members, err := s.gated.Await(ctx, func(members *roster.State) bool {
		if members == nil || members.Revision < attached {
			return false
		}
		member := members.Members[id]
		return member != nil && member.Phase == roster.Active && members.Uncleaned(member.Name) == nil
	})
	if err != nil {
		return nil, errors.New("the Node and pods of this name's last holder are still being deleted")
	}
	return s.signing.Get().Sign(members.Members[id].Peer, members.Cluster.Settings, kube.NodeCredentials, requests, clock.Now())
}

func offline(member *roster.Member, lastSeen string) *finding.Finding {
	return finding.New(finding.NodeOffline, "%q is not connected to any server", member.Name).
		With("address", "%s", member.Addresses[0]).With("last seen", "%s", lastSeen).
		WithFix("start Muster on it, and ask it for its status; if the machine is gone for good, run %s", finding.Command("muster", "node", "remove", member.Name))
}
