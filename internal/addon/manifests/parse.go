package manifests

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"muster/internal/pattern"

	syntax "go.yaml.in/yaml/v3"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

const (
	mostObjects = 2000
	// mostExpandedBytes bounds a file once its aliases are written out.
	mostExpandedBytes = 2 * mostFileBytes
	mostNesting       = 200
)

// object is one of a file's objects.
type object struct {
	apiVersion, kind, namespace, name string
	body                              []byte
	// secrets are the values of a Secret.
	secrets []string

	document document
	// path leads from the document to the object, which may be an item of a list.
	path []string
}

func (o object) String() string { return o.kind + " " + o.name }

// line is where the field is, or else the nearest thing around it.
func (o object) line(field ...string) int {
	return o.document.lineOf(append(o.path[:len(o.path):len(o.path)], field...))
}

// mistake is something wrong at a line, or with line 0 in the file as a whole. It quotes no value.
type mistake struct {
	line    int
	message string
}

// document is one YAML document or JSON value, and the number of lines before it.
type document struct {
	text   []byte
	offset int
}

// parse returns all of a file's objects, or none.
func parse(text []byte) ([]object, *mistake) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, &mistake{0, "it is empty; to prune its objects, leave a comment in it"}
	}
	if !utf8.Valid(text) {
		line := slices.IndexFunc(bytes.Split(text, []byte("\n")), func(line []byte) bool { return !utf8.Valid(line) })
		return nil, &mistake{line + 1, "this is not UTF-8"}
	}
	p := parser{budget: mostExpandedBytes}
	for _, d := range split(text) {
		content, wrong := p.decode(d)
		if wrong == nil && content != nil {
			wrong = p.collect(object{document: d}, content)
		}
		if wrong != nil {
			return nil, sharpen(text, wrong)
		}
	}
	return p.objects, nil
}

// slips are what editors and web pages leave behind. The parser's own complaint would not name them.
var slips = []struct {
	shape   *regexp.Regexp
	message string
}{
	{regexp.MustCompile("^```"), "this is a Markdown code fence"},
	{regexp.MustCompile(`^ *(-|[\w./-]+:)? *\x{a0}`), "this line has a no-break space where YAML needs a plain one"},
	{regexp.MustCompile(`^ *\t\s*(- )?\w[\w./-]*:`), "this is not valid YAML, which is indented with spaces and never tabs"},
	{regexp.MustCompile(`^\s{0,2}/[/*]`), "a comment starts with #"},
}

// sharpen looks for a slip on the first line, the line of a mistake and the one before that.
func sharpen(text []byte, wrong *mistake) *mistake {
	lines := bytes.Split(text, []byte("\n"))
	for _, line := range []int{1, wrong.line - 1, wrong.line} {
		for _, slip := range slips {
			if line >= 1 && line <= len(lines) && slip.shape.Match(lines[line-1]) {
				return &mistake{line, slip.message}
			}
		}
	}
	return wrong
}

var separator = regexp.MustCompile(`(?m)^---(?:[ \t]|$)`)

// split cuts a stream of JSON values, or else of YAML documents.
func split(text []byte) (documents []document) {
	var cuts []int
	for values := json.NewDecoder(bytes.NewReader(text)); ; cuts = append(cuts, int(values.InputOffset())) {
		if err := values.Decode(&json.RawMessage{}); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			cuts = nil
			for _, match := range separator.FindAllIndex(text, -1) {
				cuts = append(cuts, match[0])
			}
			break
		}
	}
	start, lines := 0, 0
	for _, end := range append(cuts, len(text)) {
		documents = append(documents, document{text[start:end], lines})
		start, lines = end, lines+bytes.Count(text[start:end], []byte("\n"))
	}
	return documents
}

type parser struct {
	objects []object
	budget  int
}

// decode reads values by the rules of kubectl. The other library only supplies positions and sizes.
func (p *parser) decode(d document) (content any, _ *mistake) {
	if len(bytes.TrimSpace(d.text)) == 0 {
		return nil, nil
	}
	data := d.text
	if !json.Valid(data) {
		if wrong := p.inspect(d); wrong != nil {
			return nil, wrong
		}
		var err error
		if data, err = yaml.YAMLToJSON(d.text); err != nil {
			return nil, d.explain(err)
		}
	}
	if err := kjson.Unmarshal(data, &content); err != nil {
		return nil, &mistake{d.lineOf(nil), "this document holds a number that is out of range"}
	}
	return content, nil
}

// inspect finds what the YAML reader would pass over in silence, or choke on.
func (p *parser) inspect(d document) *mistake {
	var tree, rest syntax.Node
	trees := syntax.NewDecoder(bytes.NewReader(d.text))
	if err := trees.Decode(&tree); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		// This library gives the line where the enclosing block starts, and the other that of the mistake.
		if exact := yaml.Unmarshal(d.text, &struct{}{}); exact != nil && positioned.MatchString(exact.Error()) {
			err = exact
		}
		return d.explain(err)
	}
	if err := trees.Decode(&rest); err == nil {
		return &mistake{d.offset + rest.Line, "another document starts here, with no line of --- before it"}
	} else if !errors.Is(err, io.EOF) {
		return d.explain(err)
	}
	root := tree.Content[0]
	if !p.spend(root, 0) {
		return &mistake{d.offset + root.Line, fmt.Sprintf("this document is nested more than %d deep, or its aliases make the file larger than %d MiB", mostNesting, mostExpandedBytes>>20)}
	}
	seen := map[string]bool{}
	for i := 0; root.Kind == syntax.MappingNode && i < len(root.Content); i += 2 {
		key := root.Content[i]
		if seen[key.Value] {
			return &mistake{d.offset + key.Line, fmt.Sprintf("the key %.40q is repeated; put a line of --- between two objects", key.Value)}
		}
		seen[key.Value] = true
	}
	return nil
}

func (p *parser) spend(node *syntax.Node, depth int) bool {
	if p.budget -= len(node.Value) + 2; p.budget < 0 || depth > mostNesting {
		return false
	}
	for _, child := range node.Content {
		if !p.spend(child, depth+1) {
			return false
		}
	}
	return node.Alias == nil || p.spend(node.Alias, depth+1)
}

var (
	// positioned matches the complaints that have a line. Those without may quote the source.
	positioned = regexp.MustCompile(`yaml: line (\d+): (.*)`)
	// countedFromZero matches those for which the library counts lines from zero.
	countedFromZero = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
)

func (d document) explain(err error) *mistake {
	match := positioned.FindStringSubmatch(err.Error())
	if match == nil {
		return &mistake{d.offset + 1, "the document that starts here is not valid YAML; a value that starts with a symbol needs quotes"}
	}
	line, _ := strconv.Atoi(match[1])
	if countedFromZero.MatchString(match[2]) {
		line++
	}
	return &mistake{d.offset + min(line, bytes.Count(bytes.TrimSuffix(d.text, []byte("\n")), []byte("\n"))+1), "this is not valid YAML: " + match[2]}
}

