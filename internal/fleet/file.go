// Package fleet brings a list of machines to the state that one file describes, over SSH.
package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"

	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/pattern"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/token"
)

const (
	mostHosts    = 500
	mostProblems = 20
)

// File is a cluster.yaml. Its paths are absolute.
type File struct {
	Hosts []Host
	// Binaries has a Muster for each architecture, besides the one that is running.
	Binaries   []string
	Kubeconfig string
	// Batch is how many agents are upgraded at once.
	Batch    int
	Drain    bool
	Patience time.Duration
	// Login is that of a host that the file does not list.
	Login Login
}

// Host is one machine.
type Host struct {
	// Address is whatever ssh takes, an alias included.
	Address  string
	Login    Login
	Role     roster.Role
	Settings config.Values
	// Origin is the file and line.
	Origin string
}

// Login is how ssh gets in. What is empty is left to its own configuration.
type Login struct{ User, Port, Key, Jump, Config string }

// reader walks the syntax tree, which has the lines and the text as it was typed.
type reader struct {
	path     string
	problems []*finding.Finding
}

// Read checks all of a file. Its error joins a finding for each mistake.
func Read(path string) (*File, error) {
	documents, err := config.ReadYAML(path)
	if _, diagnosed := errors.AsType[*finding.Finding](err); err != nil && !diagnosed {
		err = finding.New(finding.ConfigInvalid, "%s cannot be read: %v", path, err).WithFix("correct the path, or the file")
	}
	if err != nil {
		return nil, err
	}
	r := &reader{path: path}
	var pairs []*ast.MappingValueNode
	for _, document := range documents {
		if _, directive := document.Body.(*ast.DirectiveNode); !directive {
			pairs = append(pairs, r.pairs("the file", document.Body)...)
		}
	}
	file := r.file(r.fields(pairs, "version", "hosts", "settings", "ssh", "binaries", "kubeconfig", "upgrade"))
	if len(r.problems) > 0 {
		// A mistake in the shared settings is met once for each host.
		r.problems = slices.CompactFunc(r.problems, func(a, b *finding.Finding) bool { return a.Summary == b.Summary })
		return nil, finding.Join(r.problems[:min(len(r.problems), mostProblems)])
	}
	return file, nil
}

func (r *reader) at(n ast.Node) string {
	if n == nil || n.GetToken() == nil {
		return r.path
	}
	return fmt.Sprintf("%s:%d", r.path, n.GetToken().Position.Line)
}

func (r *reader) refuse(n ast.Node, fix, format string, args ...any) {
	r.problems = append(r.problems, finding.New(finding.ConfigInvalid, "%s: %s", r.at(n), fmt.Sprintf(format, args...)).WithFix("%s", fix))
}

func absent(n ast.Node) bool { return n == nil || n.Type() == ast.NullType }

func (r *reader) pairs(what string, n ast.Node) []*ast.MappingValueNode {
	if mapping, ok := n.(*ast.MappingNode); ok {
		return mapping.Values
	}
	if !absent(n) {
		r.refuse(n, "write its keys below it, indented, as KEY: VALUE; anchors are not followed", "%s must hold keys and values", what)
	}
	return nil
}

var quotableKey = pattern.Lazy(`^[a-z_-]{1,32}$`)

func (r *reader) fields(pairs []*ast.MappingValueNode, known ...string) map[string]ast.Node {
	fields := map[string]ast.Node{}
	for _, pair := range pairs {
		key := strings.ToLower(strings.TrimSpace(pair.Key.GetToken().Value))
		_, repeated := fields[key]
		switch meant := config.Suggest(key, known); {
		case repeated:
			r.refuse(pair.Key, "keep one", "%s is repeated", key)
		case slices.Contains(known, key):
			fields[key] = pair.Value
		case config.IsKey(key):
			r.refuse(pair.Key, "move it under settings", "%s is a setting of Muster's", key)
		case meant != "":
			r.refuse(pair.Key, "did you mean "+meant+"?", "unknown key %q", key)
		case quotableKey().MatchString(key):
			r.refuse(pair.Key, "check its indentation; the keys here are "+strings.Join(known, ", "), "unknown key %q", key)
		default:
			r.refuse(pair.Key, "the keys here are "+strings.Join(known, ", "), "unknown key, not shown as it may hold a secret")
		}
	}
	return fields
}

