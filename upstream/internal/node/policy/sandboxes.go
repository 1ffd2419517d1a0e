package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"muster/contract"
)

// maxFileSize is the kubelet's limit on a static pod, and far more than a note on a pod needs.
const maxFileSize = 10 << 20

// sandbox is a pod's place on this node's bridge.
type sandbox struct {
	namespace, name, uid string
	static               bool
	// link is the bridge's port. No two sandboxes have the same.
	link      string
	mac       net.HardwareAddr
	addresses []netip.Addr
}

var linkName = regexp.MustCompile(`^veth[0-9a-z]{1,11}$`)

// decodeSandbox reads the note that the CNI library keeps on a pod, or the CNI step's request.
func decodeSandbox(r io.Reader) (s sandbox, err error) {
	var note struct {
		CNIArgs        [][2]string
		CapabilityArgs struct {
			Annotations map[string]string `json:"io.kubernetes.cri.pod-annotations"`
		}
		Result struct {
			Interfaces []struct{ Name, MAC, Sandbox string }
			IPs        []struct{ Address netip.Prefix }
		}
	}
	if err := json.NewDecoder(io.LimitReader(r, maxFileSize)).Decode(&note); err != nil {
		return s, err
	}
	args := map[string]string{}
	for _, pair := range note.CNIArgs {
		args[pair[0]] = pair[1]
	}
	s.namespace, s.name, s.uid = args["K8S_POD_NAMESPACE"], args["K8S_POD_NAME"], args["K8S_POD_UID"]
	s.static = cmp.Or(note.CapabilityArgs.Annotations["kubernetes.io/config.source"], "api") != "api"
	for _, device := range note.Result.Interfaces {
		if device.Sandbox != "" {
			s.mac, _ = net.ParseMAC(device.MAC)
		} else if linkName.MatchString(device.Name) {
			s.link = device.Name
		}
	}
	for _, ip := range note.Result.IPs {
		s.addresses = append(s.addresses, ip.Address.Addr())
	}
	if s.namespace == "" || s.link == "" || len(s.mac) != 6 || len(s.addresses) == 0 || slices.Contains(s.addresses, netip.Addr{}) {
		return s, errors.New("the pod's namespace, interface or address is missing")
	}
	return s, nil
}

// sandboxes are those on the bridge. The CNI library writes its note only after
// the CNI step has answered, so the step's requests count too.
type sandboxes struct {
	notes  string // a pattern of files
	read   map[string]bool
	byLink map[string]sandbox
}

// refresh returns the sandboxes whose links exist, oldest first.
func (all *sandboxes) refresh() ([]sandbox, error) {
	paths, err := filepath.Glob(all.notes)
	if err != nil {
		return nil, err
	}
	read := map[string]bool{}
	for _, path := range paths {
		read[path] = all.read[path] || all.readNote(path) == nil
	}
	all.read = read
	indexes := map[string]int{}
	for name := range all.byLink {
		link, err := netlink.LinkByName(name)
		if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
			delete(all.byLink, name)
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		} else {
			indexes[name] = link.Attrs().Index
		}
	}
	return latestHolders(slices.SortedFunc(maps.Values(all.byLink), func(a, b sandbox) int { return indexes[a.link] - indexes[b.link] })), nil
}

func (all *sandboxes) readNote(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	s, err := decodeSandbox(file)
	if err == nil {
		all.byLink[s.link] = s
	}
	return err
}

// latestHolders takes its addresses from a sandbox whose link has outlived its lease.
func latestHolders(oldestFirst []sandbox) []sandbox {
	taken := map[netip.Addr]bool{}
	for i, s := range slices.Backward(oldestFirst) {
		oldestFirst[i].addresses = slices.DeleteFunc(slices.Clone(s.addresses), func(a netip.Addr) bool { return taken[a] })
		for _, address := range s.addresses {
			taken[address] = true
		}
	}
	return oldestFirst
}

// staticPods finds the labels of static pods in their files, since with no server they have no mirror pods.
func staticPods(config contract.PolicyConfig, sandboxes []sandbox) (pods []pod) {
	if !slices.ContainsFunc(sandboxes, func(s sandbox) bool { return s.static }) {
		return nil
	}
	entries, _ := os.ReadDir(config.StaticPods)
	// Of two files for one pod the kubelet follows the first, and compile the last.
	for _, entry := range slices.Backward(entries) {
		path := filepath.Join(config.StaticPods, entry.Name())
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileSize || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		var manifest corev1.Pod
		if data, err := os.ReadFile(path); err != nil || yaml.Unmarshal(data, &manifest) != nil {
			continue
		}
		for _, s := range sandboxes {
			if s.static && s.name == manifest.Name+"-"+config.Node && s.namespace == cmp.Or(manifest.Namespace, metav1.NamespaceDefault) {
				pods = append(pods, pod{Namespace: s.namespace, UID: s.uid, Labels: manifest.Labels, Ports: podOf(&manifest).Ports})
			}
		}
	}
	return pods
}
