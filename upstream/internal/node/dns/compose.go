package dns

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"muster/contract"
)

// The ConfigMap as a whole is limited to 1 MiB by Kubernetes.
const (
	maxEntries = 100
	maxZones   = 1000
)

// composer adds entries to the supervisor's Corefile, which is one block for the root zone.
type composer struct {
	port, domain string
	bind         statement
	overrides    []statement
	servers      []statement
	// zones says who has each zone.
	zones map[string]string
}

// compose returns the Corefile with the entries that are sound, and says what is wrong with the others.
func compose(base string, custom entries) (string, []contract.DNSProblem, error) {
	blocks, flaw := parse(base)
	if flaw != nil || len(blocks) != 1 {
		return "", nil, fmt.Errorf("the Corefile is not one server block: %+v", flaw)
	}
	main := blocks[0]
	bind, kubernetes := slices.IndexFunc(main.block, named("bind")), slices.IndexFunc(main.block, named("kubernetes"))
	if bind < 0 || kubernetes < 0 || len(main.block[kubernetes].words) < 2 {
		return "", nil, errors.New("the Corefile lacks bind or kubernetes")
	}
	c := composer{port: strings.TrimPrefix(main.words[0], "."), bind: main.block[bind], domain: dns.CanonicalName(main.block[kubernetes].words[1])}
	c.zones = map[string]string{".": "the main block, which a key that ends in .override extends", c.domain: "the cluster's own names"}

	problems := []contract.DNSProblem{}
	for i, key := range slices.Sorted(maps.Keys(custom)) {
		if i == maxEntries {
			problems = append(problems, contract.DNSProblem{Key: key, Reason: fmt.Sprintf("only the first %d keys are read", maxEntries)})
			break
		}
		if flaw := c.add(key, custom[key]); flaw != nil {
			flaw.Key = key
			problems = append(problems, *flaw)
		}
	}
	// Named here, the cluster's domain is not lost to a block for its parent, such as "local".
	if len(c.servers) > 0 {
		main.words = append(main.words, c.domain+c.port)
	}
	// The user's forwarders come first, and the user's cache takes the place of Muster's.
	main.block = slices.Concat(c.overrides, slices.DeleteFunc(main.block, func(s statement) bool { return clashes(c.overrides, s) }))
	return render(append([]statement{main}, c.servers...)).String(), problems, nil
}

func named(name string) func(statement) bool {
	return func(s statement) bool { return s.words[0] == name }
}

// clashes reports whether the block already has a plugin that it can have only once.
func clashes(block []statement, s statement) bool {
	return !plugins[s.words[0]].repeats && slices.ContainsFunc(block, named(s.words[0]))
}

// add takes an entry whole or not at all.
func (c *composer) add(key string, text []byte) *contract.DNSProblem {
	kind := strings.ToLower(path.Ext(key))
	if kind != ".server" && kind != ".override" {
		return problemAt(0, "a key must end in .server or .override")
	}
	if !utf8.Valid(text) || slices.Contains(text, 0) {
		return problemAt(0, "the text is not UTF-8")
	}
	statements, flaw := parse(string(text))
	if flaw != nil {
		return flaw
	}
	if kind == ".server" {
		return c.addServers(key, statements)
	}
	for i, s := range statements {
		// Without this, a list of hosts would fail every other name, the cluster's too.
		if s.words[0] == "hosts" && !slices.ContainsFunc(s.block, named("fallthrough")) {
			statements[i].block = append(s.block, statement{line: s.line, words: []string{"fallthrough"}})
		}
	}
	overrides, flaw := extend(c.overrides, statements)
	if flaw == nil {
		c.overrides = overrides
	}
	return flaw
}

func (c *composer) addServers(key string, blocks []statement) *contract.DNSProblem {
	zones := maps.Clone(c.zones)
	var servers []statement
	for _, block := range blocks {
		if block.block == nil || plugins[block.words[0]].vet != nil && len(block.words) > 1 {
			return problemAt(block.line, "a .server entry holds blocks such as example.org:53 { ... }; plugins alone go under a key that ends in .override")
		}
		server := statement{line: block.line}
		for _, word := range strings.FieldsFunc(strings.Join(block.words, ","), func(r rune) bool { return r == ',' }) {
			found, flaw := zonesOf(block.line, word)
			if flaw != nil {
				return flaw
			}
			for _, zone := range found {
				if holder, taken := zones[zone]; taken {
					return problemAt(block.line, "the zone %q is taken by %s", zone, holder)
				}
				zones[zone] = key
				server.words = append(server.words, zone+c.port)
			}
			if len(zones) > maxZones {
				return problemAt(block.line, "there are more than %d zones", maxZones)
			}
		}
		if len(server.words) == 0 {
			return problemAt(block.line, "the block names no zone")
		}
		var flaw *contract.DNSProblem
		if server.block, flaw = extend([]statement{c.bind}, block.block); flaw != nil {
			return flaw
		}
		servers = append(servers, server)
	}
	c.zones, c.servers = zones, append(c.servers, servers...)
	return nil
}

var zoneName = regexp.MustCompile(`^(\.|([\w-]{1,63}\.)+)$`)

// zonesOf reads a block's key. A range of addresses stands for its reverse zones.
func zonesOf(line int, word string) ([]string, *contract.DNSProblem) {
	address := strings.TrimPrefix(strings.ToLower(word), "dns://")
	if strings.Contains(address, "://") {
		return nil, problemAt(line, "%.80q would open another port; only plain DNS is served", word)
	}
	zones, port, err := plugin.SplitHostPort(address)
	if err == nil && port != "" && port != "53" {
		return nil, problemAt(line, "%.80q would open another port; write port 53, or none", word)
	}
	for i := range zones {
		zones[i] = dns.Fqdn(zones[i])
	}
	if err != nil || slices.ContainsFunc(zones, func(zone string) bool { return !zoneName.MatchString(zone) }) {
		return nil, problemAt(line, "%.80q is not the name of a zone", word)
	}
	return zones, nil
}

// extend returns the block with the plugins added, once each has been vetted and CoreDNS has accepted it.
func extend(block, added []statement) ([]statement, *contract.DNSProblem) {
	block = slices.Clone(block)
	for _, s := range added {
		if slices.Contains(builtIn, s.words[0]) {
			continue
		}
		if flaw := vet(&s); flaw != nil {
			return nil, flaw
		}
		if clashes(block, s) {
			return nil, problemAt(s.line, "a block can have %s only once, and this one has it already", s.words[0])
		}
		if flaw := try(s); flaw != nil {
			return nil, flaw
		}
		block = append(block, s)
	}
	return block, nil
}

var positioned = regexp.MustCompile(`Corefile:(\d+) - (Error during parsing: )?`)

// try has the plugin read its settings, and starts nothing.
func try(s statement) (flaw *contract.DNSProblem) {
	defer func() {
		if cause := recover(); cause != nil {
			flaw = problemAt(s.line, "%s cannot read this: %.200v", s.words[0], cause)
		}
	}()
	corefile := render([]statement{{line: s.line, words: []string{"."}, block: []statement{s}}})
	err := caddy.ValidateAndExecuteDirectives(input(corefile.String()), nil, true)
	if err == nil {
		return nil
	}
	line := s.line
	if match := positioned.FindStringSubmatch(err.Error()); match != nil {
		if at, _ := strconv.Atoi(match[1]); at >= 1 && at <= len(corefile.origins) {
			line = corefile.origins[at-1]
		}
	}
	return problemAt(line, "%.300s", positioned.ReplaceAllString(err.Error(), ""))
}
