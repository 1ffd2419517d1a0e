package mock

import (
	"context"
	"crypto/tls"
	"time"

	"muster/internal/join"
	"muster/internal/lab"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Enrol asks a front door to admit an agent of any name, with a token that nobody has made.
func Enrol(ctx context.Context, from *lab.Host, door, kubernetes, name string) error {
	config, err := link.ClientTLS(pki.NewKey())
	if err != nil {
		return err
	}
	raw, err := from.Dial(ctx, "tcp", door)
	if err != nil {
		return err
	}
	defer raw.Close()
	talk := wire.Conn{Conn: tls.Client(raw, config), Limit: wire.RequestLimit}
	if err := talk.Call(ctx, "hello", map[string]any{"protocols": []int{join.Protocol}, "kubernetes": kubernetes, "time": time.Now()}, nil); err != nil {
		return err
	}
	application := roster.Application{Name: name, Role: roster.Agent, Machine: roster.Machine{Kubernetes: kubernetes, Mesh: true}}
	return talk.Call(ctx, "enrol", map[string]any{"secret": []byte(pki.NewID()), "application": application}, nil)
}