// collect adds an object, or the items of a list. o holds its place, and the type that its list implies.
func (p *parser) collect(o object, content any) *mistake {
	fields, ok := content.(map[string]any)
	if !ok {
		return &mistake{o.line(), "this is not an object, with apiVersion, kind and metadata"}
	}
	for key, implied := range map[string]string{"apiVersion": o.apiVersion, "kind": o.kind} {
		if fields[key] == nil {
			fields[key] = implied
		}
	}
	o.apiVersion, _ = fields["apiVersion"].(string)
	o.kind, _ = fields["kind"].(string)
	metadata, _ := fields["metadata"].(map[string]any)
	o.name, _ = metadata["name"].(string)
	o.namespace, ok = metadata["namespace"].(string)
	items, hasItems := fields["items"].([]any)
	switch {
	case !apiVersionShape.MatchString(o.apiVersion):
		return &mistake{o.line("apiVersion"), "this object needs an apiVersion, such as v1 or apps/v1"}
	case o.kind == "":
		return &mistake{o.line("kind"), "this object needs a kind"}
	case strings.HasSuffix(o.kind, "List") && (hasItems || o.name == "" && fields["items"] == nil):
		for i, item := range items {
			inner := object{apiVersion: o.apiVersion, kind: strings.TrimSuffix(o.kind, "List"), document: o.document}
			inner.path = append(o.path[:len(o.path):len(o.path)], "items", strconv.Itoa(i))
			if wrong := p.collect(inner, item); wrong != nil {
				return wrong
			}
		}
		return nil
	case !nameShape().MatchString(o.name) || o.name == "." || o.name == "..":
		return &mistake{o.line("metadata", "name"), "this object needs a metadata.name: a string of at most 253 characters, with no / or %"}
	case metadata["namespace"] != nil && (!ok || !namespaceShape().MatchString(o.namespace)):
		return &mistake{o.line("metadata", "namespace"), "a namespace is a string of at most 63 small letters, digits and hyphens"}
	case len(p.objects) == mostObjects:
		return &mistake{o.line(), fmt.Sprintf("the file holds more than %d objects", mostObjects)}
	}
	if o.apiVersion == "v1" && o.kind == "Secret" {
		if wrong := o.readSecrets(fields); wrong != nil {
			return wrong
		}
	}
	// `kubectl get -o yaml` writes these, and with them an object could be applied only once.
	for _, key := range []string{"resourceVersion", "uid", "creationTimestamp", "generation", "managedFields", "selfLink"} {
		delete(metadata, key)
	}
	o.body, _ = json.Marshal(fields) // it came from JSON
	p.objects = append(p.objects, o)
	return nil
}

// These become parts of a URL.
var (
	apiVersionShape = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*$`)
	nameShape       = pattern.Lazy(`^[^/%]{1,253}$`)
	namespaceShape  = pattern.Lazy(`^[a-z0-9-]{0,63}$`)
)

// readSecrets also refuses the mistakes that the API server would answer by quoting the value.
func (o *object) readSecrets(fields map[string]any) *mistake {
	for _, section := range []string{"data", "stringData"} {
		values, ok := fields[section].(map[string]any)
		if !ok && fields[section] != nil {
			return &mistake{o.line(section), section + " takes keys and values"}
		}
		for key, value := range values {
			text, ok := value.(string)
			if !ok && value != nil {
				return &mistake{o.line(section, key), "a Secret's value must be a string: put it in quotes"}
			}
			decoded, err := base64.StdEncoding.DecodeString(text)
			if section == "data" && err != nil {
				return &mistake{o.line(section, key), "this value is not base64; plain text goes under stringData"}
			}
			o.secrets = append(o.secrets, text, string(decoded), base64.StdEncoding.EncodeToString([]byte(text)))
		}
	}
	return nil
}

// lineOf follows a path of keys and indexes as far as it leads.
func (d document) lineOf(path []string) int {
	var tree syntax.Node
	if syntax.Unmarshal(d.text, &tree) != nil || len(tree.Content) == 0 {
		return d.offset + 1
	}
	node := tree.Content[0]
	line := node.Line
	for _, step := range path {
		label, next := descend(node, step)
		if next == nil {
			break
		}
		node, line = next, label.Line
	}
	return d.offset + line
}

// descend takes a key, an index, or for an item of a list the API server's name="NAME".
func descend(node *syntax.Node, step string) (label, value *syntax.Node) {
	for i, child := range node.Content {
		switch {
		case node.Kind == syntax.MappingNode && i%2 == 0 && child.Value == step:
			return child, node.Content[i+1]
		case node.Kind == syntax.SequenceNode:
			if _, name := descend(child, "name"); step == strconv.Itoa(i) || name != nil && step == "name="+strconv.Quote(name.Value) {
				return child, child
			}
		}
	}
	return nil, nil
}
