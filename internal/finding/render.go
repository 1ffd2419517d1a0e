package finding

import (
	"fmt"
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
