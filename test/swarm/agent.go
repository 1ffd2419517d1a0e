// Package swarm simulates agents by the thousand. Each speaks docs/protocol.md from an address of
// its own, holds a session with every server, answers through its tunnel, and renews its Node's lease.
// It runs no pod, watches the API only until its Node exists, and reads the list of members
// without decoding it.
package swarm

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/wire"
)

// As a real node has them.
const (
	conversationTimeout = 10 * time.Second
	retryPause          = time.Second
)

type object = map[string]any

type agent struct {
	swarm  *Swarm
	number int
	name   string
	source netip.Addr
	key    pki.Key

	// sessions has those that are open, by the server's address.
	sessions latest.Value[map[string]*link.Session]
	kubelet  latest.Value[*kubelet]
}

func (a *agent) machine() roster.Machine {
	return roster.Machine{Addresses: []netip.Addr{a.source}, Arch: "arm64", Muster: "simulated", Mesh: true, WireGuardKey: podnet.WireGuardPublicKey(a.key), Kubernetes: a.swarm.Kubernetes}
}

// server counts round from the agent's preferred one.
func (a *agent) server(turn int) string { return a.swarm.Servers[(a.number+turn)%len(a.swarm.Servers)] }

func (a *agent) run(ctx context.Context) {
	a.insist(ctx, func(turn int) error { return a.enrol(ctx, a.server(turn)) })
	a.swarm.Enrolled.Add(1)
	var tasks sync.WaitGroup
	for _, server := range a.swarm.Servers {
		tasks.Go(func() { a.stayAttached(ctx, server) })
	}
	a.insist(ctx, func(turn int) error { return a.certify(ctx, a.server(turn)) })
	a.keepNode(ctx)
	tasks.Wait()
}

// insist repeats a step until it works or ctx ends.
func (a *agent) insist(ctx context.Context, step func(turn int) error) {
	for turn := 0; ctx.Err() == nil; turn++ {
		err := step(turn)
		if err == nil {
			return
		}
		a.swarm.noteRefusal(err)
		latest.Sleep(ctx, retryPause)
	}
}

// stayAttached pauses as a real node does.
func (a *agent) stayAttached(ctx context.Context, server string) {
	for failures := 1; ctx.Err() == nil; failures++ {
		began, members := time.Now(), 0
		err := a.attach(ctx, server)
		if a.swarm.noteRefusal(err); err == nil {
			failures, began = 1, time.Now()
		}
		if a.sessions.Get() != nil {
			members = int(a.swarm.Enrolled.Load())
		}
		latest.Sleep(ctx, join.RetryPause(failures, time.Since(began), members))
	}
}

// converse greets a server, and hangs up when use returns.
func (a *agent) converse(ctx context.Context, server string, use func(wire.Conn) error) error {
	config, err := link.ClientTLS(a.key)
	if err != nil {
		return err
	}
	raw, err := a.dial(ctx, server)
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	_ = raw.SetDeadline(time.Now().Add(conversationTimeout))
	talk := wire.Conn{Conn: link.Secure(raw, config), Limit: wire.ReplyLimit, Patience: conversationTimeout}
	if err := talk.Call(ctx, "hello", object{"protocols": []int{join.Protocol}, "kubernetes": a.swarm.Kubernetes, "time": time.Now(), "patient": true}, nil); err != nil {
		return err
	}
	return use(talk)
}

func (a *agent) dial(ctx context.Context, server string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, conversationTimeout)
	defer cancel()
	return a.swarm.Host.DialFrom(ctx, a.source, server)
}

func (a *agent) enrol(ctx context.Context, server string) error {
	return a.converse(ctx, server, func(talk wire.Conn) error {
		application := roster.Application{Name: a.name, Role: roster.Agent, Machine: a.machine()}
		if err := talk.Call(ctx, "enrol", object{"secret": a.swarm.Token.Secret[:], "application": application}, nil); err != nil {
			return err
		}
		return talk.Call(ctx, "confirm", nil, nil)
	})
}

// attach returns nil when a session has run its course.
func (a *agent) attach(ctx context.Context, server string) error {
	return a.converse(ctx, server, func(talk wire.Conn) error {
		if err := talk.Call(ctx, "attach", object{"instance": a.name, "machine": a.machine()}, nil); err != nil {
			return err
		}
		_ = talk.SetDeadline(time.Time{})
		session, err := link.NodeSession(talk.Conn)
		if err != nil {
			return err
		}
		defer session.Abort()
		go wire.Router{link.TypeDial: a.serveTunnel}.Serve(ctx, session)
		go session.AbortWhenSilent(func() (bool, time.Duration) { return join.Urgency(len(a.sessions.Get()), int(a.swarm.Enrolled.Load())) })
		updates, err := session.Stream(ctx, "watch", object{"packed": true}, nil)
		if err == nil {
			err = skipMessage(updates)
		}
		if err != nil {
			return err
		}
		a.setSession(server, session)
		defer a.setSession(server, nil)
		for err == nil {
			err = skipMessage(updates)
		}
		return nil
	})
}

func skipMessage(from io.Reader) error {
	var length uint32
	err := binary.Read(from, binary.BigEndian, &length)
	if err == nil {
		_, err = io.CopyN(io.Discard, from, int64(length))
	}
	return err
}

func (a *agent) setSession(server string, session *link.Session) {
	a.sessions.Update(func(old map[string]*link.Session) map[string]*link.Session {
		sessions := map[string]*link.Session{server: session}
		for other, open := range old {
			if other != server {
				sessions[other] = open
			}
		}
		if session == nil {
			delete(sessions, server)
		}
		return sessions
	})
}
