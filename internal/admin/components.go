package admin

import (
	"context"
	"strings"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/logbook"
	"muster/internal/loop"
	"muster/internal/protocol"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// groups returns the children that have been started so far, a server's own first.
func (s *Socket) groups() (groups []*supervise.Group) {
	if server := s.Server.Get(); server != nil {
		groups = append(groups, server.Children)
	}
	if local := s.Local.Get(); local != nil {
		groups = append(groups, local.Children)
	}
	return groups
}

func (s *Socket) components() []supervise.Status {
	statuses := []supervise.Status{}
	for _, group := range s.groups() {
		statuses = append(statuses, group.Statuses()...)
	}
	return statuses
}

// pulse takes the locks that every loop needs, and waits for neither disk nor network.
func (s *Socket) pulse(context.Context, wire.None) (wire.None, error) {
	s.Env.Board.Current()
	s.components()
	return wire.None{}, nil
}

func (s *Socket) restartComponent(ctx context.Context, name string) (wire.None, error) {
	for _, group := range s.groups() {
		if child := group.Named(name); child != nil {
			s.Env.Log.Info("restarting it, as an administrator has asked", "component", name)
			if child.Cycle(ctx) != nil {
				return wire.None{}, finding.New(finding.ComponentFailing, "%s was restarted, and is not ready after %v", name, api.Timeout).WithFix("%s", finding.ReadLog(name))
			}
			return wire.None{}, nil
		}
	}
	names := []string{logbook.Components[0]}
	for _, child := range s.components() {
		names = append(names, child.Name)
	}
	return wire.None{}, finding.New(finding.NotFound, "this node runs no component %.40q", name).With("it runs", "%s", strings.Join(names, ", ")).
		WithFix("name one of those, or run the command on the node that has it")
}

func (s *Members) readLog(ctx context.Context, request api.LogRequest) (piece logbook.Piece, err error) {
	member, err := s.Roster.Latest.Get().Find(request.Node)
	switch {
	case err != nil:
		return piece, err
	case member.ID == s.Node.Self.ID:
		return logbook.Read(s.Node.Paths.Logs(), request.Cursor)
	case member.Kubeadm:
		return piece, finding.New(finding.NotFound, "%q joined by kubeadm, and runs no Muster", member.Name).WithFix("read its kubelet's log on that machine")
	}
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
	defer cancel()
	err = s.Reach.Ask(ctx, member.ID, string(protocol.Log), request.Cursor, &piece)
	return piece, loop.SymptomOf(err, protocol.Offline(member, s.Presence.LastSeen(member.ID)).AsError())
}
