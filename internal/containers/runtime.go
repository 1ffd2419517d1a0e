// Package containers configures containerd, and keeps it supplied with the
// sandbox image and the images of the drop folder. It also connects a node to a
// runtime that is not Muster's own.
package containers

import (
	"context"
	"encoding/json"
	"os"
	"strings"

	"muster/contract"
	"muster/internal/host"
	"muster/internal/payload"
	"muster/internal/registries"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// Runtime is a node's containerd, or the runtime that stands in for it.
type Runtime struct {
	Paths    state.Paths
	Programs payload.Programs
	// Outside is the unix:// address of a runtime that Muster does not run.
	Outside string
	// SystemdCgroups chooses the systemd cgroup driver. The kubelet asks containerd for it.
	SystemdCgroups bool
	// RestrictOOMScore is for hosts without CAP_SYS_RESOURCE, where no container
	// can have a lower OOM score than containerd.
	RestrictOOMScore bool
	// NonRootDevices gives a container's devices to the user and group that it runs as.
	NonRootDevices bool
	// DisableSELinux leaves pods unconfined on a host that could confine them.
	DisableSELinux bool
	// Snapshotter is "overlayfs", which is the default, or "native".
	Snapshotter string
	// PauseImage, if set, takes the place of the built-in sandbox image.
	PauseImage string
	// DefaultHandler, if set, runs the pods that name no RuntimeClass.
	DefaultHandler string
	// Report, if set, hears at each start what is wrong with the drop-ins, or with SELinux.
	Report func(error)
	// ProxyEnv holds the proxy variables for image pulls, as NAME=value.
	ProxyEnv []string
	// OtherCNI leaves the pod network to what is installed in the stock places.
	OtherCNI bool
	// Forwarder, if set, is the listening socket of the registries' forwarder,
	// which runs in containerd's process.
	Forwarder *os.File
	// SharesAs, if set, is the member as which that process shares images.
	SharesAs *roster.Peer
}

// Process describes containerd to the supervisor. Pods outlive it: their shims
// are in process groups of their own, and it finds them again by their sockets.
func (r Runtime) Process() supervise.Process {
	configFile := r.Paths.InRun("containerd.toml")
	process := supervise.Process{
		Name: "containerd",
		Path: r.Programs.Path(payload.Node),
		Args: []string{"--config", configFile},
		Env:  append([]string{r.searchPath()}, r.ProxyEnv...),
		Prepare: func(ctx context.Context) error {
			host.ResetThread()
			return r.configure(ctx, configFile)
		},
		Ready: r.awaitCRI,
		// SIGTERM cancels its calls to the shims that it is finding again. It takes those for dead, and kills their containers.
		KillUntilReady: true,
		Works:          r.listsPods,
	}
	if r.Forwarder != nil {
		process.Files = []*os.File{r.Forwarder}
		process.Env = append(process.Env, "MUSTER_REGISTRY_ROUTES="+registries.RoutesFile(r.Paths))
	}
	if r.SharesAs != nil {
		text, _ := json.Marshal(contract.ImageSharing{
			Containerd: r.Paths.ContainerdSocket(), Kubelet: r.imageSocket(), Shelf: shelfSocket(r.Paths), Members: membersSocket(r.Paths),
			Snapshotter: r.snapshotter(), HostsDirs: r.hostsDirs(), Self: r.SharesAs.ID, Server: r.SharesAs.Role == roster.Server,
		})
		process.Env = append(process.Env, contract.SharingVariable+"="+string(text))
	}
	return process
}

func (r Runtime) imageSocket() string { return r.Paths.InRun("images.sock") }

// ImageEndpoint is where the kubelet is to ask for images.
func (r Runtime) ImageEndpoint() string {
	if r.SharesAs == nil || r.Outside != "" {
		return r.Endpoint()
	}
	return "unix://" + r.imageSocket()
}

// searchPath leads to the shim and runc. They are not named in the configuration, which containerd would store with every container for good.
func (r Runtime) searchPath() string {
	return "PATH=" + strings.Join(append([]string{r.Programs.Dir}, handlerDirs()...), ":")
}
