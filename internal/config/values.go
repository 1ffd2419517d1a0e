package config

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"muster/internal/clock"
	"muster/internal/pattern"
)

// store makes an apply function that puts the parsed value in a field.
func store[T any](parse func(string) (T, error), field func(*Config) *T) func(*Config, string) error {
	return func(c *Config, text string) (err error) {
		*field(c), err = parse(text)
		return err
	}
}

// collect is store for a list, in which a repeat counts once.
func collect[T comparable](parse func(string) (T, error), field func(*Config) *[]T) func(*Config, string) error {
	return func(c *Config, text string) error {
		item, err := parse(text)
		if err == nil && !slices.Contains(*field(c), item) {
			*field(c) = append(*field(c), item)
		}
		return err
	}
}

func asTyped(text string) (string, error) { return text, nil }

func parseSecret(text string) (Secret, error) { return Secret(text), nil }

// ParseSwitch reads the words that people write for on and off.
func ParseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("must be true or false")
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		meant := Suggest(text, choices)
		if meant != "" && strings.EqualFold(meant, text) {
			return meant, nil
		}
		reason := "must be " + strings.Join(choices, " or ")
		if meant != "" {
			return "", advise("did you mean "+meant+"?", "%s", reason)
		}
		return "", errors.New(reason)
	}
}

func setKubeconfigMode(c *Config, text string) error {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	// Writing without reading is the mark of 420, which is what a YAML template makes of 0644.
	writesUnread := mode&0o222&^(mode>>1) != 0
	if err != nil || mode&0o400 == 0 || writesUnread {
		return advise(`write a mode such as "0600" or "0644", in quotes if a template produces the file`,
			"must be permissions in octal, with read access for the owner and for whoever may write")
	}
	c.WriteKubeconfigMode = fs.FileMode(mode)
	return nil
}

func parseCertLifetime(text string) (time.Duration, error) {
	lifetime, err := clock.ParseSpan(text)
	if err != nil || lifetime < 30*time.Second || lifetime > 365*24*time.Hour {
		return 0, errors.New("must be a duration from 30s to 365d, such as 12h or 30d")
	}
	return lifetime, nil
}

var addonName = pattern.Lazy(`^[a-z0-9][a-z0-9_.-]{0,127}$`)

func parseAddon(text string) (string, error) {
	name := strings.ToLower(text)
	if !addonName().MatchString(name) {
		return "", errors.New("must be the name of an add-on, of a manifest without its folder, or of a folder of manifests")
	}
	return name, nil
}

func parseHandler(text string) (string, error) {
	name := strings.ToLower(text)
	if len(validation.IsDNS1123Label(name)) > 0 {
		return "", errors.New("must be the name of a runtime, such as crun, and not its path")
	}
	return name, nil
}
