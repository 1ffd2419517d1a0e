package config

import (
	"errors"
	"fmt"
	"strings"

	"muster/internal/finding"
	"muster/internal/pattern"
)

// advice is the reason why a value is refused, with a fix of its own.
type advice struct{ reason, fix string }

func (a advice) Error() string { return a.reason }

func advise(fix, format string, args ...any) error {
	return advice{reason: fmt.Sprintf(format, args...), fix: fix}
}

func invalid(origin, format string, args ...any) *finding.Finding {
	return finding.New(finding.ConfigInvalid, "%s: %s", origin, fmt.Sprintf(format, args...))
}

// Anything longer or looser than these may be a secret that a slip of the
// keyboard ran into its neighbour, or put in the wrong place.
var (
	quotableValue = pattern.Lazy(`^[!-~]{1,50}$`)
	quotableName  = pattern.Lazy(`^[a-zA-Z_.+-]{1,40}[0-9]?[a-zA-Z_.+-]{0,20}$`)
)

func badValue(s *setting, item value, err error) *finding.Finding {
	subject := ""
	if item.origin != "--"+s.key {
		subject = s.key + ": "
	}
	f := invalid(item.origin, "%s%v", subject, err)
	// What is given as a token file is often the token itself.
	mayBeSecret := s.private || s.fileOf != "" && !strings.HasPrefix(item.text, "/")
	if !mayBeSecret && quotableValue().MatchString(item.text) {
		f = f.With("value", "%s", item.text)
	}
	if advised, ok := errors.AsType[advice](err); ok {
		return f.WithFix("%s", advised.fix)
	}
	return f
}

// unknownName refuses a key or a flag. The dashes are what its kind is written with.
func unknownName(origin, kind, dashes, name string, candidates []string) *finding.Finding {
	suggestion := Suggest(name, candidates)
	f := invalid(origin, "unknown %s %q", kind, dashes+name)
	if !quotableName().MatchString(name) || suggestion == "" && runsIntoSecret(name) {
		f = invalid(origin, "unknown %s, not shown as it may hold a secret", kind)
	}
	if suggestion != "" {
		return f.WithFix("did you mean %s%s?", dashes, suggestion)
	}
	return f.WithFix("correct or remove it; --help lists the settings")
}

func runsIntoSecret(name string) bool {
	_, rest, _ := strings.Cut(strings.ToLower(name), "token")
	return rest != ""
}
