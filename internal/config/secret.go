package config

import "log/slog"

// Secret is text that printing, marshalling and logging all leave out.
type Secret string

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

// String shows only whether there is a secret.
func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "[redacted]"
}

// GoString redacts under %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText redacts in JSON and YAML.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// LogValue redacts in structured logs.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }
