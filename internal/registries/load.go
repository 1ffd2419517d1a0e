package registries

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml/ast"

	"muster/contract"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/pattern"
)

const (
	maxHosts     = 256
	maxEndpoints = 16
	maxRewrites  = 32
	maxPattern   = 256
	maxHostName  = 240 // it names a folder
	maxPEM       = 1 << 20
	// maxAllPEM counts a file once for each host that names it.
	maxAllPEM = 8 << 20
)

var (
	hostPattern  = regexp.MustCompile(`^(?:[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?|\[([0-9a-f:]+)\])(?::([1-9][0-9]*))?$`)
	quotablePath = pattern.Lazy(`^[\w./@+ -]{1,200}$`)
)

// Load reads a registries.yaml. A missing file is an empty Config. The error
// joins a finding for each mistake, and the Config then holds the entries that have none.
func Load(path string) (Config, error) {
	c, _, err := load(path)
	return c, err
}

// load also returns the files on which the outcome depends.
func load(path string) (Config, []string, error) {
	r := &reader{tree: tree{path: path, anchors: map[string]ast.Node{}}, files: []string{path, misnamed(path)}}
	documents, err := readDocuments(path)
	if err != nil {
		return Config{}, r.files, err
	}
	top := map[string]field{}
	for _, document := range documents {
		if _, directive := document.Body.(*ast.DirectiveNode); !directive {
			for _, anchor := range anchorsIn(document) {
				r.anchors[anchor.Name.GetToken().Value] = anchor.Value
			}
			r.fields(field{line: 1, value: document.Body}, topLevel, top)
		}
	}
	c := Config{Mirrors: entries(r, top["mirrors"], r.mirror), Hosts: entries(r, top["configs"], r.host)}
	return c, r.files, r.err()
}

func anchorsIn(document *ast.DocumentNode) (anchors []*ast.AnchorNode) {
	if document.Body != nil {
		for _, node := range ast.Filter(ast.AnchorType, document.Body) {
			anchors = append(anchors, node.(*ast.AnchorNode))
		}
	}
	return anchors
}

func misnamed(path string) string { return strings.TrimSuffix(path, ".yaml") + ".yml" }

func readDocuments(path string) (documents []*ast.DocumentNode, err error) {
	if path == os.DevNull {
		return nil, nil
	}
	if err = checkRegular(path); err == nil {
		documents, err = config.ReadYAML(path)
	}
	switch {
	case err == nil, finding.Is(err, finding.ConfigInvalid):
		return documents, err
	case !errors.Is(err, fs.ErrNotExist):
		return nil, finding.New(finding.ConfigInvalid, "%s: cannot be read: %v", path, err).WithFix("repair or remove it, or name another file with --private-registry")
	case checkRegular(misnamed(path)) == nil:
		return nil, finding.New(finding.ConfigInvalid, "%s: this file is not read, because the registries' file is %s", misnamed(path), path).
			WithFix("rename it: %s", finding.Command("mv", misnamed(path), path))
	}
	return nil, nil
}

// checkRegular keeps a reader from waiting on a pipe for ever. Its error has no path in it.
func checkRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	return errors.Unwrap(err)
}

// reader knows what the file's keys mean.
type reader struct {
	tree
	files    []string
	pemBytes int
}

// entries reads a mapping from hosts, and leaves out those with a mistake.
func entries[T any](r *reader, section field, read func(field) T) map[string]T {
	sound, lines := map[string]T{}, map[string]int{}
	for _, entry := range r.pairs(section, maxHosts, "HOST:") {
		entry.name = canonical(strings.TrimSpace(entry.name))
		switch {
		case r.refuseMisplaced(entry):
		case entry.name != everyHost && !validHost(entry.name):
			r.refuse(entry, `write it as in an image's name, with no scheme and no path: "registry.example", "registry.example:5000" or "[2001:db8::1]:5000"; or "*" for all`,
				"this is not a registry's host")
		case lines[entry.name] != 0:
			r.refuse(entry, "merge the two, or remove one", "%s is repeated from line %d", entry.name, lines[entry.name])
			delete(sound, entry.name)
		default:
			lines[entry.name] = entry.line
			before := len(r.problems)
			if value := read(entry); len(r.problems) == before {
				sound[entry.name] = value
			}
		}
	}
	return sound
}

