package podnet

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"muster/contract"
	"muster/internal/payload"
	"muster/internal/state"
	"muster/internal/supervise"
)

const proxyHealthAddress = "127.0.0.1:10256"

// NetworkSocket is where the "network" child tells its health and its figures.
func NetworkSocket(paths state.Paths) string { return paths.InRun("network.sock") }

// ProxyProcess is kube-proxy, the overlay, NetworkPolicy and the load balancer. Call
// Apply first. It has no readiness, because nothing should wait for what itself waits for a server.
func (n Network) ProxyProcess() supervise.Process {
	pulse := NetworkSocket(n.Paths)
	return supervise.Process{
		Name: "network",
		Path: n.Programs.Path(payload.Node),
		Args: n.proxyArgs(canResizeConntrack()),
		Env:  []string{toolPath(), contract.PulseVariable + "=" + pulse},
		Works: func(ctx context.Context) error {
			if err := supervise.PageIfServed(ctx, "unix", pulse, "/"); err != nil || !n.KubeProxy {
				return err
			}
			// kube-proxy serves this once it has reached the API. It fails when a change to the rules is overdue.
			return supervise.PageIfServed(ctx, "tcp", proxyHealthAddress, "/livez")
		},
		Prepare: func(context.Context) error {
			return errors.Join(os.MkdirAll(filepath.Dir(n.planFile()), 0o700), n.prepareParts())
		},
	}
}

func (n Network) proxyArgs(resizeConntrack bool) []string {
	flags := map[string]string{
		"overlay-plan":         n.planFile(),
		"parts":                n.partsFile(),
		"kubeconfig":           n.ProxyKubeconfig,
		"hostname-override":    n.NodeName,
		"proxy-mode":           "nftables",
		"cluster-cidr":         join(n.ClusterCIDRs, ","),
		"nodeport-addresses":   "all",
		"metrics-bind-address": "127.0.0.1:10249",
		"healthz-bind-address": proxyHealthAddress,
	}
	if !resizeConntrack {
		flags["conntrack-max-per-core"] = "0"
	}
	return supervise.Flags(flags, n.ProxyArgs)
}

// canResizeConntrack is false in a container, where kube-proxy would exit on trying.
func canResizeConntrack() bool {
	return unix.Access(filepath.Join(netSysctls, "netfilter/nf_conntrack_max"), unix.W_OK) == nil &&
		unix.Access("/sys/module/nf_conntrack/parameters/hashsize", unix.W_OK) == nil
}
