package registries

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/pattern"
)

// maxWrappers bounds the chain of anchors and aliases before one value, which may be a loop.
const maxWrappers = 8

// sections lists the keys of each part of the file that has fixed ones.
var sections = []section{topLevel, mirrorEntry, hostEntry, authSection, tlsSection}

type section struct {
	place string
	keys  []string
}

var (
	topLevel    = section{"at the top level", []string{"mirrors", "configs"}}
	mirrorEntry = section{"under a host in mirrors", []string{"endpoint", "rewrite"}}
	hostEntry   = section{"under a host in configs", []string{"auth", "tls"}}
	authSection = section{"under auth", []string{"username", "password", "auth", "identity_token"}}
	tlsSection  = section{"under tls", []string{"ca_file", "cert_file", "key_file", "insecure_skip_verify"}}
)

// Anything looser may be a password that a slip of the keyboard made into a key.
var quotableKey = pattern.Lazy(`^[a-zA-Z_-]{1,24}$`)

// tree walks the file's syntax tree. Decoding would lose positions, and turn a
// password such as 0123 into a number.
type tree struct {
	path     string
	anchors  map[string]ast.Node
	problems []error
}

// field is a key and its value. The zero value is a key that is absent.
type field struct {
	name  string
	line  int
	value ast.Node
}

func lineOf(node ast.Node) int {
	if t := node.GetToken(); t != nil && t.Position != nil {
		return t.Position.Line
	}
	return 1
}

func (t *tree) refuse(at field, fix, format string, args ...any) {
	t.problems = append(t.problems,
		finding.New(finding.ConfigInvalid, "%s:%d: %s", t.path, at.line, fmt.Sprintf(format, args...)).WithFix("%s", fix))
}

func (t *tree) err() error { return errors.Join(t.problems...) }

// resolve returns the node that holds the field's value, or nil if it has none.
func (t *tree) resolve(f field) ast.Node {
	node := f.value
	for range maxWrappers {
		switch wrapper := node.(type) {
		case nil, *ast.NullNode:
			return nil
		case *ast.AnchorNode:
			node = wrapper.Value
		case *ast.AliasNode:
			if target, found := t.anchors[wrapper.Value.GetToken().Value]; found {
				node = target
			}
		case *ast.TagNode:
			if wrapper.Start.Value == "!!str" {
				node = wrapper.Value
			}
		default:
			return node
		}
	}
	t.refuse(f, "write the value out, in single quotes", "YAML reads this as a tag or an alias that Muster cannot follow")
	return nil
}

// pairs reads a mapping of at most limit keys, in the file's order.
func (t *tree) pairs(f field, limit int, form string) (pairs []field) {
	node := t.resolve(f)
	mapping, ok := node.(*ast.MappingNode)
	switch {
	case node == nil:
	case !ok:
		t.refuse(field{line: lineOf(node)}, "write each on a line of its own, with a space after the colon and no dash before it", "this is not of the form %s", form)
	case len(mapping.Values) > limit:
		t.refuse(f, "remove some", "this has more than %d entries", limit)
	default:
		for _, pair := range mapping.Values {
			pairs = append(pairs, field{name: pair.Key.GetToken().Value, line: lineOf(pair.Key), value: pair.Value})
		}
	}
	return pairs
}

// fields reads a mapping with the section's keys, and adds them to those that are known.
func (t *tree) fields(f field, in section, known map[string]field) map[string]field {
	for _, pair := range t.pairs(f, maxHosts, "KEY: VALUE") {
		pair.name = strings.ToLower(strings.TrimSpace(pair.name))
		if first, repeated := known[pair.name]; repeated {
			t.refuse(pair, "merge the two, or remove one", "%s is repeated from line %d", pair.name, first.line)
		} else if slices.Contains(in.keys, pair.name) {
			known[pair.name] = pair
		} else if !t.refuseMisplaced(pair) {
			t.refuseUnknown(pair, in)
		}
	}
	return known
}

func (t *tree) refuseMisplaced(f field) bool {
	name := strings.ToLower(f.name)
	home := slices.IndexFunc(sections, func(s section) bool { return slices.Contains(s.keys, name) })
	if home >= 0 {
		t.refuse(f, "correct the indentation: it belongs "+sections[home].place, "%s is in the wrong place", name)
	}
	return home >= 0
}

func (t *tree) refuseUnknown(f field, in section) {
	fix := "the keys " + in.place + " are " + strings.Join(in.keys, ", ")
	suggestion := config.Suggest(f.name, in.keys)
	if suggestion != "" {
		fix = "did you mean " + suggestion + "?"
	} else if validHost(f.name) && strings.Contains(f.name, ".") {
		fix += "; a host belongs directly under mirrors or configs"
	}
	if quotableKey().MatchString(f.name) && (suggestion != "" || in.place != authSection.place) {
		t.refuse(f, fix, "unknown key %q", f.name)
	} else {
		t.refuse(f, fix, "unknown key, not shown as it may hold a secret")
	}
}

// text reads one scalar.
func (t *tree) text(f field) (text string) {
	switch node := t.resolve(f).(type) {
	case nil:
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		// YAML joins a line that is indented too far to the value above it.
		if scalar := node.GetToken(); scalar.Type == token.StringType && strings.Contains(strings.TrimSpace(scalar.Origin), "\n") {
			t.refuse(f, "correct the indentation, or put the value in quotes", "this value runs over several lines")
		} else {
			text = scalar.Value
		}
	case *ast.LiteralNode:
		text = strings.TrimRight(node.Value.Value, "\n")
	default:
		t.refuse(f, "write it on one line, in single quotes if it starts with a symbol or contains \": \"", "this takes one value, with nothing nested")
	}
	if strings.ContainsRune(text, utf8.RuneError) {
		t.refuse(f, "save the file as UTF-8", "this value is not UTF-8")
		return ""
	}
	return text
}

// items reads a list of at most limit values, or one value.
func (t *tree) items(f field, limit int) (items []field) {
	switch node := t.resolve(f).(type) {
	case nil:
	case *ast.SequenceNode:
		if len(node.Values) > limit {
			t.refuse(f, "remove some", "this has more than %d entries", limit)
			break
		}
		for _, item := range node.Values {
			items = append(items, field{name: f.name, line: lineOf(item), value: item})
		}
	default:
		items = []field{f}
	}
	return items
}
