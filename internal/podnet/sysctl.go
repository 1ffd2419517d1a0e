package podnet

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"muster/internal/finding"
)

const netSysctls = "/proc/sys/net"

func readSysctl(name string) string {
	value, _ := os.ReadFile(filepath.Join(netSysctls, name))
	return strings.TrimSpace(string(value))
}

// setSysctl writes only on a change, since writing a forwarding switch has side
// effects even when the value stays.
func setSysctl(name, value string) error {
	if readSysctl(name) == value {
		return nil
	}
	if err := os.WriteFile(filepath.Join(netSysctls, name), []byte(value), 0); err != nil {
		return finding.New(finding.HostUnsupported, "cannot set net/%s to %s", name, value).
			With("error", "%v", err).
			WithFix("mount /proc/sys read-write, or set the value before Muster starts")
	}
	return nil
}

func (n Network) enableForwarding() error {
	var errs []error
	// Without br_netfilter, the reply from a Service's pod on the same bridge would
	// skip the translation back to the Service's address.
	if _, err := os.Stat(filepath.Join(netSysctls, "bridge")); errors.Is(err, fs.ErrNotExist) {
		if output, err := exec.Command(tool("modprobe"), "br_netfilter").CombinedOutput(); err != nil {
			errs = append(errs, finding.New(finding.HostUnsupported, "the kernel module br_netfilter cannot be loaded").
				With("error", "%v %s", err, strings.TrimSpace(string(output))).
				WithFix("install this kernel's modules, then run %s", finding.Command("modprobe", "br_netfilter")))
		}
	}
	hasBridgeFilter := len(errs) == 0
	for _, podCIDR := range n.Self.PodCIDRs {
		filter := "bridge/bridge-nf-call-iptables"
		if podCIDR.Addr().Is4() {
			errs = append(errs, setSysctl("ipv4/ip_forward", "1"))
		} else {
			filter = "bridge/bridge-nf-call-ip6tables"
			errs = append(errs, enableIPv6Forwarding())
		}
		if hasBridgeFilter {
			errs = append(errs, setSysctl(filter, "1"))
		}
	}
	return errors.Join(errs...)
}

// enableIPv6Forwarding first tells the interfaces that learn routes from router
// advertisements to go on doing so, or the host would lose its default route.
func enableIPv6Forwarding() error {
	const forwarding = "ipv6/conf/all/forwarding"
	if readSysctl(forwarding) == "1" {
		return nil
	}
	interfaces, err := os.ReadDir(filepath.Join(netSysctls, "ipv6/conf"))
	if err != nil {
		return finding.New(finding.HostUnsupported, "the cluster uses IPv6, which this kernel has turned off").
			WithFix("remove ipv6.disable=1 from the kernel's command line, or load the ipv6 module")
	}
	for _, entry := range interfaces {
		// With "default", every pod's veth would take advertisements from its pod.
		name := "ipv6/conf/" + entry.Name() + "/accept_ra"
		if entry.Name() != "all" && entry.Name() != "default" && readSysctl(name) == "1" {
			if err := setSysctl(name, "2"); err != nil {
				return err
			}
		}
	}
	return setSysctl(forwarding, "1")
}

func (n Network) tuneBridge() error {
	const settings = "ipv6/conf/" + Bridge + "/"
	if _, ok := ipv6.prefix(n.Self.PodCIDRs); !ok && readSysctl(settings+"accept_ra") == "" {
		return nil // a kernel without IPv6
	}
	// No pod may advertise itself as the host's router. And the bridge's link-local
	// address, from which it looks for pods, must work as soon as the first pod is there.
	errs := []error{setSysctl(settings+"accept_ra", "0"), setSysctl(settings+"accept_dad", "0")}
	if _, ok := ipv6.prefix(n.Self.PodCIDRs); ok {
		errs = append(errs, setSysctl(settings+"disable_ipv6", "0"))
	}
	return errors.Join(errs...)
}
