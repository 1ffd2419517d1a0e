package kube

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// The kubelet's ports.
const (
	KubeletPort       = 10250
	KubeletHealthPort = 10248
)

// volumePluginDir replaces a default under /usr, which may be read-only.
const volumePluginDir = state.KubeletDir + "/volumeplugins"

// anyDiskThresholds are absolute, since percentages misjudge large disks, and ones that report odd totals.
var anyDiskThresholds = object{"memory.available": "100Mi", "nodefs.available": "500Mi", "imagefs.available": "500Mi"}

func evictionThresholds(dir string) object {
	thresholds := maps.Clone(anyDiskThresholds)
	// btrfs and others have no fixed number of inodes, and say that none is free.
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil && disk.Files > 0 {
		thresholds["nodefs.inodesFree"] = "10000"
	}
	return thresholds
}

// Kubelet is a node's kubelet.
type Kubelet struct {
	Program         string
	Cache           Cache
	Self            roster.Peer
	Settings        roster.Settings
	RuntimeEndpoint string
	ImageEndpoint   string
	ResolvConf      string
	SystemdCgroups  bool
	ExtraArgs       []string
}

// Process describes the child.
func (k Kubelet) Process() supervise.Process {
	configFile := k.Cache.Paths.InRun("kubelet.json")
	flags := map[string]string{
		"config":            configFile,
		"kubeconfig":        k.Cache.Kubeconfig(KubeletClient),
		"hostname-override": k.Self.Name,
		"node-ip":           commaList(k.Self.Addresses),
	}
	if len(k.Self.External) > 0 {
		// Only then does the kubelet leave the Node's addresses as a server has written them.
		flags["cloud-provider"] = "external"
	}
	return supervise.Process{
		Name: "kubelet", Path: k.Program, Ready: kubeletHealthy, Works: kubeletHealthy,
		Args: supervise.Flags(flags, supervise.Without(k.ExtraArgs, "config")),
		Env:  []string{contract.RuntimeSocketVariable + "=" + strings.TrimPrefix(k.RuntimeEndpoint, "unix://")},
		Prepare: func(context.Context) error {
			users, err := kubeletFile(k.ExtraArgs)
			if err = errors.Join(err, os.MkdirAll(state.KubeletDir, 0o755), os.MkdirAll(k.Cache.Paths.StaticPods(), 0o700)); err != nil {
				return err
			}
			return errors.Join(dropDamagedCheckpoints(state.KubeletDir), k.Cache.WriteKubeconfigs(KubeletClient), state.WriteJSON(configFile, overlaid(k.config(), users)))
		},
	}
}

func (k Kubelet) config() object {
	cgroupDriver := "cgroupfs"
	if k.SystemdCgroups {
		cgroupDriver = "systemd"
	}
	return object{
		"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		// A server makes the whole Node, and a deleted one must stay deleted.
		"registerNode":             false,
		"containerRuntimeEndpoint": k.RuntimeEndpoint,
		"imageServiceEndpoint":     k.ImageEndpoint,
		"staticPodPath":            k.Cache.Paths.StaticPods(),
		"volumePluginDir":          volumePluginDir,

		"authentication": object{
			"anonymous": object{"enabled": false},
			"webhook":   object{"enabled": true},
			"x509":      object{"clientCAFile": k.Cache.authorityFile(pki.ClientCA)},
		},
		"authorization":     object{"mode": "Webhook"},
		"tlsCertFile":       k.Cache.certificateFile(KubeletServing),
		"tlsPrivateKeyFile": k.Cache.keyFile(KubeletServing),

		"clusterDNS":             k.Settings.ClusterDNS,
		"clusterDomain":          k.Settings.ClusterDomain,
		"resolvConf":             k.ResolvConf,
		"makeIPTablesUtilChains": false,

		"cgroupDriver":        cgroupDriver,
		"failCgroupV1":        false,
		"failSwapOn":          false,
		"evictionHard":        evictionThresholds(state.KubeletDir),
		"serializeImagePulls": false,
	}
}

// kubeletHealthy includes that its loop over the pods turns.
func kubeletHealthy(ctx context.Context) error {
	return supervise.Page(ctx, "tcp", netip.AddrPortFrom(link.Localhost, KubeletHealthPort).String(), "/healthz")
}

// checkpoints are the kubelet's notes on what it has given to pods. It works them out again if they are gone, and will not start if they are damaged.
var checkpoints = []string{
	"cpu_manager_state", "memory_manager_state", "dra_manager_state", "allocated_pods_state", "actuated_pods_state", "device-plugins/kubelet_internal_checkpoint",
}

func dropDamagedCheckpoints(dir string) (err error) {
	for _, name := range checkpoints {
		if data, absent := os.ReadFile(filepath.Join(dir, name)); absent == nil && !json.Valid(data) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}

// KubeletVersion asks a kubelet other than the packed one for its version.
func KubeletVersion(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	output, err := cmd.Output()
	version, isKubelet := strings.CutPrefix(strings.TrimSpace(string(output)), "Kubernetes ")
	if err != nil || !isKubelet {
		return "", finding.New(finding.ConfigInvalid, "kubelet-path %s does not run as a kubelet", path).
			With("--version", "%.80q, error: %v", output, err).WithFix("name a kubelet program that is built for this machine")
	}
	return version, nil
}

// KubeletAddress is where a node reaches its own kubelet.
var KubeletAddress = netip.AddrPortFrom(link.Localhost, KubeletPort)
