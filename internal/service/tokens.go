package service

import (
	"context"
	"errors"
	"maps"
	"slices"

	"muster/internal/config"
	"muster/internal/state"
)

// tokenKeys are the settings that admit machines. Muster writes them to joinDropIn alone.
var tokenKeys = []string{"token", "agent-token"}

// splitTokens parts the tokens from the settings that stay on disk.
func splitTokens(settings config.Values) (tokens, lasting config.Values) {
	tokens, lasting = maps.Clone(settings), maps.Clone(settings)
	maps.DeleteFunc(tokens, func(key string, _ []string) bool { return !slices.Contains(tokenKeys, key) })
	maps.DeleteFunc(lasting, func(key string, _ []string) bool { return slices.Contains(tokenKeys, key) })
	return tokens, lasting
}

// EarlierSettings returns what earlier runs of `muster install` were given, with any token that has not been used yet.
func EarlierSettings() (config.Values, error) {
	lasting, err := config.ReadValues(InstallDropIn)
	if err != nil {
		return nil, err
	}
	unused, err := config.ReadValues(joinDropIn)
	return lasting.With(unused), err
}

// ForgetTokens is for a node that has joined. It takes every token out of the files that Muster has
// written, so that none stays behind an installation that ended before the node got in.
func ForgetTokens(ctx context.Context, cfg *config.Config) error {
	// A node with another config file has not read these files.
	if cfg.Given("config") || !slices.ContainsFunc([]string{joinDropIn, InstallDropIn, ApplyDropIn}, state.Exists) {
		return nil
	}
	// An installation that is under way may have left a new secret for the node's next start.
	unlock, err := lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return forgetTokens(joinDropIn, InstallDropIn, ApplyDropIn)
}

// forgetTokens deletes the file that holds only tokens, and strikes them from the others, and from their earlier copies.
func forgetTokens(onlyTokens string, others ...string) error {
	err := removeAll(onlyTokens, onlyTokens+previousSuffix)
	for _, path := range others {
		err = errors.Join(err, strikeTokens(path), strikeTokens(path+previousSuffix))
	}
	return err
}

func strikeTokens(path string) error {
	settings, err := config.ReadValues(path)
	tokens, lasting := splitTokens(settings)
	if err != nil || len(tokens) == 0 {
		return err
	}
	return state.WriteFile(path, []byte(lasting.DropIn(dropInComment)))
}
