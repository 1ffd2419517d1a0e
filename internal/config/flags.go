package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"muster/internal/finding"
)

const commandLine = "command line"

// flagTexts records what was typed and judges none of it, because pflag quotes
// the value in the error of a Set that fails.
type flagTexts struct {
	setting *setting
	texts   []string
}

func (f *flagTexts) Set(text string) error {
	f.texts = append(f.texts, text)
	return nil
}

func (f *flagTexts) String() string { return "" }

// Type is what help prints after the flag's name; pflag prints nothing for "bool".
func (f *flagTexts) Type() string {
	if f.setting.shape == toggle {
		return "bool"
	}
	return f.setting.placeholder
}

// AddFlags declares the flags of scope. Servers and agents also get, hidden,
// the flags that they refuse, so that Load can say why.
func AddFlags(flags *pflag.FlagSet, scope Scope) {
	for _, s := range allSettings {
		if scope != Server && scope != Agent && !slices.Contains(s.alsoFlagOf, scope) {
			continue
		}
		flag := flags.VarPF(&flagTexts{setting: s}, s.key, s.short, s.usage())
		flag.Hidden = s.k3sOnly || !s.allowedIn(scope)
		if s.shape == toggle {
			flag.NoOptDefVal = "true"
		}
	}
}

func (s *setting) usage() string {
	switch {
	case s.byDefault != "":
		return s.help + " (default " + s.byDefault + ")"
	case s.shape.holdsMany():
		return s.help + " (repeatable)"
	}
	return s.help
}

// FlagError turns an error from parsing flags into a finding with a suggestion.
// It leaves out the rest of the word, which pflag quotes and may be a secret.
func FlagError(flags *pflag.FlagSet, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if unknown.GetSpecifiedShortnames() != "" {
			return invalid(commandLine, "unknown flag -%s", unknown.GetSpecifiedName()).
				WithFix("write a long flag with two dashes; --help lists them all")
		}
		var offered []string
		flags.VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				offered = append(offered, flag.Name)
			}
		})
		return unknownName(commandLine, "flag", "--", unknown.GetSpecifiedName(), offered)
	}
	if _, ok := errors.AsType[*pflag.InvalidSyntaxError](err); ok {
		return invalid(commandLine, "a flag is malformed").WithFix("write --NAME VALUE or --NAME=VALUE")
	}
	return invalid(commandLine, "%v", err)
}

func fromFlags(flags *pflag.FlagSet) (assignments []assignment, problems []*finding.Finding) {
	flags.VisitAll(func(flag *pflag.Flag) {
		typed, ours := flag.Value.(*flagTexts)
		if !ours || len(typed.texts) == 0 {
			return
		}
		s, origin, texts := typed.setting, "--"+flag.Name, typed.texts
		if !s.shape.holdsMany() {
			texts = texts[len(texts)-1:]
		}
		a := assignment{setting: s, origin: origin, level: flagLevel}
		for _, text := range texts {
			// pflag reads -debug as -d with the value "ebug".
			long, _, _ := strings.Cut(s.short+text, "=")
			switch {
			case strings.TrimSpace(text) == "":
				problems = append(problems, invalid(origin, "the value is empty").
					WithFix("give a value or leave the flag out; if a shell variable supplies it, check that it is set"))
			case s.short != "" && lookup(long) != nil:
				problems = append(problems, invalid("-"+long, "a long flag takes two dashes").WithFix("write --%s", long))
			default:
				a.values = append(a.values, value{text, origin})
			}
		}
		if len(a.values) > 0 {
			assignments = append(assignments, a)
		}
	})
	return assignments, problems
}
