package obstacle

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/mock"
)

// Reach are the obstacles on the way to the server.
var Reach = []Obstacle{
	{Name: "unknown name", Code: finding.NameUnresolved, Stage: "name", raise: func(s *Scene) error {
		return s.give("--server", "nowhere.example.test")
	}},
	{Name: "unknown .local name", Code: finding.NameUnresolved, Stage: "name", Silent: true, raise: func(s *Scene) error {
		const name = "attic.local"
		s.Lift = func() error { return mock.MDNS(s.ctx, s.server, name, s.door.Addr()) }
		return s.give("--server", name)
	}},
	{Name: "nobody at the address", Code: finding.NoRoute, Stage: "route", Silent: true, raise: func(s *Scene) error {
		// A lab's host numbers end below this one.
		bytes := s.door.Addr().AsSlice()
		bytes[len(bytes)-1] = 254
		vacant, _ := netip.AddrFromSlice(bytes)
		return s.give("--server", netip.AddrPortFrom(vacant, s.door.Port()).String())
	}},
	{Name: "wrong port", Code: finding.ConnectionRefused, Stage: "tcp", raise: func(s *Scene) error {
		return s.give("--server", netip.AddrPortFrom(s.door.Addr(), 9345).String())
	}},
	{Name: "port cut", Code: finding.PortFiltered, Stage: "tcp", Silent: true, raise: func(s *Scene) error {
		s.Mentions, s.Lift = []string{s.door.String()}, s.agent.Lab().ClearDrops
		return s.cutDoor()
	}},
	{Name: "plain HTTP", Code: finding.NotAMusterServer, Stage: "tls", raise: func(s *Scene) error {
		return s.meet(mock.PlainHTTP, "plain HTTP")
	}},
	{Name: "stock API server", Code: finding.NotAMusterServer, Stage: "tls", raise: func(s *Scene) error {
		return s.meet(mock.TLS("kubernetes.default"), "another kind of Kubernetes")
	}},
	{Name: "mute listener", Code: finding.NotAMusterServer, Stage: "tls", Silent: true, raise: func(s *Scene) error {
		return s.meet(mock.Mute, "says nothing")
	}},
	{Name: "TLS inspection", Code: finding.TLSIntercepted, Stage: "tls", raise: func(s *Scene) error {
		return s.meet(mock.TLS(""), "issuer")
	}},
	{Name: "cluster proxy refuses", Code: finding.ProxyRefused, Stage: "tcp", raise: refusingProxy},
	{Name: "large packets vanish", Code: finding.MTUBlackhole, Stage: "tls", Silent: true, raise: func(s *Scene) error {
		s.Mentions = []string{s.door.String(), "1300 bytes"}
		s.Lift = func() error {
			_, err := s.agent.Output(s.ctx, "ip", "link", "set", "eth0", "mtu", "1300")
			return err
		}
		l, name := s.agent.Lab(), s.agent.Name()
		return errors.Join(l.Drop(lab.Traffic{From: name, LongerThan: 1300}), l.Drop(lab.Traffic{To: name, LongerThan: 1300}))
	}},
}

func (s *Scene) cutDoor() error {
	return s.agent.Lab().Drop(lab.Traffic{From: s.agent.Name(), Protocol: "tcp", Port: s.door.Port()})
}

// refusingProxy makes a proxy the only way out. Lifting it makes the proxy relent.
func refusingProxy(s *Scene) error {
	var allowed atomic.Bool
	at, err := mock.TCP(s.ctx, s.server, mock.Proxy(func(target string) func(net.Conn) {
		if !allowed.Load() || target != s.door.String() {
			return nil
		}
		return mock.Forward(s.ctx, s.server, target)
	}))
	s.Flags, s.Mentions = append(s.Flags, "--cluster-proxy", "http://"+at.String()), []string{"the proxy " + at.String(), "403"}
	s.Lift = func() error { allowed.Store(true); return nil }
	return errors.Join(err, s.cutDoor())
}
