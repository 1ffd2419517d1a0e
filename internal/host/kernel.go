package host

import (
	"compress/gzip"
	"context"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"muster/internal/finding"
)

// feature is a part of the kernel that pods need.
type feature struct {
	module, option, neededFor string
}

var features = []feature{
	{"nf_tables", "CONFIG_NF_TABLES", "Services"},
	{"nf_conntrack", "CONFIG_NF_CONNTRACK", "Services"},
	{"nf_conntrack_netlink", "CONFIG_NF_CT_NETLINK", "moving UDP clients to a Service's new pods"},
	{"nft_ct", "CONFIG_NFT_CT", "Services"},
	{"nft_nat", "CONFIG_NFT_NAT", "Services"},
	{"nft_masq", "CONFIG_NFT_MASQ", "pods' connections to the outside"},
	{"nft_numgen", "CONFIG_NFT_NUMGEN", "spreading a Service's connections over its pods"},
	{"nft_reject", "CONFIG_NFT_REJECT", "Services that have no pod"},
	{"nft_fib", "CONFIG_NFT_FIB", "node ports and host ports"},
	{"overlay", "CONFIG_OVERLAY_FS", "container images (overlayfs)"},
	{"veth", "CONFIG_VETH", "pods' network interfaces"},
	{"bridge", "CONFIG_BRIDGE", "the pod network"},
	{"br_netfilter", "CONFIG_BRIDGE_NETFILTER", "Services between pods of one node"},
}

var vxlanFeature = feature{"vxlan", "CONFIG_VXLAN", "pod traffic between nodes"}

const modprobeTimeout = 10 * time.Second

// Prepare loads the kernel modules that pods need, as far as it can. What
// cannot be loaded is for Check to report.
func Prepare() {
	modprobe, found := findProgram("modprobe")
	if !found {
		return
	}
	args := []string{"-a", "-q"}
	for _, f := range features {
		if !exists(machine, "sys/module/"+f.module) {
			args = append(args, f.module)
		}
	}
	if len(args) > 2 {
		ctx, cancel := context.WithTimeout(context.Background(), modprobeTimeout)
		defer cancel()
		_ = exec.CommandContext(ctx, modprobe, args...).Run()
	}
}

// kernel is what the machine tells about its kernel. A nil map means that the
// source is not there, which proves nothing.
type kernel struct {
	release string
	options map[string]string
	modules map[string]bool // built in or installed
}

func checkKernel(root fs.FS, withVXLAN bool) []*finding.Finding {
	k, needed := readKernel(root), features
	if withVXLAN {
		needed = append(slices.Clip(needed), vxlanFeature)
	}
	var found []*finding.Finding
	for _, f := range needed {
		if exists(root, "sys/module/"+f.module) || k.modules[f.module] || k.options[f.option] == "y" {
			continue
		}
		missing := finding.New(finding.HostUnsupported, "the kernel lacks %s, which is needed for %s", f.module, f.neededFor).
			With("kernel", "%s", k.release)
		switch {
		case k.options != nil && k.options[f.option] == "":
			found = append(found, missing.With("built", "without %s", f.option).
				WithFix("boot a kernel that is built with %s", f.option))
		case k.modules != nil:
			found = append(found, missing.With("module", "not in /lib/modules/%s", k.release).
				WithFix("install this kernel's extra modules (on Ubuntu, the package linux-modules-extra, or for a Raspberry Pi linux-modules-extra-raspi), or boot a kernel with %s", f.option))
		}
	}
	status, err := readText(root, "proc/self/status")
	if (err == nil && !strings.Contains(status, "\nSeccomp:")) || (k.options != nil && k.options["CONFIG_SECCOMP_FILTER"] != "y") {
		found = append(found, finding.New(finding.HostUnsupported, "the kernel lacks seccomp filters, which confine containers").
			With("kernel", "%s", k.release).
			WithFix("boot a kernel that is built with CONFIG_SECCOMP and CONFIG_SECCOMP_FILTER"))
	}
	return found
}

func readKernel(root fs.FS) kernel {
	var k kernel
	k.release, _ = readText(root, "proc/sys/kernel/osrelease")
	if text, err := readGzip(root, "proc/config.gz"); err == nil {
		k.options = parseKernelOptions(text)
	} else if text, err := readText(root, "boot/config-"+k.release); err == nil {
		k.options = parseKernelOptions(text)
	}
	builtIn, builtInErr := readText(root, path.Join("lib/modules", k.release, "modules.builtin"))
	installed, installedErr := readText(root, path.Join("lib/modules", k.release, "modules.dep"))
	if builtInErr == nil && installedErr == nil {
		k.modules = parseModuleNames(builtIn + "\n" + installed)
	}
	return k
}

func readGzip(root fs.FS, name string) (string, error) {
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return "", err
	}
	return readBounded(plain)
}

// parseKernelOptions returns the options that are set, or nil if there are none.
func parseKernelOptions(text string) map[string]string {
	options := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && strings.HasPrefix(name, "CONFIG_") && value != "n" {
			options[name] = value
		}
	}
	if len(options) == 0 {
		return nil
	}
	return options
}

// parseModuleNames reads lines such as "kernel/net/bridge/bridge.ko.zst: deps".
// It returns nil if there are none.
func parseModuleNames(text string) map[string]bool {
	names := map[string]bool{}
	for line := range strings.Lines(text) {
		file, _, _ := strings.Cut(line, ":")
		if name, _, ok := strings.Cut(path.Base(file), ".ko"); ok {
			names[strings.ReplaceAll(name, "-", "_")] = true
		}
	}
	if len(names) == 0 {
		return nil
	}
	return names
}
