package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

var taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

func addLabel(c *Config, text string) error {
	key, label, found := strings.Cut(text, "=")
	if !found {
		return errors.New("must be KEY=VALUE, though the value may be empty")
	}
	if err := checkLabel(key, label); err != nil {
		return err
	}
	if c.NodeLabels == nil {
		c.NodeLabels = map[string]string{}
	}
	c.NodeLabels[key] = label
	return nil
}

func addTaint(c *Config, text string) error {
	pair, typedEffect, found := strings.Cut(text, ":")
	if !found {
		return errors.New("must be KEY[=VALUE]:EFFECT, as in dedicated=gpu:NoSchedule")
	}
	key, label, _ := strings.Cut(pair, "=")
	if err := checkLabel(key, label); err != nil {
		return err
	}
	effect, err := oneOf(taintEffects...)(typedEffect)
	if err != nil {
		return fmt.Errorf("the effect %w", err)
	}
	// Kubernetes refuses a Node with two taints of one key and effect, so the later wins.
	c.NodeTaints = append(slices.DeleteFunc(c.NodeTaints, func(earlier string) bool {
		return earlier == key+":"+effect || strings.HasPrefix(earlier, key+"=") && strings.HasSuffix(earlier, ":"+effect)
	}), pair+":"+effect)
	return nil
}

func checkLabel(key, label string) error {
	const rule = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
	if len(content.IsLabelKey(key)) > 0 {
		return errors.New("the key must be " + rule + ", after an optional lower-case DNS name and '/'")
	}
	if len(content.IsLabelValue(label)) > 0 {
		return errors.New("the value must be " + rule)
	}
	return nil
}
