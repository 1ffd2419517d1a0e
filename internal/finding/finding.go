// Package finding is Muster's error type: a stable code, the evidence, the
// machine that saw it, and the fix.
package finding

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
)

// Severity says whether a finding stops something from working.
type Severity string

// The severities. Only an Error makes a command exit non-zero.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Fact is one labelled line of evidence.
type Fact struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

// Finding is something wrong, with what to do about it. Its JSON form is a
// public interface. Treat a Finding as immutable: the With methods copy it.
type Finding struct {
	Code       Code     `json:"code"`
	Severity   Severity `json:"severity"`
	Summary    string   `json:"summary"`
	Evidence   []Fact   `json:"evidence"`
	Fix        string   `json:"fix"`
	ObservedBy string   `json:"observedBy"`
}

// New makes a finding with the severity and the general fix declared for code.
func New(code Code, format string, args ...any) *Finding {
	declared, _ := Lookup(code)
	return &Finding{
		Code:     code,
		Severity: declared.Severity,
		Summary:  sprintf(format, args...),
		Evidence: []Fact{},
		Fix:      declared.Fix,
	}
}

// With adds a line of evidence.
func (f *Finding) With(label, format string, args ...any) *Finding {
	changed := *f
	changed.Evidence = append(slices.Clip(f.Evidence), Fact{label, sprintf(format, args...)})
	return &changed
}

// WithFix replaces the general fix by one for this case. Write any command in
// it with Command.
func (f *Finding) WithFix(format string, args ...any) *Finding {
	changed := *f
	changed.Fix = sprintf(format, args...)
	return &changed
}

// AsWarning lowers the severity.
func (f *Finding) AsWarning() *Finding {
	changed := *f
	changed.Severity = Warning
	return &changed
}

// AsError raises it.
func (f *Finding) AsError() *Finding {
	changed := *f
	changed.Severity = Error
	return &changed
}

// SeenBy names the observer, unless the finding already has one.
func (f *Finding) SeenBy(machine string) *Finding {
	if f.ObservedBy != "" {
		return f
	}
	changed := *f
	changed.ObservedBy = machine
	return &changed
}

func (f *Finding) Error() string { return string(f.Code) + ": " + f.Summary }

// From returns the finding in err's chain, or that for a disk's own error. Any
// other error becomes Unknown, rather than a guess.
func From(err error) *Finding {
	if f, ok := errors.AsType[*Finding](err); ok {
		return f
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOSPC, syscall.EDQUOT:
		return New(DiskFull, "a disk has no room").With("error", "%v", err)
	case syscall.EROFS, syscall.EIO, syscall.EUCLEAN:
		return New(HostUnsupported, "a disk is read-only, or failing").With("error", "%v", err).
			WithFix("look for its errors in the kernel's log, repair it, and mount it read-write")
	}
	return New(Unknown, "%v", err)
}

// ReadLog is the start of a fix that sends the reader to a component's log.
func ReadLog(component string) string { return "read " + Command("muster", "logs", component) }

// Same reports whether the two say the same thing of the same machine.
func (f *Finding) Same(other *Finding) bool {
	return f.Code == other.Code && f.Summary == other.Summary && f.ObservedBy == other.ObservedBy
}

// All is From for an error that may join several, as errors.Join does.
func All(err error) []*Finding {
	if err == nil {
		return nil
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return []*Finding{From(err)}
	}
	var all []*Finding
	for _, part := range joined.Unwrap() {
		all = append(all, All(part)...)
	}
	return all
}

// Join makes one error of the findings; it is nil if there are none.
func Join(findings []*Finding) error {
	errs := make([]error, len(findings))
	for i, f := range findings {
		errs[i] = f
	}
	return errors.Join(errs...)
}

// Is reports whether err is a finding with one of the codes.
func Is(err error, codes ...Code) bool {
	f, ok := errors.AsType[*Finding](err)
	return ok && slices.Contains(codes, f.Code)
}

// Errors keeps the findings of error severity.
func Errors(findings []*Finding) []*Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f *Finding) bool { return f.Severity != Error })
}

// Command writes a command line for a fix: between backquotes, and quoted so
// that every word stays one word in a shell.
func Command(words ...string) string {
	return "`" + shellescape.QuoteCommand(words) + "`"
}

// Commands returns the command lines that the fix proposes, in order.
func (f *Finding) Commands() []string {
	var commands []string
	parts := strings.Split(f.Fix, "`")
	for i := 1; i < len(parts)-1; i += 2 {
		commands = append(commands, parts[i])
	}
	return commands
}

// OrNil returns the finding as an error, and a nil finding as a nil error.
func (f *Finding) OrNil() error {
	if f == nil {
		return nil
	}
	return f
}

// MayNotRead is for a file or folder that is closed to this user.
func MayNotRead(path string) *Finding {
	return New(NotAllowed, "this user may not read %s", path).WithFix("run the command again with sudo")
}
