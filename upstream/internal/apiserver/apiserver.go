// Package apiserver runs the stock kube-apiserver, assembled through its public
// extension points so that it takes its connections from Muster's front door
// and honours the roster.
package apiserver

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/spf13/pflag"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"muster/contract"
	"muster/upstream/internal/gate"
)

// Run serves until SIGTERM. It takes upstream's flags, --muster-roster and --muster-operations.
// Descriptors 3 and 4 are the listeners that newListener describes.
func Run(args []string) error {
	ctx := genericapiserver.SetupSignalContext()
	opts := options.NewServerRunOptions()
	flags := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	flags.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	rosterFile := flags.String("muster-roster", "", "the file in which the supervisor lists the members")
	operations := flags.String("muster-operations", "", "the socket on which the supervisor takes what comes for "+contract.OperationsPath)
	for _, set := range opts.Flags().FlagSets {
		flags.AddFlagSet(set)
	}
	if err := flags.Parse(args); err != nil {
		return err
	}

	logs.InitLogs()
	defer logs.FlushLogs()
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	registry := opts.GenericServerRunOptions.ComponentGlobalsRegistry
	if err := registry.Set(); err != nil {
		return err
	}
	if err := logsapi.ValidateAndApply(opts.Logs, registry.FeatureGateFor(compatibility.DefaultKubeComponent)); err != nil {
		return err
	}
	registry.AddMetrics()

	roster, err := gate.Watch(ctx, *rosterFile)
	if err != nil {
		return err
	}
	if opts.SecureServing.Listener, err = newListener(roster.Track); err != nil {
		return err
	}
	admission := opts.Admission.GenericAdmission
	roster.Register(admission.Plugins)
	// First in line, so that no webhook is asked about what the roster forbids.
	admission.RecommendedPluginOrder = slices.Concat([]string{gate.PluginName}, admission.RecommendedPluginOrder)
	return serve(ctx, opts, roster, *operations)
}

func serve(ctx context.Context, opts *options.ServerRunOptions, roster *gate.Gate, operations string) error {
	completedOpts, err := opts.Complete(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(completedOpts.Validate()...); err != nil {
		return err
	}
	if completedOpts.InformerName, err = cache.NewInformerName("kube-apiserver"); err != nil {
		return err
	}
	frontDoorPort := opts.SecureServing.BindPort
	config, err := app.NewConfig(completedOpts)
	if err != nil {
		return err
	}
	// The loopback client has its address by now. All else that asks for the
	// port, such as the kubernetes Service, should learn the front door's.
	serving := config.Aggregator.GenericConfig.SecureServing
	serving.Listener = advertised{serving.Listener, frontDoorPort}
	core := config.KubeAPIs.ControlPlane.Generic
	core.RESTOptionsGetter = roster.OutlinePods(roster.ProxyByAddress(core.RESTOptionsGetter))
	// The aggregator is the outermost of the chained servers: its filters see every request.
	outermost := config.Aggregator.GenericConfig
	stockChain := outermost.BuildHandlerChainFunc
	outermost.BuildHandlerChainFunc = func(api http.Handler, c *genericapiserver.Config) http.Handler {
		c.Authentication.Authenticator = roster.AllowDiscovery(c.Authentication.Authenticator)
		return stockChain(roster.Filter(withOperations(api, operations)), c)
	}
	spareTheDisk(config)
	completed, err := config.Complete()
	if err != nil {
		return err
	}
	installOpenAPI := deferOpenAPIV2(core)
	adoptHooks, err := startHooksEarly(ctx, core)
	if err != nil {
		return err
	}
	server, err := app.CreateServerChain(completed)
	if err != nil {
		return err
	}
	aggregator := server.GenericAPIServer
	if err := errors.Join(installOpenAPI(aggregator), adoptHooks(aggregator), aggregator.AddPostStartHook("muster/admin-binding", bindAdmins)); err != nil {
		return err
	}
	prepared, err := server.PrepareRun()
	if err != nil {
		return err
	}
	return prepared.Run(ctx)
}
