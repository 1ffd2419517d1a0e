package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/version"
)

// Options are what a person has chosen. A migration remembers them.
type Options struct {
	// From is the old cluster's kubeconfig.
	From string `json:"from"`
	// Nodes has a new node's name by an old one's.
	Nodes map[string]string `json:"nodes,omitempty"`
	// Skip names objects as KIND/NAMESPACE/NAME, folders by their path, and old nodes that are not to follow as node/NAME.
	Skip                []string `json:"skip,omitempty"`
	NewServiceAddresses bool     `json:"newServiceAddresses,omitempty"`
}

// Plan is all that a migration would do. It has no secret.
type Plan struct {
	Server     string `json:"server"`
	Kubernetes string `json:"kubernetes"`
	// InPlace is set if the old nodes become the new ones, beginning with Self.
	InPlace bool        `json:"inPlace"`
	Self    string      `json:"self,omitempty"`
	Nodes   []NodeMove  `json:"nodes"`
	Moves   []KindCount `json:"moves"`
	// Replaced has the objects that stay behind, by the component of Muster's that takes their place.
	Replaced map[string][]string `json:"replaced"`
	Volumes  []*Volume           `json:"volumes"`
	// Bytes is the sum of the volumes that are copied.
	Bytes    int64          `json:"bytes"`
	Images   []Image        `json:"images"`
	Settings []config.Shown `json:"settings"`
	// Findings say what cannot move, and why. An error among them stops the migration before it begins.
	Findings []*finding.Finding `json:"findings"`

	id       string
	options  Options
	old      *index
	judge    *judge
	byFate   map[fate][]object
	settings config.Values
	newNodes int
	// byVolume finds a Volume by the name of its PersistentVolume, and pinned a node by the UID of a workload.
	byVolume map[string]*Volume
	pinned   map[types.UID]string
}

// NodeMove pairs an old node with the one that gets its volumes, images, labels and taints.
type NodeMove struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// KindCount counts the objects of a kind.
type KindCount struct {
	Kind  string `json:"kind"`
	Count int    `json:"count"`
}

// ground is what a plan needs to know beside the old cluster.
type ground struct {
	// Self is the old node that this machine is, if it is one. Otherwise NewNodes are those that can run pods.
	Self     string   `json:"self,omitempty"`
	NewNodes []string `json:"newNodes,omitempty"`
	// Written are the settings in this machine's k3s files, and Typed those that were given to the command.
	Written map[string][]string `json:"written,omitempty"`
	Typed   config.Values       `json:"typed,omitempty"`
	// Folders are those of the new nodes that have been asked.
	Folders map[string]folders `json:"folders,omitempty"`
}

type folders struct {
	Volumes string `json:"volumes"`
	Images  string `json:"images"`
}

func makePlan(id string, s *snapshot, on ground, options Options) *Plan {
	p := &Plan{
		Server: s.Server, Kubernetes: s.Kubernetes, InPlace: on.Self != "", Self: on.Self,
		Replaced: map[string][]string{}, Volumes: []*Volume{}, Images: []Image{}, Findings: []*finding.Finding{},
		id: id, options: options, old: s.index(), byFate: map[fate][]object{}, byVolume: map[string]*Volume{}, pinned: map[types.UID]string{},
	}
	p.judge = newJudge(p.old, options.Skip)
	p.judge.oldRunsOn = !p.InPlace
	for _, o := range p.old.all {
		f := p.judge.fateOf(o)
		if p.byFate[f] = append(p.byFate[f], o); f.isReplaced() && !o.is("Pod", "ReplicaSet", "ControllerRevision", "Endpoints", "EndpointSlice") {
			p.Replaced[string(f)] = append(p.Replaced[string(f)], o.id())
		}
	}
	p.Moves = countKinds(p.byFate[moves])
	p.planNodes(on.NewNodes)
	p.planSettings(on.Written)
	p.settings = p.settings.With(on.Typed)
	p.planVolumes(func(node string) string { return p.foldersOf(node, on).Volumes })
	p.checkSource()
	p.nameLosses()
	return p
}

func countKinds(all []object) (counts []KindCount) {
	byKind := map[string]int{}
	for _, o := range all {
		byKind[o.kind()]++
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		counts = append(counts, KindCount{kind, byKind[kind]})
	}
	return append([]KindCount{}, counts...)
}

