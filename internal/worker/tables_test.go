package worker

import (
	"context"
	"errors"
	"testing"

	"muster/internal/testkit"
)

type fakeHostPorts struct {
	missing  bool
	failure  error
	restores int
}

func (p *fakeHostPorts) Missing() bool               { return p.missing }
func (p *fakeHostPorts) Sweep(context.Context) error { return nil }

func (p *fakeHostPorts) Restore(context.Context, bool) error {
	p.restores++
	return p.failure
}

func TestOnlyATableThatWasThereIsMissed(t *testing.T) {
	var present []string
	ports, restarts := &fakeHostPorts{missing: true}, 0
	keeper := &tableKeeper{list: func() ([]string, error) { return present, nil }, hostPorts: ports, restartNetwork: func() { restarts++ }}
	for _, step := range []struct {
		what               string
		present            []string
		failure            error
		restarts, restores int
	}{
		{"a start after a flush", nil, nil, 0, 1},
		{"the tables appear", []string{"inet muster", "ip kube-proxy"}, nil, 0, 1},
		{"a flush", nil, errors.New("nft is busy"), 1, 2},
		{"the ports are tried again", []string{"inet muster"}, nil, 1, 3},
		{"kube-proxy waits for a server", []string{"inet muster"}, nil, 1, 3},
	} {
		present, ports.failure = step.present, step.failure
		testkit.Equal(t, []any{step.what, keeper.step(t.Context()) != nil, restarts, ports.restores}, []any{step.what, step.failure != nil, step.restarts, step.restores})
	}
}
