package migrate

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"muster/internal/addon/volumes"
	"muster/internal/finding"
	"muster/internal/state"
)

const provisionedBy = "pv.kubernetes.io/provisioned-by"

// Volume is a folder or a file on an old node that pods keep data in.
type Volume struct {
	// Claim is NAMESPACE/NAME, or empty for a hostPath in a pod.
	Claim string `json:"claim,omitempty"`
	Node  string `json:"node"`
	Path  string `json:"path"`
	// To is a new node. Where it has the same path on the same machine, nothing is copied.
	To          string `json:"to"`
	Destination string `json:"destination"`
	Copied      bool   `json:"copied"`
	// Bytes is what it takes on its disk if that is Measured, and otherwise what its claim asks for.
	Bytes    int64 `json:"bytes"`
	Measured bool  `json:"measured"`

	// newName is that of a volume which Muster's provisioner takes over.
	newName string
}

func (v *Volume) title() string { return cmp.Or(v.Claim, v.Path) }

// machineFolders hold the operating system's or a cluster's workings, and never an application's data. Neither
// they nor the folders above them are copied. One beside them, such as /etc/shop, is.
var machineFolders = []string{
	"/bin", "/boot", "/dev", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/var/run", "/opt/cni", "/tmp/.X11-unix",
	"/etc/ca-certificates", "/etc/cni", "/etc/containerd", "/etc/group", "/etc/hostname", "/etc/hosts", "/etc/kubernetes", "/etc/localtime", "/etc/machine-id", "/etc/muster",
	"/etc/os-release", "/etc/passwd", "/etc/pki", "/etc/rancher/node", "/etc/resolv.conf", "/etc/shadow", "/etc/ssh", "/etc/ssl", "/etc/systemd", "/etc/timezone", "/etc/udev",
	"/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/sbin", "/usr/src", "/usr/local/bin", "/usr/local/sbin",
	"/usr/local/share/ca-certificates", "/usr/share/ca-certificates", "/usr/share/zoneinfo",
	"/var/log/audit", "/var/log/containers", "/var/log/journal", "/var/log/messages", "/var/log/pods", "/var/log/syslog",
	"/var/lib/kubelet", "/var/lib/docker", "/var/lib/containerd", "/var/lib/containers", "/var/lib/cni", "/var/lib/etcd", "/var/lib/dbus", "/var/lib/muster",
}

func isWithin(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", folder+"/") })
}

func isMachines(path string) bool {
	holdsOne := slices.ContainsFunc(machineFolders, func(folder string) bool { return isWithin(folder, path) })
	return path == "/" || holdsOne || isWithin(path, machineFolders...)
}

// isDoomed reports whether the old distribution's uninstaller would delete the path.
func (p *Plan) isDoomed(path string) bool {
	return isWithin(path, usualK3sDataDir, "/etc/rancher/k3s", "/var/lib/kubelet", p.k3sDataDir())
}

// planVolumes takes each new node's folder of volumes.
func (p *Plan) planVolumes(folderOn func(node string) string) {
	users := map[string][]string{}
	for _, pod := range p.old.byKind["Pod"] {
		for _, volume := range parts(pod.podSpec(), "volumes") {
			claim := pod.GetNamespace() + "/" + text(volume, "persistentVolumeClaim", "claimName")
			users[claim] = append(users[claim], text(pod.podSpec(), "nodeName"))
		}
	}
	var elsewhere []string
	for _, pv := range p.moving("PersistentVolume") {
		spec := part(pv.Object, "spec")
		path := cmp.Or(text(spec, "local", "path"), text(spec, "hostPath", "path"))
		claim := text(spec, "claimRef", "namespace") + "/" + text(spec, "claimRef", "name")
		if path == "" || spec["volumeMode"] == "Block" {
			elsewhere = append(elsewhere, cmp.Or(strings.Trim(claim, "/"), pv.GetName()))
		} else if node := p.homeOf(pv, users[claim]); node != "" {
			p.planVolume(pv, &Volume{Claim: strings.Trim(claim, "/"), Node: node, Path: filepath.Clean(path), To: p.nodeFor(node)}, folderOn)
		} else if !p.InPlace || p.isDoomed(path) {
			p.warn("the data of the volume "+pv.GetName()+" is not copied, since it is tied to no one node of the old cluster", "copy "+path+" yourself, unless all nodes share it")
		}
	}
	if len(elsewhere) > 0 && !p.InPlace {
		p.warn("the volumes "+some(elsewhere)+" move without their data, which their storage keeps", "see that the new nodes reach that storage; one that keeps it on the old nodes' disks has to be backed up and restored by its own means")
	}
	p.planHostPaths()
	for _, v := range p.Volumes {
		v.Copied = (!p.InPlace || v.Destination != v.Path) && !slices.Contains(p.options.Skip, v.Path)
	}
	p.dropNested()
}

