package cluster

import (
	"regexp"
	"strings"

	"muster/internal/finding"
)

// SaysReady reports whether a supervisor's log announces that the node is up.
func SaysReady(log string) bool { return strings.Contains(log, "is ready") }

var (
	headline = regexp.MustCompile(`✗ ([a-z]+(?:-[a-z]+)*) +(.*)`)
	detail   = regexp.MustCompile(`^ {4,}(\S+(?: \S+)??) {2,}(\S.*)`)
)

// LoggedErrors recovers the findings of error severity that a log shows, in
// order, whether or not they cleared later.
func LoggedErrors(log string) []*finding.Finding {
	var found []*finding.Finding
	var open *finding.Finding
	for line := range strings.Lines(log) {
		if match := headline.FindStringSubmatch(line); match != nil {
			open = finding.New(finding.Code(match[1]), "%s", match[2])
			open.Severity = finding.Error
			found = append(found, open)
			continue
		}
		match := detail.FindStringSubmatch(line)
		switch {
		case open == nil || !strings.HasPrefix(line, "    "):
			open = nil
		case match == nil:
			label, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			open.Evidence = append(open.Evidence, finding.Fact{Label: label, Value: value})
		case match[1] == "fix":
			open.Fix = match[2]
		case match[1] == "seen by":
			open.ObservedBy = match[2]
		default:
			open.Evidence = append(open.Evidence, finding.Fact{Label: match[1], Value: match[2]})
		}
	}
	return found
}

func lastLine(log string) string {
	log = strings.TrimSpace(log)
	return log[strings.LastIndexByte(log, '\n')+1:]
}
