package kube

import (
	"context"
	"errors"
	"slices"

	"muster/contract"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// MetricsSocket is where a server's metrics-server listens.
func MetricsSocket(paths state.Paths) string { return paths.InRun("metrics-server.sock") }

// ControllersSocket is where that child tells its health and its figures.
func ControllersSocket(paths state.Paths) string { return paths.InRun("controllers.sock") }

// Controllers describes the child that holds the controller manager, the scheduler and metrics-server.
func (c ControlPlane) Controllers() supervise.Process {
	// The program holds one election for both, and the supervisor serves their metrics, wherever the user asks for them.
	shared := func(credential Credential) map[string]string {
		return map[string]string{"kubeconfig": c.Cache.Kubeconfig(credential), "leader-elect": "false", "secure-port": "0", "bind-address": "127.0.0.1"}
	}
	manager := shared(managerClient)
	manager["use-service-account-credentials"] = "true"
	manager["service-account-private-key-file"] = c.secret(pki.ServiceAccountKeyFile)
	manager["root-ca-file"] = c.Cache.authorityFile(pki.ServerCA)
	manager["controllers"] = "*,bootstrapsigner"
	manager["flex-volume-plugin-dir"] = volumePluginDir
	// Each of some forty controllers sets up its account at start, and the default rate makes them queue.
	manager["kube-api-qps"], manager["kube-api-burst"] = "100", "300"
	for signer, purpose := range map[string]pki.Purpose{
		"kube-apiserver-client": pki.ClientCA, "kubelet-client": pki.ClientCA, "legacy-unknown": pki.ClientCA, "kubelet-serving": pki.KubeletCA,
	} {
		manager["cluster-signing-"+signer+"-cert-file"] = c.secret(purpose.CertificateFile())
		manager["cluster-signing-"+signer+"-key-file"] = c.secret(purpose.KeyFile())
	}
	scheduler, schedulerFile := shared(schedulerClient), c.Cache.Paths.InRun("scheduler.json")
	if _, given := supervise.Value(c.SchedulerArgs, "config"); given {
		scheduler["config"] = schedulerFile
	}
	args := slices.Concat([]string{c.Self.ID}, supervise.Flags(manager, supervise.Without(c.ManagerArgs, "bind-address", "secure-port")),
		[]string{"--"}, supervise.Flags(scheduler, supervise.Without(c.SchedulerArgs, "bind-address", "secure-port", "config")))
	if c.Settings.Runs(roster.MetricsServer) {
		args = slices.Concat(args, []string{"--"}, supervise.Flags(map[string]string{
			"socket":                        MetricsSocket(c.Cache.Paths),
			"egress-socket":                 EgressSocket(c.Cache.Paths),
			"kubeconfig":                    c.Cache.Kubeconfig(MetricsClient),
			"kubelet-certificate-authority": c.Cache.authorityFile(pki.KubeletCA),
			"requestheader-client-ca-file":  c.Cache.authorityFile(pki.FrontProxyCA),
			"requestheader-allowed-name":    frontProxyUser,
		}, nil))
	}
	pulse := ControllersSocket(c.Cache.Paths)
	return supervise.Process{
		Name: "controllers", Path: c.Program, Args: args, Env: []string{contract.PulseVariable + "=" + pulse, contract.SoleServerVariable + "=" + soleServerFile(c.Cache.Paths)},
		Works: func(ctx context.Context) error { return supervise.PageIfServed(ctx, "unix", pulse, "/") },
		Prepare: func(context.Context) error {
			// With a file, the scheduler ignores the flag that names its credentials.
			users, err := userFile(c.SchedulerArgs, "config")
			if users != nil {
				err = state.WriteJSON(schedulerFile, overlaid(users, object{"clientConnection": object{"kubeconfig": scheduler["kubeconfig"]}}))
			}
			return errors.Join(err, c.Cache.WriteKubeconfigs(managerClient, schedulerClient, MetricsClient))
		},
	}
}
