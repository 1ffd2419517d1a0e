// Package peer runs a stock kubeadm cluster on lab hosts, for the benchmark to measure and for migrations to move.
package peer

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

const (
	// AdminConf is the administrator's kubeconfig, on a server.
	AdminConf = "/etc/kubernetes/admin.conf"
	// The lab's kernel and init are not what kubeadm's checks of the host expect, so they are passed over.
	unchecked = " --ignore-preflight-errors=all"

	// kubeletUnit does what systemd would, with no pause between its tries.
	kubeletUnit = `until [ -s /var/lib/kubelet/kubeadm-flags.env ] && [ -s /var/lib/kubelet/config.yaml ] &&
			{ [ -s /etc/kubernetes/bootstrap-kubelet.conf ] || [ -s /etc/kubernetes/kubelet.conf ]; }; do sleep 0.05; done
		. /var/lib/kubelet/kubeadm-flags.env
		exec kubelet --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf --config /var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS`

	// loadImages borrows Muster's importer, and leaves no trace of it.
	loadImages = `sysctl -qw net.ipv4.ip_forward=1
		until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
		for archive in /opt/images/*.tar; do /opt/images/images import /run/containerd/containerd.sock overlayfs <$archive | grep -v '"error"'; done
		rm -r /opt/images`
)

// The peer's settings. ADDRESS stands for the first server's, and VERSION for that of Kubernetes.
var (
	//go:embed settings/init.yaml
	kubeadmConfig string
	//go:embed settings/flannel.yaml
	flannelManifest string
	//go:embed settings/containerd.toml
	containerdConfig string
)

// Kubeadm is the peer.
type Kubeadm struct {
	// Programs is the folder of its own, and Packed that of the ones which Muster uses too. Images are made in Scratch.
	Programs, Packed, Scratch string

	version string
	// images has the archive of each, by its program's name, once they are made.
	images map[string]string
}

// Furnish leaves the host with containerd running, and every image in it that its role needs.
func (k *Kubeadm) Furnish(ctx context.Context, host *lab.Host, role cluster.Role, archive string) error {
	err := k.makeImages(ctx, host)
	if err != nil {
		return err
	}
	files := map[string]string{"/opt/images/workload.tar": archive, "/opt/images/images": k.packedFile("node")}
	for _, program := range []string{"kubeadm", "kubelet", "containerd"} {
		files["/usr/local/bin/"+program] = filepath.Join(k.Programs, program)
	}
	for _, program := range []string{"kubectl", "containerd-shim-runc-v2", "runc"} {
		files["/usr/local/bin/"+program] = k.packedFile(program)
	}
	for _, program := range []string{"bridge", "host-local", "portmap", "loopback"} {
		files["/opt/cni/bin/"+program] = k.packedFile(program)
	}
	for program, path := range k.images {
		if role == cluster.Server || !controlPlaneOnly(program) {
			files["/opt/images/"+program+".tar"] = path
		}
	}
	for path, source := range files {
		err = errors.Join(err, host.CopyIn(source, path))
	}
	if err := errors.Join(err, host.WriteFile("/etc/containerd/config.toml", strings.NewReader(containerdConfig), 0o644),
		host.Service("containerd").Start([]string{"containerd"})); err != nil {
		return err
	}
	_, err = host.Output(ctx, "sh", "-ec", loadImages)
	return err
}

func (k *Kubeadm) packedFile(program string) string { return filepath.Join(k.Packed, program) }

// StartServer begins kubeadm init, and does not wait.
func (k *Kubeadm) StartServer(host *lab.Host) error {
	address, err := AddressOf(host)
	if err != nil {
		return err
	}
	return errors.Join(k.writeSettings(host, address),
		k.start(host, "kubeadm init --config /root/init.yaml"+unchecked+" && kubectl --kubeconfig "+AdminConf+" create --validate=false -f /root/flannel.yaml"))
}

// StartAtBoot starts containerd, and the kubelet once that listens, as their units would.
func (*Kubeadm) StartAtBoot(host *lab.Host) error {
	const awaitContainerd = "until [ -S /run/containerd/containerd.sock ]; do sleep 0.02; done\n"
	return errors.Join(host.Service("containerd").Start([]string{"containerd"}), host.Service("kubelet").Start([]string{"sh", "-c", awaitContainerd + kubeletUnit}),
		host.Service("kubeadm").Start([]string{"true"}))
}

func (k *Kubeadm) writeSettings(host *lab.Host, first netip.Addr) error {
	fill := strings.NewReplacer("ADDRESS", first.String(), "VERSION", k.version).Replace
	return errors.Join(host.WriteFile("/root/init.yaml", strings.NewReader(fill(kubeadmConfig)), 0o600),
		host.WriteFile("/root/flannel.yaml", strings.NewReader(fill(flannelManifest)), 0o600))
}

func (*Kubeadm) start(host *lab.Host, script string) error {
	return errors.Join(host.Service("kubelet").Start([]string{"sh", "-c", kubeletUnit}), host.Service("kubeadm").Start([]string{"sh", "-c", script}))
}

// PrepareJoin gets whatever joining needs, and returns the step that joins.
func (k *Kubeadm) PrepareJoin(ctx context.Context, role cluster.Role, host, server *lab.Host) (func() error, error) {
	script := "kubeadm token create --print-join-command"
	if role == cluster.Server {
		script += " --certificate-key $(kubeadm init phase upload-certs --upload-certs --config /root/init.yaml | tail -1)"
	}
	command, err := server.Output(ctx, "sh", "-ec", script)
	return func() error { return k.start(host, strings.TrimSpace(command)+unchecked) }, err
}

// Failure is non-nil once waiting for the host is hopeless.
func (*Kubeadm) Failure(host *lab.Host) error {
	if command := host.Service("kubeadm"); !command.Running() {
		if status, err := command.Wait(context.Background()); err != nil || status != 0 {
			log, _ := command.Log()
			return errors.Join(fmt.Errorf("kubeadm on %s has failed: %s", host.Name(), log), err)
		}
	}
	if kubelet := host.Service("kubelet"); !kubelet.Running() {
		log, _ := kubelet.Log()
		return fmt.Errorf("the kubelet on %s has exited: %s", host.Name(), log[max(len(log)-2000, 0):])
	}
	return nil
}

// AddressOf returns the host's first.
func AddressOf(host *lab.Host) (netip.Addr, error) {
	status, err := host.Status()
	if err != nil {
		return netip.Addr{}, err
	}
	return status.Addresses[0], nil
}
