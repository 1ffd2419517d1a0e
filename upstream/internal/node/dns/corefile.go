package dns

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/coredns/caddy/caddyfile"

	"muster/contract"
)

// maxDepth is a server block, a plugin and its options.
const maxDepth = 3

// statement is a line of a Corefile, with the block that it opens.
type statement struct {
	line  int
	words []string
	block []statement
}

func problemAt(line int, format string, args ...any) *contract.DNSProblem {
	return &contract.DNSProblem{Line: line, Reason: fmt.Sprintf(format, args...)}
}

// parse uses only the lexer of CoreDNS, whose parser would already read files and the environment.
func parse(text string) ([]statement, *contract.DNSProblem) {
	tokens := caddyfile.NewDispenser("", strings.NewReader(text))
	// The last of these is the statement whose block is being read.
	open := []statement{{}}
	lineIsOpen := false
	for tokens.Next() {
		word, line := tokens.Val(), tokens.Line()
		block := &open[len(open)-1].block
		last := len(*block) - 1
		switch {
		case strings.Contains(word, "\n"):
			return nil, problemAt(line, "a quote is not closed on its line")
		case word == "{" && (last < 0 || !lineIsOpen):
			return nil, problemAt(line, "a { must follow a zone or a plugin")
		case word == "{" && len(open) == maxDepth:
			return nil, problemAt(line, "blocks are nested too deeply")
		case word == "{":
			opener := (*block)[last]
			*block, opener.block = (*block)[:last], []statement{}
			open = append(open, opener)
		case word == "}" && len(open) == 1:
			return nil, problemAt(line, "this } closes nothing")
		case word == "}":
			closed := open[len(open)-1]
			open = open[:len(open)-1]
			open[len(open)-1].block = append(open[len(open)-1].block, closed)
		case lineIsOpen && ((*block)[last].line == line || len(open) == 1 && endsInComma((*block)[last])):
			(*block)[last].words = append((*block)[last].words, word)
		default:
			*block = append(*block, statement{line: line, words: []string{word}})
		}
		lineIsOpen = word != "{" && word != "}"
	}
	if len(open) > 1 {
		return nil, problemAt(open[len(open)-1].line, "the { of this line is never closed")
	}
	return open[0].block, nil
}

// endsInComma recognises a list of zones that goes on in the next line.
func endsInComma(s statement) bool { return strings.HasSuffix(s.words[len(s.words)-1], ",") }

// rendering is a Corefile, and for each of its lines the one that it came from.
type rendering struct {
	strings.Builder
	origins []int
}

func render(statements []statement) *rendering {
	var r rendering
	r.add(statements, "")
	return &r
}

func (r *rendering) add(statements []statement, indent string) {
	writeLine := func(origin int, text string) {
		r.WriteString(indent + text + "\n")
		r.origins = append(r.origins, origin)
	}
	for _, s := range statements {
		var words []string
		for _, word := range s.words {
			words = append(words, quote(word))
		}
		if len(s.block) == 0 {
			writeLine(s.line, strings.Join(words, " "))
			continue
		}
		writeLine(s.line, strings.Join(words, " ")+" {")
		r.add(s.block, indent+"\t")
		writeLine(s.line, "}")
	}
}

// quote leaves alone a word that needs none, since inside quotes a last backslash would be an escape.
func quote(word string) string {
	if word != "" && word[0] != '"' && !strings.ContainsFunc(word, func(r rune) bool { return unicode.IsSpace(r) || r == '#' || r == '\uFEFF' }) {
		return word
	}
	return `"` + strings.ReplaceAll(word, `"`, `\"`) + `"`
}
