package harness

import (
	"errors"
	"slices"
	"strings"

	"muster/internal/finding"
)

// Mentions reports whether the finding, as a person sees it, holds each of the texts.
func Mentions(f *finding.Finding, texts ...string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(f.Text(), text) })
}

// Texts renders findings as a person sees them.
func Texts(findings []*finding.Finding) string {
	var all strings.Builder
	for _, f := range findings {
		all.WriteString(f.Text())
	}
	return all.String()
}

// WantCleared waits until the node's status no longer shows the finding.
func (h *Host) WantCleared(f *finding.Finding) {
	h.c.t.Helper()
	h.await(string(f.Code)+" clears on "+h.Name, func(string) error {
		status, err := h.TryStatus()
		same := func(now *finding.Finding) bool {
			// On a server, a finding of the same code may be about another member.
			return now.Code == f.Code && (now.Summary == f.Summary || status.Node.Role != "server")
		}
		if err == nil && (status.Node.Role == "" || slices.ContainsFunc(status.Findings, same)) {
			err = errors.New("it reports:\n" + Texts(status.Findings))
		}
		return err
	})
}

// Fix is what following a finding's fix takes, besides the commands in it.
type Fix struct {
	// Server runs the commands that the fix sends to a server. It defaults to AnyServer.
	Server *Host
	// Token stands for the word TOKEN, unless one of the commands makes a token.
	Token string
	// Words stand for the other placeholders, such as FILE.
	Words map[string]string
	// Then does what the fix asks for in words, such as using the new token.
	Then func(token string)
}

// WantFixWorks runs the commands of a finding of this node as they are printed,
// each on the machine that the words around it name, and waits until it clears.
func (h *Host) WantFixWorks(f *finding.Finding, fix Fix) {
	h.c.t.Helper()
	h.TypeFix(f, fix)
	h.WantCleared(f)
}

// TypeFix is WantFixWorks for a finding that no node shows, such as a command's. The caller checks the outcome.
func (h *Host) TypeFix(f *finding.Finding, fix Fix) {
	h.c.t.Helper()
	commands, words := f.Commands(), strings.Split(f.Fix, "`")
	if len(commands) == 0 {
		h.c.t.Fatalf("this finding proposes no command:\n%s", f.Text())
	}
	for i, command := range commands {
		on := h
		if sendsToServer(words[2*i], words[2*i+2]) {
			if on = fix.Server; on == nil {
				on = h.c.AnyServer()
			}
		}
		for placeholder, word := range fix.Words {
			command = strings.ReplaceAll(command, placeholder, word)
		}
		result := on.RunWith(Input{Stdin: "y\n", Env: []string{"PASTED=" + fix.Token}}, "sh", "-c", strings.ReplaceAll(command, "TOKEN", `"$PASTED"`))
		if err := result.Err(); err != nil {
			h.c.t.Fatalf("`%s` on %s: %v", command, on.Name, err)
		}
		if strings.HasPrefix(command, "muster token create") {
			fix.Token = strings.TrimSpace(result.Stdout)
		}
	}
	if fix.Then != nil {
		fix.Then(fix.Token)
	}
	h.c.fixed[h.c.t] = append(h.c.fixed[h.c.t], f)
}

func sendsToServer(before, after string) bool {
	return strings.Contains(before, "on a server") || strings.Contains(before, "on its server") ||
		strings.HasPrefix(after, " on a server") || strings.HasPrefix(after, " on it ") || strings.HasPrefix(after, " on the ")
}

// Fixed reports whether the current subtest has typed a fix of the code.
func (c *Cluster) Fixed(code finding.Code) bool {
	return slices.ContainsFunc(c.fixed[c.t], func(f *finding.Finding) bool { return f.Code == code })
}
