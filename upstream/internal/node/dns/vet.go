package dns

import (
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"muster/contract"
)

// rule is what an entry may do with a plugin.
type rule struct {
	// repeats is set if a block can have the plugin more than once.
	repeats bool
	// vet refuses the options that reach into the host, and may add safe ones.
	vet func(*statement) *contract.DNSProblem
}

// plugins are those that an entry may use. CoreDNS runs as root on the host, where in
// other distributions it has a pod, so none of them may read a file or listen on a port.
var plugins = map[string]rule{
	"any": {}, "bufsize": {}, "cache": {}, "cancel": {}, "dns64": {}, "errors": {}, "header": {}, "local": {}, "minimal": {}, "whoami": {},
	"log":         {repeats: true},
	"rewrite":     {repeats: true},
	"forward":     {repeats: true, vet: vetForward},
	"template":    {repeats: true, vet: vetTemplate},
	"hosts":       {vet: vetHosts},
	"loadbalance": {vet: vetLoadBalance},
}

// builtIn are plugins that people copy from a whole Corefile. They are skipped:
// entries are reloaded anyway, and a forwarder's limit of queries ends a loop.
var builtIn = []string{"loop", "reload"}

func vet(s *statement) *contract.DNSProblem {
	allowed, ok := plugins[s.words[0]]
	if !ok {
		return problemAt(s.line, "%.40q is not among the plugins that an entry may use: %s", s.words[0], strings.Join(slices.Sorted(maps.Keys(plugins)), ", "))
	}
	for _, line := range append([]statement{{line: s.line, words: s.words}}, s.block...) {
		switch text := strings.Join(line.words, " "); {
		case line.block != nil:
			return problemAt(line.line, "blocks are nested too deeply")
		case line.words[0] == "import":
			return problemAt(line.line, "import would read the host's files")
		case strings.Contains(text, "{$") || strings.Contains(text, "{%"):
			return problemAt(line.line, "{$NAME} and {%%NAME%%} would read the host's environment")
		}
	}
	if allowed.vet == nil {
		return nil
	}
	return allowed.vet(s)
}

// following returns the words after the first of the names. A plugin takes what is
// left of a line for its next option, so a name counts wherever it stands.
func following(s statement, names ...string) []string {
	if i := slices.IndexFunc(s.words, func(word string) bool { return slices.Contains(names, word) }); i >= 0 {
		return s.words[i+1:]
	}
	return nil
}

func vetForward(s *statement) *contract.DNSProblem {
	for _, target := range s.words[min(2, len(s.words)):] {
		if !isNameServer(target) {
			return problemAt(s.line, "forward takes IP addresses, and %.80q would be read as a file of the host", target)
		}
	}
	for _, option := range s.block {
		if len(following(option, "tls")) > 0 {
			return problemAt(option.line, "tls would read these files from the host; without them it trusts the usual authorities")
		}
	}
	// A forwarder that leads back here would otherwise use up every socket. The user's own limit comes later, and wins.
	s.block = slices.Insert(s.block, 0, statement{line: s.line, words: []string{"max_concurrent", "1000"}})
	return nil
}

// nameServer is a scheme, then an address and a port, with a name for TLS between them.
var nameServer = regexp.MustCompile(`^(?:(?:dns|tls|https)://)?([\[\]0-9A-Fa-f.:]+)(?:%[\w.-]+)?([\]0-9:]*)$`)

func isNameServer(target string) bool {
	parts := nameServer.FindStringSubmatch(target)
	if parts == nil {
		return false
	}
	_, addrErr := netip.ParseAddr(strings.Trim(parts[1]+parts[2], "[]"))
	_, addrPortErr := netip.ParseAddrPort(parts[1] + parts[2])
	return addrErr == nil || addrPortErr == nil
}

// recordName is a start that cannot turn into the zone file directive $INCLUDE, whatever the query.
var recordName = regexp.MustCompile(`^([\w*.@]|\{\{ *\.(Name|Zone) *\}\})`)

func vetTemplate(s *statement) *contract.DNSProblem {
	for _, option := range s.block {
		for _, record := range following(option, "answer", "additional", "authority") {
			if !recordName.MatchString(record) {
				return problemAt(option.line, "a record must be in quotes and begin with a name, {{ .Name }} or {{ .Zone }}, since another start could include a file of the host")
			}
		}
	}
	return nil
}

func vetHosts(s *statement) *contract.DNSProblem {
	if len(s.words) > 1 && s.words[1] != os.DevNull {
		return problemAt(s.line, "hosts would read %.80q from the host; list the addresses in its block, and name no file, or %s", s.words[1], os.DevNull)
	}
	for _, line := range s.block {
		_, err := netip.ParseAddr(line.words[0])
		isOption := slices.Contains([]string{"fallthrough", "fallthrough_unsupported", "no_reverse", "reload", "ttl"}, line.words[0])
		if !isOption && (err != nil || len(line.words) < 2) {
			return problemAt(line.line, "a line of hosts is an IP address and its names")
		}
	}
	// With no file named it would read /etc/hosts, and look at it again and again.
	if len(s.words) == 1 {
		s.words = []string{"hosts", os.DevNull}
	}
	s.block = append(s.block, statement{line: s.line, words: []string{"reload", "0s"}})
	return nil
}

func vetLoadBalance(s *statement) *contract.DNSProblem {
	if slices.Contains(s.words, "weighted") || slices.ContainsFunc(s.block, func(option statement) bool { return option.words[0] != "prefer" }) {
		return problemAt(s.line, "loadbalance takes only round_robin and prefer; weighted would read a file of the host")
	}
	return nil
}