func (p *Plan) moving(kinds ...string) []object {
	return only(p.byFate[moves], func(o object) bool { return o.is(kinds...) })
}

func (p *Plan) block(f *finding.Finding) {
	if f != nil {
		p.Findings = append(p.Findings, f.AsError())
	}
}

func (p *Plan) warn(summary, fix string) {
	p.Findings = append(p.Findings, finding.New(finding.LeftBehind, "%s", summary).WithFix("%s", fix))
}

func skipping(word string) string { return "--skip " + shellescape.Quote(word) }

func ids(all []object) (names []string) {
	for _, o := range all {
		names = append(names, o.id())
	}
	return names
}

func (p *Plan) nodeFor(old string) string {
	for _, move := range p.Nodes {
		if node, _ := p.old.get("Node", "", move.From); move.From == old || node.label(hostnameLabel) == old {
			return move.To
		}
	}
	return old
}

// planNodes pairs by the person's word, then by name, and the rest in the order of their names.
func (p *Plan) planNodes(newNodes []string) {
	var oldNodes []string
	for _, node := range p.old.byKind["Node"] {
		oldNodes = append(oldNodes, node.GetName())
	}
	if slices.Sort(oldNodes); p.InPlace {
		newNodes = oldNodes
	}
	p.newNodes, p.Nodes = len(newNodes), []NodeMove{}
	pairs := map[string]string{}
	for _, name := range oldNodes {
		if slices.Contains(newNodes, name) {
			pairs[name] = name
		}
	}
	for from, to := range p.options.Nodes {
		if pairs[from] = to; p.InPlace || !slices.Contains(oldNodes, from) || !slices.Contains(newNodes, to) {
			p.block(finding.New(finding.ConfigInvalid, "--node %s=%s does not pair an old node with a new machine", from, to).
				With("old", "%s", some(oldNodes)).With("new", "%s", some(newNodes)).WithFix("correct it; in place, each node keeps its name"))
		}
	}
	unpaired := only(oldNodes, func(name string) bool { return pairs[name] == "" })
	spare := only(newNodes, func(name string) bool { return !slices.Contains(slices.Collect(maps.Values(pairs)), name) })
	for i, name := range unpaired {
		switch {
		case len(newNodes) == 1:
			pairs[name] = newNodes[0]
		case len(spare) >= len(unpaired):
			pairs[name] = spare[i]
		case i == 0:
			p.block(finding.New(finding.MigrationBlocked, "the new cluster has too few nodes for each of %s to have its own", some(unpaired)).
				With("new", "%s", some(newNodes)).WithFix("join more nodes first; or say which takes each one's place, by --node OLD=NEW"))
		}
	}
	for _, name := range oldNodes {
		p.Nodes = append(p.Nodes, NodeMove{name, cmp.Or(pairs[name], name)})
	}
}

func (p *Plan) checkSource() {
	if version.IsNewerMinor(p.Kubernetes, version.Kubernetes) {
		p.block(finding.New(finding.VersionSkew, "the old cluster has Kubernetes %s, and this Muster only %s", p.Kubernetes, version.Kubernetes).
			WithFix("use a newer Muster, which knows all of those objects' fields"))
	}
	for _, node := range p.old.byKind["Node"] {
		name := node.GetName()
		hasPods := slices.ContainsFunc(p.old.byKind["Pod"], func(pod object) bool { return pod.podSpec()["nodeName"] == name && p.judge.isApplication(pod) })
		hasData := slices.ContainsFunc(p.Volumes, func(v *Volume) bool { return v.Copied && v.Node == name })
		if !node.has("Ready") && (hasPods || hasData) {
			p.block(finding.New(finding.MigrationBlocked, "the old node %s is not ready, so its pods cannot be stopped, nor its volumes read", name).
				WithFix("bring it back; if it is gone for good, delete its Node in the old cluster"))
		}
	}
	for _, word := range p.options.Skip {
		o, isObject := p.old.byID[word]
		if isObject && o.is("Node") && !p.InPlace || !isObject && !isKubelets(word) && !slices.ContainsFunc(p.Volumes, func(v *Volume) bool { return v.Path == word }) {
			p.block(finding.New(finding.ConfigInvalid, "--skip %q names nothing that would move", word).
				WithFix("write KIND/NAMESPACE/NAME or KIND/NAME, with the kind as the plan has it, or a volume's path; if an earlier run was given it, undo that first"))
		}
	}
}