func validHost(host string) bool {
	parts := hostPattern.FindStringSubmatch(host)
	if parts == nil || len(host) > maxHostName {
		return false
	}
	_, badAddress := netip.ParseAddr(cmp.Or(parts[1], "::"))
	_, badPort := strconv.ParseUint(cmp.Or(parts[2], "0"), 10, 16)
	return badAddress == nil && badPort == nil
}

func (r *reader) mirror(entry field) (m Mirror) {
	before := len(r.problems)
	fields := r.fields(entry, mirrorEntry, map[string]field{})
	for _, item := range r.items(fields["endpoint"], maxEndpoints) {
		if endpoint := r.endpoint(item); endpoint != "" && !slices.Contains(m.Endpoints, endpoint) {
			m.Endpoints = append(m.Endpoints, endpoint)
		}
	}
	for _, rule := range r.pairs(fields["rewrite"], maxRewrites, `"PATTERN": "REPLACEMENT"`) {
		if slices.ContainsFunc(m.Rewrites, func(other contract.Rewrite) bool { return other.Pattern == rule.name }) {
			r.refuse(rule, "remove one", "this pattern is repeated")
		}
		m.Rewrites = append(m.Rewrites, r.rewrite(rule))
	}
	if len(m.Rewrites) > 0 && len(m.Endpoints) == 0 && len(r.problems) == before {
		r.refuse(fields["rewrite"], "list the mirror under endpoint, even if it is the registry itself", "rewrite applies to endpoints, and there is none")
	}
	return m
}

// endpoint returns the root of the API, as containerd would complete it.
func (r *reader) endpoint(item field) string {
	before := len(r.problems)
	text := strings.TrimSpace(r.text(item))
	if host, _, _ := strings.Cut(text, "/"); !strings.Contains(text, "://") {
		text = scheme(plainByCustom(host)) + text
	}
	u, err := url.Parse(text)
	switch {
	case len(r.problems) > before:
	case strings.Contains(text, "@"):
		r.refuse(item, "move them to auth, under this endpoint's host in configs", "an endpoint cannot hold a user or a password")
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || !validHost(strings.ToLower(u.Host)) || u.RawQuery != "" || u.Fragment != "":
		r.refuse(item, "write it as https://HOST[:PORT][/PATH], or with http://; an IPv6 address goes in brackets", "this endpoint is not the URL of a registry")
	default:
		root := url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host), Path: path.Clean("/" + u.Path)}
		if canonical(u.Host) == "docker.io" {
			root.Host = dockerHub
		}
		// As in k3s, a path that has /v2 in it is complete.
		if !slices.Contains(strings.Split(root.Path, "/"), "v2") {
			root.Path = path.Join(root.Path, "v2")
		}
		return root.String()
	}
	return ""
}

var groupReference = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)

func (r *reader) rewrite(rule field) contract.Rewrite {
	before := len(r.problems)
	rewrite := contract.Rewrite{Pattern: rule.name, Replacement: r.text(rule)}
	if len(rewrite.Pattern) > maxPattern || len(rewrite.Replacement) > maxPattern {
		r.refuse(rule, "shorten it", "a pattern or a replacement may have %d characters", maxPattern)
		return rewrite
	}
	pattern, err := regexp.Compile(rewrite.Pattern)
	if err != nil {
		r.refuse(rule, "write it in Go's syntax, in single quotes: '^library/(.*)': 'hub/$1'", "this pattern is not a regular expression")
		return rewrite
	}
	// Go would silently put nothing in place of such a group.
	for _, reference := range groupReference.FindAllStringSubmatch(rewrite.Replacement, -1) {
		group := cmp.Or(reference[1], reference[2])
		if n, err := strconv.Atoi(group); len(r.problems) == before && (err != nil || n > pattern.NumSubexp()) && pattern.SubexpIndex(group) < 0 {
			fix := "put the part of the pattern that it stands for in parentheses, as in '^library/(.*)': 'hub/$1'; groups count from 1"
			if err != nil && reference[0][1] != '{' && unicode.IsDigit(rune(group[0])) && pattern.NumSubexp() > 0 {
				fix = "write ${1} where a letter, a digit or _ follows the group's number"
			}
			r.refuse(rule, fix, "the replacement uses a group that the pattern lacks")
		}
	}
	return rewrite
}

