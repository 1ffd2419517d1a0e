package node

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
	"muster/internal/wire"
)

// typeArguments asks a server for those of its control plane.
const typeArguments = "arguments"

type serverArguments struct {
	Server    string        `json:"server"`
	Arguments config.Values `json:"arguments"`
}

func (s *server) ownArguments(context.Context, wire.None) (serverArguments, error) {
	return serverArguments{s.self.Name, s.config.Arguments()}, nil
}

// othersArguments asks the servers in reach. One that is too old to know the question has none to give.
func (s *server) othersArguments(ctx context.Context) (replies []serverArguments) {
	for _, current := range s.keeper.Links.Get() {
		if current.ServerID == s.self.ID {
			continue
		}
		var reply serverArguments
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		err := current.Session.Call(ctx, typeArguments, nil, &reply)
		if cancel(); err == nil || finding.Is(err, finding.VersionSkew) {
			replies = append(replies, reply)
		}
	}
	return replies
}

// inheritArguments gives a new server what the others run with, before it runs anything: or its API would be a way around their audit and admission.
func (s *server) inheritArguments(ctx context.Context) error {
	// patienceForAll is how long a server that is down holds up the join.
	const patienceForAll = 2 * time.Second
	var firstReply time.Time
	for s.remembered().Inheriting {
		changed := s.keeper.Links.Changed()
		replies := s.othersArguments(ctx)
		if len(replies) > 0 && firstReply.IsZero() {
			firstReply = time.Now()
		}
		if len(replies) == 0 || len(replies) < len(s.keeper.View.Get().Servers(s.self.ID)) && time.Since(firstReply) < patienceForAll {
			if !latest.Sleep(ctx, patienceForAll/4, changed) {
				return nil
			}
			continue
		}
		var theirs []config.Values
		for _, reply := range replies {
			theirs = append(theirs, reply.Arguments)
		}
		lacking := s.config.Lacking(theirs...)
		if err := s.remember(func(saved *state.Membership) {
			saved.Inheriting, saved.Remembered.Given = false, saved.Remembered.Given.Inheriting(lacking)
		}); err != nil {
			return err
		}
		if len(lacking) > 0 {
			s.log.Info("this server takes over the others' arguments: " + argumentNames(lacking))
			return errRestart
		}
	}
	return nil
}

// compareArguments warns while another server runs a component with an argument that it lacks here.
func (s *server) compareArguments(ctx context.Context) error {
	var warning *finding.Finding
	for _, theirs := range s.othersArguments(ctx) {
		lacking := s.config.Lacking(theirs.Arguments)
		maps.DeleteFunc(lacking, func(key string, _ []string) bool {
			return key == config.EtcdArg && s.self.NoEtcd || key != config.EtcdArg && s.self.NoAPI
		})
		if len(lacking) > 0 && warning == nil {
			warning = finding.New(finding.SettingConflict, "%s has arguments that this server lacks", theirs.Server).With("lacks", "%s", argumentNames(lacking)).
				WithFix("add them to %s and restart Muster; or start %s once with %q as that setting's value, to be rid of them", config.DefaultFile, theirs.Server, config.None).AsWarning()
		}
	}
	s.board.Set("others' arguments", warning.OrNil())
	return nil
}

// checkArgumentFiles names a file that an inherited argument needs, and that did not come with it.
func (s *server) checkArgumentFiles(context.Context) error {
	for _, argument := range s.config.APIServerArgs {
		name := config.ArgumentName(argument)
		if path, names := config.FileIn(argument); names && !state.Exists(path) && slices.Contains(s.config.Recalled()[config.APIServerArg], name) {
			return finding.New(finding.ConfigInvalid, "the API server is to run with %s, and this machine has no %s", name, path).
				WithFix("copy that file here from another server, and Muster goes on by itself; to do without, start it once with --%s %s", config.APIServerArg, config.None)
		}
	}
	return nil
}

// explainRemembered says which arguments are in force unasked: in the log, and as a finding while a component fails.
func (m *member) explainRemembered(ctx context.Context) {
	recalled := m.config.Recalled()
	if len(recalled) == 0 {
		return
	}
	m.log.Info("remembered from an earlier start: " + argumentNames(recalled))
	var forgetting []string
	for _, key := range slices.Sorted(maps.Keys(recalled)) {
		forgetting = append(forgetting, "--"+key+" "+config.None)
	}
	hint := finding.New(finding.ConfigInvalid, "a component fails, and arguments of an earlier start are still in force").With("remembered", "%s", argumentNames(recalled)).
		WithFix("if one of them is the cause, start Muster once with %s", strings.Join(forgetting, " ")).AsWarning()
	m.repair(ctx, "remembered arguments", time.Hour, func(context.Context) error {
		failing := slices.ContainsFunc(m.board.Current(), func(f *finding.Finding) bool { return f.Code == finding.ComponentFailing })
		m.board.Set("arguments in force", map[bool]error{true: hint}[failing])
		return nil
	}, &m.findingsChanged)
}

// argumentNames leaves out the values, which may be secrets.
func argumentNames(arguments config.Values) string {
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(arguments)) {
		var names []string
		for _, argument := range arguments[key] {
			names = append(names, config.ArgumentName(argument))
		}
		settings = append(settings, key+" "+strings.Join(slices.Compact(names), ", "))
	}
	return strings.Join(settings, "; ")
}
