package migrate

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/service"
	"muster/internal/state"
)

// Installation is another distribution, as it is on this machine.
type Installation struct {
	// Name is k3s or kubeadm.
	Name string `json:"name"`
	// Service is its name to systemd, or in /etc/init.d.
	Service string `json:"service"`
}

var kubeconfigs = map[string]string{"k3s": "/etc/rancher/k3s/k3s.yaml", "kubeadm": "/etc/kubernetes/admin.conf"}

// Detect returns the zero value if this machine has neither.
func Detect() Installation {
	for _, pattern := range []string{"/etc/systemd/system/k3s*.service", "/usr/lib/systemd/system/k3s*.service", "/etc/init.d/k3s*"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 && state.Exists("/etc/rancher") {
			// A package may have units for both roles.
			wanted, _ := filepath.Glob("/etc/systemd/system/*.wants/k3s*.service")
			return Installation{"k3s", strings.TrimSuffix(filepath.Base(append(wanted, found...)[0]), ".service")}
		}
	}
	if state.Exists("/etc/kubernetes/kubelet.conf") {
		return Installation{"kubeadm", "kubelet"}
	}
	return Installation{}
}

func (i Installation) checkService() *finding.Finding {
	if service.HasSystemd() || state.Exists("/etc/init.d/"+i.Service) {
		return nil
	}
	return finding.New(finding.HostUnsupported, "neither systemd nor a script in /etc/init.d runs %s here, so it cannot be stopped", i.Service).WithFix("move to a new machine instead")
}

// The condition holds when a package's upgrade, or k3s's install script, enables the unit again.
const (
	stopUnit = `mkdir -p "/etc/systemd/system/$1.service.d"
printf '[Unit]\n# Muster has taken this machine over. muster migrate undo removes this file.\nConditionPathExists=!%s\n' "$2" >"/etc/systemd/system/$1.service.d/muster-migration.conf"
systemctl disable "$1.service"; sync; systemctl stop "$1.service"`
	startUnit = `rm -f "/etc/systemd/system/$1.service.d/muster-migration.conf"; rmdir "/etc/systemd/system/$1.service.d" 2>/dev/null || :
systemctl enable "$1.service"; systemctl start --no-block "$1.service"`

	stopScript = `if command -v rc-update >/dev/null; then rc-update delete "$1" default || :; elif command -v update-rc.d >/dev/null; then update-rc.d "$1" disable || :; fi
sync; "/etc/init.d/$1" stop`
	startScript = `if command -v rc-update >/dev/null; then rc-update add "$1" default; elif command -v update-rc.d >/dev/null; then update-rc.d "$1" enable || :; fi
"/etc/init.d/$1" start </dev/null >/dev/null`
)

func (i Installation) steer(ctx context.Context, withSystemd, without string) error {
	if service.HasSystemd() {
		without = withSystemd
	}
	_, err := localShell("this machine").output(ctx, without, i.Service, journalFile)
	return err
}

func (i Installation) start(ctx context.Context) error { return i.steer(ctx, startUnit, startScript) }

var runtimeSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock", "/run/cri-dockerd.sock"}

// stop ends the service and what is left of its pods, and keeps it from starting at a boot.
func (i Installation) stop(ctx context.Context, k3sDataDir string) error {
	if err := i.steer(ctx, stopUnit, stopScript); err != nil {
		return err
	}
	for _, socket := range runtimeSockets {
		if runtime := (containers.Runtime{Outside: "unix://" + socket}); state.Exists(socket) && runtime.Check(ctx) == nil {
			if err := runtime.StopPods(ctx); err != nil {
				return finding.New(finding.MigrationBlocked, "the old cluster's last pods cannot be stopped").With("error", "%.400v", err)
			}
		}
	}
	// k3s's own containerd has ended with it, and has left its shims.
	return cmp.Or(host.KillPods(filepath.Join(k3sDataDir, "data")), host.Unmount(state.KubeletDir, "/run/k3s"))
}