// nameLosses tells what a person would otherwise miss only later.
func (p *Plan) nameLosses() {
	byVersion := map[string][]string{}
	for _, o := range p.byFate[unserved] {
		byVersion[o.GetAPIVersion()] = append(byVersion[o.GetAPIVersion()], o.id())
	}
	for _, apiVersion := range slices.Sorted(maps.Keys(byVersion)) {
		p.warn(fmt.Sprintf("Muster does not serve %s, so %s cannot move", apiVersion, some(byVersion[apiVersion])),
			"upgrade the old cluster until it has a stable version of that kind, or write the objects anew afterwards")
	}
	if rules := only(ids(p.byFate[foreign]), func(id string) bool { return !slices.Contains(p.options.Skip, id) }); len(rules) > 0 {
		p.block(finding.New(finding.MigrationBlocked, "only the old pod network enforces %s, so traffic that they forbid will pass", some(rules)).
			WithFix("write them as NetworkPolicy objects first; then give each up, by %s and so on", skipping(rules[0])))
	}
	p.nameUncopied()
	if left := ids(only(p.byFate[skipped], func(o object) bool { return len(p.old.lineage(o)) == 1 })); len(left) > 0 {
		p.warn(some(left)+" stay behind, as asked; pods among them stop, unless their whole namespace stays behind on machines that keep the old cluster", "leave out --skip to move them")
	}
	if running := ids(only(p.moving("Job"), func(job object) bool { return !job.isFinished() && field(job.Object, "spec", "suspend") != true })); len(running) > 0 {
		p.warn(some(running)+" are not finished, and will start again from the beginning", "wait for them, if that matters")
	}
	if local := ids(only(p.moving(helmChart), func(chart object) bool {
		return strings.Contains(text(chart.Object, "spec", "chart"), "%{KUBERNETES_API}%")
	})); len(local) > 0 {
		p.warn(some(local)+" take their chart from k3s's disk, and cannot be upgraded as they are", "put each archive into spec.chartContent")
	}
	if corefile, found := p.old.get("ConfigMap", system, "coredns"); found && isEdited(text(corefile.Object, "data", "Corefile")) {
		p.warn("the old Corefile has rules of its own, which do not carry over", "put them in the ConfigMap coredns-custom, which does")
	}
	if static := ids(only(p.byFate[own], func(pod object) bool {
		return pod.note("kubernetes.io/config.mirror") != "" && pod.label("tier") != "control-plane"
	})); len(static) > 0 {
		p.warn("the static pods "+some(static)+" stay behind, and run for as long as their old kubelet does", "move their files to the folder static-pods of the new node")
	}
	if p.judge.keepsTraefik {
		p.warn("k3s's Traefik is tuned, or of another major version than Muster's, so it moves as it is: a Helm release that no HelmChart upgrades",
			"go on with helm upgrade; or uninstall it later, and enable traefik")
	}
}

// nameUncopied tells of the folders that pods may write to, and that no volume's copy covers.
func (p *Plan) nameUncopied() {
	var scratch, fixed []string
	for _, pod := range only(p.old.byKind["Pod"], p.judge.isApplication) {
		for _, volume := range parts(pod.podSpec(), "volumes") {
			if path := text(volume, "hostPath", "path"); volume["emptyDir"] != nil {
				scratch = append(scratch, pod.id())
			} else if !p.InPlace && isWithin(path, "/etc", "/tmp", "/usr", "/var/log") && isMachines(filepath.Clean(path)) {
				fixed = append(fixed, path)
			}
		}
	}
	if len(scratch) > 0 {
		p.warn("what "+some(slices.Compact(scratch))+" have in emptyDir volumes goes when they stop", "copy out first what is to be kept")
	}
	if slices.Sort(fixed); len(fixed) > 0 {
		p.warn("pods mount "+some(slices.Compact(fixed))+", which lie in the system's own folders and are not copied", "put what they need of those on the new machines first")
	}
}

func isEdited(corefile string) bool {
	return strings.Count(corefile, ":53 {") > 1 || strings.Contains(corefile, "rewrite ") || strings.Contains(corefile, "forward") && !strings.Contains(corefile, "forward . /etc/resolv.conf")
}
