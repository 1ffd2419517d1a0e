package finding

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Text renders the finding for a person, ending with a newline.
func (f *Finding) Text() string {
	mark := "✗"
	if f.Severity == Warning {
		mark = "!"
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s %s  %s\n", mark, Printable(string(f.Code)), Printable(f.Summary))
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&out, "    %-10s %s\n", Printable(label), Printable(value))
		}
	}
	for _, fact := range f.Evidence {
		line(fact.Label, fact.Value)
	}
	line("seen by", f.ObservedBy)
	line("fix", f.Fix)
	return out.String()
}

// tokenShape matches a generated token, or its start.
var tokenShape = regexp.MustCompile(`(?i)(muster\d+-(?:agent|server)-)[a-z0-9-]+`)

// WithoutTokens strikes generated tokens out of text. People paste them in the
// wrong place, and a message that quotes the mistake must not give them away.
func WithoutTokens(text string) string { return tokenShape.ReplaceAllString(text, "${1}…") }

func sprintf(format string, args ...any) string { return WithoutTokens(fmt.Sprintf(format, args...)) }

// Printable escapes what a terminal would obey rather than show. Names and
// messages come from machines that nobody has trusted yet.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Some lists the first names, and counts the rest.
func Some(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s, and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
