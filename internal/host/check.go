// Package host gives facts about this machine, and checks that it can be a
// node. Only Prepare, the two Resets, KillPods, Unmount and RemoveTree change anything.
package host

import (
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"muster/internal/finding"
)

// Needs is what a node is about to ask of the machine. An empty field is not
// checked.
type Needs struct {
	DataDir     string
	Pods, VXLAN bool
	TCPPorts    []netip.AddrPort
	UDPPorts    []uint16
}

// machine is the root directory. Decisions take it as an argument, so that a
// test can describe another machine.
var machine = os.DirFS("/")

// Check reports each need that the machine can be shown not to meet.
func Check(needs Needs) []*finding.Finding {
	found := []*finding.Finding{checkRoot("running a node")}
	if needs.DataDir != "" {
		found = append(found, checkDataDir(needs.DataDir)...)
	}
	if needs.Pods {
		found = append(found, checkNft(), checkCgroups(), checkHostsFile(machine))
		found = append(found, checkKernel(machine, needs.VXLAN)...)
	}
	for _, port := range needs.TCPPorts {
		found = append(found, CheckPort(port))
	}
	for _, port := range needs.UDPPorts {
		found = append(found, CheckUDPPort(port))
	}
	return slices.DeleteFunc(found, func(f *finding.Finding) bool { return f == nil })
}

// RequireRoot fails unless this process is root. The action opens the
// sentence "... needs root".
func RequireRoot(action string) error {
	if f := checkRoot(action); f != nil {
		return f
	}
	return nil
}

func checkRoot(action string) *finding.Finding {
	if os.Geteuid() == 0 {
		return nil
	}
	return finding.New(finding.HostUnsupported, "%s needs root", action).
		With("user", "UID %d", os.Geteuid()).
		WithFix("run the same command as root, for example with sudo")
}

func checkNft() *finding.Finding {
	if _, found := findProgram("nft"); found {
		return nil
	}
	return finding.New(finding.HostUnsupported, "the nft program is not installed, and Services need it").
		With("looked in", "PATH, /usr/local/sbin, /usr/sbin and /sbin").
		WithFix("install this distribution's nftables package")
}

// Without the file every sandbox fails, and only the kubelet's log says why.
func checkHostsFile(root fs.FS) *finding.Finding {
	if exists(root, "etc/hosts") {
		return nil
	}
	return finding.New(finding.HostUnsupported, "there is no /etc/hosts, and containerd copies it for every pod").
		WithFix("create it, with the line: 127.0.0.1 localhost")
}

// findProgram also tries the sbin directories, which su and cron leave out of PATH.
func findProgram(name string) (path string, found bool) {
	for _, dir := range []string{"", "/usr/local/sbin", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, true
		}
	}
	return "", false
}