// homeOf returns the one node that has a volume's data, or "".
func (p *Plan) homeOf(pv object, users []string) string {
	var named []string
	for _, term := range parts(pv.Object, "spec", "nodeAffinity", "required", "nodeSelectorTerms") {
		for _, rule := range slices.Concat(parts(term, "matchExpressions"), parts(term, "matchFields")) {
			if (rule["key"] == hostnameLabel || rule["key"] == "metadata.name") && rule["operator"] == "In" {
				named = append(named, texts(rule, "values")...)
			}
		}
	}
	all := p.old.byKind["Node"]
	if len(named) == 0 {
		named = users
	}
	homes := only(all, func(node object) bool {
		return len(named) == 0 || slices.Contains(named, node.GetName()) || slices.Contains(named, node.label(hostnameLabel))
	})
	if len(homes) != 1 {
		return ""
	}
	return homes[0].GetName()
}

func (p *Plan) planVolume(pv object, v *Volume, folderOn func(node string) string) {
	asked, _ := quantity.ParseQuantity(text(pv.Object, "spec", "capacity", "storage"))
	v.Bytes, v.Destination = asked.Value(), v.Path
	if provisioned := isLocalPath(pv.note(provisionedBy)) && v.Claim != ""; provisioned || p.isDoomed(v.Path) {
		// The name is new, since the old folder of volumes may be the new one too, and is the same in each run of this migration.
		name := "pvc-" + uuid.NewSHA1(uuid.Nil, []byte(p.id+pv.GetName())).String()
		namespace, claim, _ := strings.Cut(cmp.Or(v.Claim, "unclaimed/"+pv.GetName()), "/")
		if v.Destination = filepath.Join(folderOn(v.To), volumes.NameFor(name, namespace, claim)); provisioned {
			v.newName = name
		}
	} else if isMachines(v.Path) && !isWithin(v.Path, "/tmp") {
		if !p.InPlace {
			p.warn("the volume "+pv.GetName()+" is "+v.Path+", which is the system's own and is not copied", "put what its pods need of it on the new machine first")
		}
		return
	}
	p.Volumes, p.byVolume[pv.GetName()] = append(p.Volumes, v), v
}

// planHostPaths goes by where pods run, and for a workload that has none by the one node that it could be on.
func (p *Plan) planHostPaths() {
	found, homes := map[[2]string]bool{}, map[string]map[string]bool{}
	var doomed []string
	for _, o := range p.old.all {
		spec := o.podSpec()
		if f := p.judge.fateOf(o); spec == nil || f != moves && (f != remade || !o.is("Pod")) || o.is("ReplicaSet") && number(o.Object, "spec", "replicas") == 0 {
			continue
		}
		node := cmp.Or(text(spec, "nodeName"), text(spec, "nodeSelector", hostnameLabel))
		if all := p.old.byKind["Node"]; len(all) == 1 {
			node = all[0].GetName()
		}
		for _, volume := range parts(spec, "volumes") {
			path := filepath.Clean(text(volume, "hostPath", "path"))
			switch _, isNode := p.old.get("Node", "", node); {
			case isKubelets(path) && !isWithin(path, kubeletsOwn...) && !slices.Contains(p.options.Skip, path):
				p.blockOnce(finding.New(finding.MigrationBlocked, "pods in %s mount %s, and Muster's kubelet begins with an empty folder", o.GetNamespace(), path).
					WithFix("move the data elsewhere, and point them there; or, if it holds nothing to keep, add %s", skipping(path)))
			case isNode && p.checkShared(o, node, path):
			case !filepath.IsAbs(path) || isMachines(path):
			case p.isDoomed(path):
				doomed = append(doomed, o.GetNamespace()+": "+path)
			case isNode:
				found[[2]string{node, path}] = true
				if line := p.old.lineage(o); o.is("Pod") && len(line) > 1 && !line[1].is("DaemonSet") {
					top := only(line, func(owner object) bool { return owner.is(controllers...) })
					for _, owner := range top {
						if homes[owner.id()] == nil {
							homes[owner.id()] = map[string]bool{}
						}
						homes[owner.id()][node] = true
					}
				}
			}
		}
	}
	for _, place := range slices.SortedFunc(maps.Keys(found), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		p.Volumes = append(p.Volumes, &Volume{Node: place[0], Path: place[1], To: p.nodeFor(place[0]), Destination: place[1]})
	}
	if len(doomed) > 0 {
		p.warn("pods mount the old distribution's own folders, which Muster does not have: "+some(slices.Compact(slices.Sorted(slices.Values(doomed)))),
			"point them at another folder, at the latest before k3s is uninstalled")
	}
	p.pin(homes)
}

