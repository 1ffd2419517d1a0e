package config

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// inheritedArguments are those that servers pass on to one another.
var inheritedArguments = []string{APIServerArg, managerArg, schedulerArg, EtcdArg}

var (
	// machinesOwn matches the names of arguments whose value would be wrong, or needless, on another machine.
	machinesOwn = regexp.MustCompile(`(^|-)(address|port|urls)$|^(v|vmodule|log-level|external-hostname)$`)
	// readsFile matches those that name a file which must be there.
	readsFile = regexp.MustCompile(`-(file|config)$`)
)

// Arguments returns, by key, those in force that another server should have too, each as name=value. They may hold secrets.
func (c *Config) Arguments() Values {
	values := Values{}
	for i, texts := range [][]string{c.APIServerArgs, c.ControllerManagerArgs, c.SchedulerArgs, c.EtcdArgs} {
		for _, text := range texts {
			if !machinesOwn.MatchString(ArgumentName(text)) {
				values[inheritedArguments[i]] = append(values[inheritedArguments[i]], text)
			}
		}
	}
	return values
}

// Lacking returns those of other servers' Arguments for which this one has no value of its own, and has not said "none".
// Of two servers that have one, the first counts.
func (c *Config) Lacking(others ...Values) Values {
	own, lacking := c.Arguments(), Values{}
	for _, theirs := range others {
		for _, key := range inheritedArguments {
			had := slices.Concat(own[key], lacking[key])
			for _, text := range theirs[key] {
				sameName := func(other string) bool { return ArgumentName(other) == ArgumentName(text) }
				if _, err := parseArgument(text); err == nil && !c.Cleared(key) && !slices.ContainsFunc(had, sameName) {
					lacking[key] = append(lacking[key], text)
				}
			}
		}
	}
	return lacking
}

// FileIn returns the file that an argument has its component read, if it is of that kind.
func FileIn(argument string) (path string, names bool) {
	name, path, _ := strings.Cut(argument, "=")
	return path, readsFile.MatchString(name) && filepath.IsAbs(path)
}
