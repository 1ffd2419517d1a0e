package controlplane

import (
	"context"
	"maps"
	"slices"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/state"
	"muster/internal/wire"
)

// Arguments keeps the servers' control planes alike.
type Arguments struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	View   latest.View[join.View]
	// Others returns the other servers that this one is attached to, and Links signals when they change.
	Others func() []wire.Caller
	Links  latest.Signal
}

// Handle answers another server.
func (a *Arguments) Handle(requests wire.Router) {
	protocol.Arguments.Offer(requests, func() protocol.ServerArguments {
		return protocol.ServerArguments{Server: a.Node.Self.Name, Arguments: a.Node.Config.Arguments()}
	})
}

// Run returns when ctx ends.
func (a *Arguments) Run(ctx context.Context) {
	a.Env.Keep(ctx, loop.New("arguments", time.Hour, a.compare, a.Links))
}

// others asks the servers in reach. One that is too old to know the question has none to give.
func (a *Arguments) others(ctx context.Context) (replies []protocol.ServerArguments) {
	for _, server := range a.Others() {
		if reply, err := protocol.Arguments.Ask(ctx, server, wire.None{}); err == nil || finding.Is(err, finding.VersionSkew) {
			replies = append(replies, reply)
		}
	}
	return replies
}

// Inherit gives a new server what the others run with, before it runs anything: or its API would be a way around their audit and admission.
func (a *Arguments) Inherit(ctx context.Context) error {
	// patienceForAll is how long a server that is down holds up the join.
	const patienceForAll = 2 * time.Second
	var firstReply time.Time
	for a.Record.Get().Inheriting {
		changed := a.Links.Changed()
		replies := a.others(ctx)
		if len(replies) > 0 && firstReply.IsZero() {
			firstReply = time.Now()
		}
		if len(replies) == 0 || len(replies) < len(a.View.Get().Servers(a.Node.Self.ID)) && time.Since(firstReply) < patienceForAll {
			if !latest.Sleep(ctx, patienceForAll/4, changed) {
				return ctx.Err()
			}
			continue
		}
		var theirs []config.Values
		for _, reply := range replies {
			theirs = append(theirs, reply.Arguments)
		}
		lacking := a.Node.Config.Lacking(theirs...)
		if err := a.Record.Change(func(saved *state.Membership) {
			saved.Inheriting, saved.Remembered.Given = false, saved.Remembered.Given.Inheriting(lacking)
		}); err != nil {
			return err
		}
		if len(lacking) > 0 {
			a.Env.Log.Info("this server takes over the others' arguments: " + config.ArgumentNames(lacking))
			return loop.ErrRestart
		}
	}
	return nil
}

// compare warns while another server runs a component with an argument that it lacks here.
func (a *Arguments) compare(ctx context.Context) error {
	var warning *finding.Finding
	for _, theirs := range a.others(ctx) {
		lacking := a.Node.Config.Lacking(theirs.Arguments)
		maps.DeleteFunc(lacking, func(key string, _ []string) bool {
			return key == config.EtcdArg && a.Node.Self.NoEtcd || key != config.EtcdArg && a.Node.Self.NoAPI
		})
		if len(lacking) > 0 && warning == nil {
			warning = finding.New(finding.SettingConflict, "%s has arguments that this server lacks", theirs.Server).With("lacks", "%s", config.ArgumentNames(lacking)).
				WithFix("add them to %s and restart Muster; or start %s once with %q as that setting's value, to be rid of them", config.DefaultFile, theirs.Server, config.None).AsWarning()
		}
	}
	a.Env.Board.Set("others' arguments", warning.OrNil())
	return nil
}

// CheckFiles names a file that an inherited argument needs, and that did not come with it.
func (a *Arguments) CheckFiles(context.Context) error {
	for _, argument := range a.Node.Config.APIServerArgs {
		name := config.ArgumentName(argument)
		if path, names := config.FileIn(argument); names && !state.Exists(path) && slices.Contains(a.Node.Config.Recalled()[config.APIServerArg], name) {
			return finding.New(finding.ConfigInvalid, "the API server is to run with %s, and this machine has no %s", name, path).
				WithFix("copy that file here from another server, and Muster goes on by itself; to do without, start it once with --%s %s", config.APIServerArg, config.None)
		}
	}
	return nil
}