func isKubelets(path string) bool { return strings.HasPrefix(path, state.KubeletDir+"/") }

// kubeletsOwn are what drivers and monitors mount, and what a kubelet makes again.
var kubeletsOwn = []string{
	state.KubeletDir + "/pods", state.KubeletDir + "/plugins", state.KubeletDir + "/plugins_registry", state.KubeletDir + "/device-plugins", state.KubeletDir + "/pod-resources",
}

// checkShared refuses a hostPath into a volume that gets another folder, since its pods would go on with the old one.
func (p *Plan) checkShared(o object, node, path string) (refused bool) {
	for _, v := range p.Volumes {
		if v.Node == node && v.Destination != v.Path && isWithin(path, v.Path) {
			line := p.old.lineage(o)
			top := line[len(line)-1].id()
			p.blockOnce(finding.New(finding.MigrationBlocked, "%s mounts %s by its path, and that volume gets another folder", top, v.title()).
				WithFix("have it mount the claim instead; or add %s, and make it anew afterwards", skipping(top)))
			return true
		}
	}
	return false
}

func (p *Plan) blockOnce(f *finding.Finding) {
	if !slices.ContainsFunc(p.Findings, f.Same) {
		p.block(f)
	}
}

// pin ties a workload to the node on which its pods have their data. All pods are scheduled anew, and one could otherwise start on an empty folder.
func (p *Plan) pin(homes map[string]map[string]bool) {
	var tied []string
	for _, id := range slices.Sorted(maps.Keys(homes)) {
		o := p.old.byID[id]
		if spec := o.podSpec(); len(homes[id]) == 1 && p.newNodes > 1 && spec["nodeName"] == nil && field(spec, "nodeSelector", hostnameLabel) == nil {
			if p.pinned[o.GetUID()] = slices.Collect(maps.Keys(homes[id]))[0]; !o.is("ReplicaSet") {
				tied = append(tied, id)
			}
		}
	}
	if len(tied) > 0 {
		p.warn(some(tied)+" get a nodeSelector for the node that has their hostPath", "put the same in their manifests")
	}
}

// dropNested copies no folder that comes along within another, and refuses two that would land in one place.
func (p *Plan) dropNested() {
	inPlace := only(p.Volumes, func(v *Volume) bool { return v.Copied && v.Destination == v.Path })
	slices.SortStableFunc(inPlace, func(a, b *Volume) int { return cmp.Compare(len(a.Path), len(b.Path)) })
	for i, v := range inPlace {
		for _, outer := range inPlace[:i] {
			if !outer.Copied || !v.Copied || outer.To != v.To || !isWithin(v.Path, outer.Path) {
				continue
			}
			if v.Copied = false; outer.Node != v.Node {
				p.block(finding.New(finding.MigrationBlocked, "%s is on both %s and %s, and both go to %s", v.Path, outer.Node, v.Node, v.To).
					WithFix("give each a new node of its own, by --node OLD=NEW; or leave the folder behind, by %s", skipping(v.Path)))
			}
		}
	}
}