func (r *reader) text(key string, n ast.Node) string {
	switch n.(type) {
	case nil, *ast.NullNode:
		return ""
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		if !strings.Contains(strings.TrimSpace(n.GetToken().Origin), "\n") {
			return strings.TrimSpace(n.GetToken().Value)
		}
	}
	r.refuse(n, "write it on the key's own line, in quotes if it starts with a bracket or a symbol", "%s takes one value", key)
	return ""
}

func (r *reader) list(key string, n ast.Node) (texts []string) {
	items := []ast.Node{n}
	if sequence, ok := n.(*ast.SequenceNode); ok {
		items = sequence.Values
	}
	for _, item := range items {
		if text := r.text(key, item); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// local resolves a path of this machine, which is relative to the file.
func (r *reader) local(path string) string {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		home, _ := os.UserHomeDir()
		path = filepath.Join(home, rest)
	}
	if path != "" && !filepath.IsAbs(path) {
		path, _ = filepath.Abs(filepath.Join(filepath.Dir(r.path), path))
	}
	return path
}

func (r *reader) number(key string, n ast.Node, most int) int {
	text := r.text(key, n)
	number, err := strconv.Atoi(text)
	if text != "" && (err != nil || number < 1 || number > most) {
		r.refuse(n, "correct it", "%s must be a number from 1 to %d", key, most)
	}
	return number
}

func (r *reader) file(fields map[string]ast.Node) *File {
	if version := r.text("version", fields["version"]); version != "" && version != "1" {
		r.refuse(fields["version"], "use a newer Muster, or write version: 1", "this Muster reads version 1 of the file")
	}
	file := &File{Kubeconfig: r.local(cmp.Or(r.text("kubeconfig", fields["kubeconfig"]), "kubeconfig")), Login: r.login(Login{}, fields["ssh"])}
	for _, binary := range r.list("binaries", fields["binaries"]) {
		file.Binaries = append(file.Binaries, r.local(binary))
	}
	r.upgrade(file, r.fields(r.pairs("upgrade", fields["upgrade"]), "batch", "drain", "timeout"))
	shared := r.section(fields["settings"])
	hosts, _ := fields["hosts"].(*ast.SequenceNode)
	if hosts == nil || len(hosts.Values) > mostHosts {
		r.refuse(fields["hosts"], "under hosts, write each as: - address: 192.0.2.11, and below that its role", "hosts must be a list of 1 to %d machines", mostHosts)
		return file
	}
	for _, item := range hosts.Values {
		host := r.host(item, file.Login, shared)
		for _, earlier := range file.Hosts {
			name := strings.Join(host.Settings["node-name"], "")
			if host.Address != "" && earlier.Address == host.Address && earlier.Login == host.Login {
				r.refuse(item, "remove one of the two", "%s is listed at %s too", host.Address, earlier.Origin)
			} else if name != "" && strings.EqualFold(name, strings.Join(earlier.Settings["node-name"], "")) {
				r.refuse(item, "give each its own", "the host at %s has the name %q too", earlier.Origin, name)
			}
		}
		file.Hosts = append(file.Hosts, host)
	}
	for _, duty := range []string{roster.EtcdDuty, roster.ControlPlaneDuty} {
		if len(r.problems) == 0 && !slices.ContainsFunc(file.Hosts, func(h Host) bool { return h.has(duty) }) {
			r.refuse(hosts, "give one the role server, or "+duty, "no host has the role %s", duty)
		}
	}
	return file
}

func (r *reader) upgrade(file *File, fields map[string]ast.Node) {
	file.Batch, file.Patience = cmp.Or(r.number("batch", fields["batch"], mostHosts), 1), service.DefaultPatience
	var err error
	if text := r.text("drain", fields["drain"]); text != "" {
		if file.Drain, err = config.ParseSwitch(text); err != nil {
			r.refuse(fields["drain"], "correct it", "drain %v", err)
		}
	}
	if text := r.text("timeout", fields["timeout"]); text != "" {
		if file.Patience, err = clock.ParseSpan(text); err != nil || file.Patience < time.Second || file.Patience > 24*time.Hour {
			r.refuse(fields["timeout"], "write it as 90s or 10m", "timeout must be a time from 1s to 24h")
		}
	}
}

// Nothing that is handed to ssh may pass for one of its options, or hold a shell's syntax.
var sshWord = pattern.Lazy(`^[\w\[:][\w.:@%,\[\]-]{0,252}$`)

func (r *reader) word(key string, n ast.Node) string {
	text := r.text(key, n)
	if text != "" && !sshWord().MatchString(text) {
		r.refuse(n, "write it as you would after ssh, with no spaces or options", "this is not a valid %s", key)
		return ""
	}
	return text
}

func (r *reader) login(base Login, n ast.Node) Login {
	fields := r.fields(r.pairs("ssh", n), "user", "port", "key", "jump", "config")
	if port := r.number("port", fields["port"], 1<<16-1); port > 0 {
		base.Port = strconv.Itoa(port)
	}
	base.User, base.Jump = cmp.Or(r.word("user", fields["user"]), base.User), cmp.Or(r.word("jump", fields["jump"]), base.Jump)
	base.Key, base.Config = cmp.Or(r.local(r.text("key", fields["key"])), base.Key), cmp.Or(r.local(r.text("config", fields["config"])), base.Config)
	return base
}

func (r *reader) section(n ast.Node) config.Section {
	section, problems := config.ParseSection(r.path, r.pairs("settings", n))
	r.problems = append(r.problems, problems...)
	return section
}

func (r *reader) host(n ast.Node, login Login, shared config.Section) Host {
	before := len(r.problems)
	fields := r.fields(r.pairs("a host", n), "address", "name", "role", "ssh", "settings")
	host := Host{Origin: r.at(n), Address: strings.Trim(r.word("address", fields["address"]), "[]"), Login: r.login(login, fields["ssh"])}
	if host.Address == "" && len(r.problems) == before {
		r.refuse(n, "add the address or the name by which ssh reaches it", "this host has no address")
	}
	own := r.roles(&host, cmp.Or(fields["role"], n), r.list("role", fields["role"]))
	if name := r.text("name", fields["name"]); name != "" {
		if err := roster.CheckName(strings.ToLower(name)); err != nil {
			r.refuse(fields["name"], finding.From(err).Fix, "%s", finding.From(err).Summary)
		}
		own["node-name"] = []string{name}
	}
	settings, err := config.Overlay(offline.ScopeOf(host.Role), shared, r.section(fields["settings"]))
	r.problems = append(r.problems, finding.All(err)...)
	if given, _ := token.Parse(strings.Join(settings["token"], "")); given.Generated != nil {
		r.refuse(n, "remove it: apply makes the tokens that it needs", "this host's settings hold a generated token")
	}
	for key := range disabledBy {
		if settings[key] != nil {
			r.refuse(n, "remove it, and list the host's roles", "%s is set for this host, but follows from its role", key)
		}
	}
	host.Settings = settings.With(own)
	return host
}

// roles sets the host's, and returns the settings that take away the duties that it lacks.
func (r *reader) roles(host *Host, n ast.Node, words []string) config.Values {
	meanings := map[string][]string{
		"server": {roster.EtcdDuty, roster.ControlPlaneDuty, roster.WorkerDuty}, "agent": {roster.WorkerDuty},
		roster.EtcdDuty: {roster.EtcdDuty}, roster.ControlPlaneDuty: {roster.ControlPlaneDuty}, "controlplane": {roster.ControlPlaneDuty}, roster.WorkerDuty: {roster.WorkerDuty},
	}
	const choices = "write server, agent, or a list of etcd, control-plane and worker"
	var duties []string
	for _, word := range strings.Fields(strings.ReplaceAll(strings.ToLower(strings.Join(words, " ")), ",", " ")) {
		if duties = append(duties, meanings[word]...); meanings[word] == nil {
			r.refuse(n, choices, "%.32q is not a role", word)
		}
	}
	if len(words) == 0 && len(r.problems) == 0 {
		r.refuse(n, choices, "this host has no role")
	}
	if host.Role = roster.Agent; !slices.Contains(duties, roster.EtcdDuty) && !slices.Contains(duties, roster.ControlPlaneDuty) {
		return config.Values{}
	}
	host.Role = roster.Server
	// Each is written either way, since a node remembers what it is not told.
	settings := config.Values{}
	for key, duty := range disabledBy {
		settings[key] = []string{strconv.FormatBool(!slices.Contains(duties, duty))}
	}
	return settings
}

var disabledBy = map[string]string{
	"disable-etcd": roster.EtcdDuty, "disable-agent": roster.WorkerDuty,
	"disable-apiserver": roster.ControlPlaneDuty, "disable-controller-manager": roster.ControlPlaneDuty, "disable-scheduler": roster.ControlPlaneDuty,
}

func (h Host) has(duty string) bool {
	for key, disabled := range disabledBy {
		if disabled == duty && h.Role == roster.Server {
			return h.Settings[key][0] == "false"
		}
	}
	return duty == roster.WorkerDuty
}