var oldLinks = regexp.MustCompile(`^(cni0|flannel[.-].*|kube-(ipvs0|bridge|dummy-if)|nodelocaldns|vxlan(-v6)?\.calico|cali[0-9a-f]{11}|cilium_.*|weave|datapath|vxlan-6784)$`)

// rulesScript takes the old proxy's and network's rules out, and leaves the machine's own. Those rules would go on
// sending the Services' addresses to pods that are gone. k3s may have used an iptables of its own.
const rulesScript = `PATH=$PATH:$1/data/current/bin/aux
for tool in iptables ip6tables iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do
	rules=$($tool-save 2>/dev/null) && [ -n "$rules" ] || continue
	kept=$(printf '%s\n' "$rules" | grep -Ev 'KUBE-|CNI-|FLANNEL|flanneld|cali[-:]|CILIUM|WEAVE')
	[ "$kept" = "$rules" ] || printf '%s\n' "$kept" | $tool-restore
done
for table in 'ip kube-proxy' 'ip6 kube-proxy' 'ip flannel-ipv4' 'ip6 flannel-ipv6' 'ip calico' 'ip6 calico'; do nft delete table $table 2>/dev/null || :; done`

// clearNetwork removes what the old pod network has left. It makes all of that again when it starts.
func clearNetwork(ctx context.Context, k3sDataDir string, podRanges []netip.Prefix) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	isOld := func(link netlink.Link) bool { return oldLinks.MatchString(link.Attrs().Name) }
	for _, link := range links {
		onOldBridge := slices.ContainsFunc(links, func(bridge netlink.Link) bool {
			return isOld(bridge) && bridge.Attrs().Index == link.Attrs().MasterIndex
		})
		if isOld(link) || onOldBridge {
			// One that has gone by itself is as good, and one that stays is named by the node's own checks.
			_ = netlink.LinkDel(link)
		}
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, route := range only(routes, func(route netlink.Route) bool { return route.Dst != nil }) {
		to, _ := netip.ParsePrefix(route.Dst.String())
		if slices.ContainsFunc(podRanges, func(pods netip.Prefix) bool { return pods.Bits() <= to.Bits() && pods.Contains(to.Addr()) }) {
			_ = netlink.RouteDel(&route)
		}
	}
	_, err = localShell("this machine").output(ctx, rulesScript, k3sDataDir)
	return err
}

// retire takes the old distribution off this machine's ports, network and kubelet's folder. That folder is the one thing that both use.
func (j *journal) retire(ctx context.Context, progress func(string)) error {
	if j.before(keptAside) {
		progress("stopping " + j.Old.Service)
		err := j.reach(retiring)
		if err == nil {
			err = j.Old.stop(ctx, j.K3sDataDir)
		}
		if err == nil && state.Exists(state.KubeletDir) {
			_, err = copyTree(ctx, state.KubeletDir, keptKubeletDir, nil)
		}
		if err != nil {
			return err
		}
		if err := j.reach(keptAside); err != nil {
			return err
		}
	}
	if !j.before(retired) {
		return nil
	}
	_, err := host.RemoveTree(state.KubeletDir)
	if err = cmp.Or(err, clearNetwork(ctx, j.K3sDataDir, j.PodRanges)); err != nil {
		return err
	}
	return j.reach(retired)
}

// selfAmong returns the old node that has one of this machine's addresses and its identity, or "".
func selfAmong(all []object) (string, error) {
	interfaces, err := host.Interfaces()
	machineID, _ := os.ReadFile("/etc/machine-id")
	for _, node := range all {
		// Another site's machine may have the same private address.
		theirs := text(node.Object, "status", "nodeInfo", "machineID")
		for _, address := range parts(node.Object, "status", "addresses") {
			addr, invalid := netip.ParseAddr(text(address, "address"))
			if invalid == nil && address["type"] == "InternalIP" && host.Holds(interfaces, addr) && (theirs == "" || len(machineID) == 0 || theirs == strings.TrimSpace(string(machineID))) {
				return node.GetName(), nil
			}
		}
	}
	return "", err
}

func removeFiles(paths ...string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