func (r *reader) host(entry field) Host {
	fields := r.fields(entry, hostEntry, map[string]field{})
	host := Host{Auth: r.auth(fields["auth"]), TLS: r.tls(fields["tls"])}
	if entry.name == everyHost && host.Auth != (contract.Auth{}) {
		r.refuse(fields["auth"], "give auth under each host that is to have it", `credentials under "*" would go to any registry that a pod names`)
	}
	return host
}

func (r *reader) auth(section field) contract.Auth {
	before := len(r.problems)
	fields := r.fields(section, authSection, map[string]field{})
	auth := contract.Auth{Username: r.text(fields["username"]), Password: r.text(fields["password"]), IdentityToken: r.text(fields["identity_token"])}
	if encoded := strings.TrimSpace(r.text(fields["auth"])); encoded != "" && auth.Username == "" && auth.Password == "" {
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		var separated bool
		// echo without -n leaves a line break.
		if auth.Username, auth.Password, separated = strings.Cut(strings.TrimRight(string(decoded), "\r\n"), ":"); err != nil || !separated {
			r.refuse(fields["auth"], "give username and password instead", "auth is not USER:PASSWORD in base64")
		}
	}
	if len(r.problems) == before && auth.IdentityToken == "" && (auth.Username == "") != (auth.Password == "") {
		r.refuse(section, "give both; put a value in single quotes if it starts with a symbol", "auth has only one of username and password")
	}
	return auth
}

func (r *reader) tls(section field) contract.TLS {
	before := len(r.problems)
	fields := r.fields(section, tlsSection, map[string]field{})
	settings := contract.TLS{CA: r.pem(fields["ca_file"]), Cert: r.pem(fields["cert_file"]), Key: r.pem(fields["key_file"])}
	switch skip := fields["insecure_skip_verify"]; strings.ToLower(strings.TrimSpace(r.text(skip))) {
	case "true", "yes", "on":
		settings.InsecureSkipVerify = true
	case "false", "no", "off", "":
	default:
		r.refuse(skip, "write true or false", "insecure_skip_verify is neither true nor false")
	}
	_, mismatch := tls.X509KeyPair([]byte(settings.Cert.Text), []byte(settings.Key.Text))
	switch {
	case len(r.problems) > before:
	case settings.CA.Path != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(settings.CA.Text)):
		r.refuse(fields["ca_file"], "name a file in PEM form, with a line BEGIN CERTIFICATE", "the ca_file %s holds no certificate", settings.CA.Path)
	case (settings.Cert.Path == "") != (settings.Key.Path == ""):
		r.refuse(section, "give both; the registry's own certificate goes in ca_file", "tls has only one of cert_file and key_file")
	case settings.Cert.Path != "" && mismatch != nil:
		r.refuse(fields["cert_file"], "name a certificate and its unencrypted key, both in PEM form", "%s and %s are not a certificate and its key", settings.Cert.Path, settings.Key.Path)
	}
	return settings
}

// pem reads the file that a field names. A relative name starts from the folder of registries.yaml.
func (r *reader) pem(f field) contract.PEM {
	name := strings.TrimSpace(r.text(f))
	if name == "" {
		return contract.PEM{}
	}
	file := name
	if !filepath.IsAbs(name) {
		file = filepath.Join(filepath.Dir(r.path), name)
	}
	r.files = append(r.files, file)
	text, err := readPEM(file, min(maxPEM, maxAllPEM-r.pemBytes))
	r.pemBytes += len(text)
	if err != nil {
		// What is given as a key's file may be the key itself.
		if !quotablePath().MatchString(name) || !filepath.IsAbs(name) && filepath.Ext(name) == "" {
			file = "(not shown)"
		}
		r.refuse(f, "put the file there, or correct the path", "the %s %s cannot be read: %v", f.name, file, err)
	}
	return contract.PEM{Path: file, Text: text}
}

func readPEM(path string, limit int) (string, error) {
	if err := checkRegular(path); err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return "", fmt.Errorf("a file may have %d MiB, and all together %d MiB", maxPEM>>20, maxAllPEM>>20)
	}
	return strings.TrimPrefix(string(data), "\ufeff"), err
}
