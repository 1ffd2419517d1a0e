// Package controllers runs the stock controller manager and scheduler in one
// process, behind one election, and metrics-server beside them.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/discovery"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/compatibility"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
	manager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	manageroptions "k8s.io/kubernetes/cmd/kube-controller-manager/app/options"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	scheduleroptions "k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"muster/contract"
	"muster/upstream/internal/metrics"
	"muster/upstream/internal/pulse"
)

// A dead leader is replaced within leaseDuration plus a retry or two. One that is cut off stops before that, after retryPeriod and renewDeadline.
const (
	leaseDuration = 10 * time.Second
	renewDeadline = 8 * time.Second
	retryPeriod   = 1500 * time.Millisecond
	// A write that etcd forwarded to a dead leader is never answered, and must not use up the deadline.
	attemptsPerDeadline = 4
	apiRetry            = 250 * time.Millisecond
)

// Run takes "IDENTITY MANAGER-FLAGS... -- SCHEDULER-FLAGS... [-- METRICS-FLAGS...]",
// and works until SIGTERM or the loss of the lease.
func Run(args []string) error {
	managerArgs, args := cut(args)
	schedulerArgs, metricsArgs := cut(args)
	if len(managerArgs) == 0 {
		return errors.New("usage: controllers IDENTITY MANAGER-FLAGS... -- SCHEDULER-FLAGS... [-- METRICS-FLAGS...]")
	}
	identity := managerArgs[0]
	managerOpts, err := manageroptions.NewKubeControllerManagerOptions()
	if err != nil {
		return err
	}
	managerFlags := managerOpts.Flags(manager.KnownControllers(), manager.ControllersDisabledByDefault(), manager.ControllerAliases())
	managerOpts.ParsedFlags = &managerFlags
	schedulerOpts := scheduleroptions.NewOptions()
	var metricsOpts metrics.Options
	var metricsFlags cliflag.NamedFlagSets
	metricsOpts.AddFlags(metricsFlags.FlagSet("metrics"))
	if err := errors.Join(
		parse("kube-controller-manager", managerFlags, managerArgs[1:]),
		parse("kube-scheduler", *schedulerOpts.Flags, schedulerArgs),
		parse("metrics-server", metricsFlags, metricsArgs),
	); err != nil {
		return err
	}

	// Logging and feature gates are process-wide, so they are set once for all.
	logs.InitLogs()
	defer logs.FlushLogs()
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	registry := managerOpts.ComponentGlobalsRegistry
	if err := registry.Set(); err != nil {
		return err
	}
	if err := logsapi.ValidateAndApply(managerOpts.Logs, registry.FeatureGateFor(compatibility.DefaultKubeComponent)); err != nil {
		return err
	}

	signalled := server.SetupSignalContext()
	ctx, fail := context.WithCancelCause(signalled)
	defer fail(nil)
	if len(metricsArgs) > 0 {
		// Each API server asks the one on its own machine, so a standby runs it too.
		go func() { fail(fmt.Errorf("metrics-server: %w", metricsOpts.Run(ctx))) }()
	}
	err = whileLeading(ctx, identity, managerOpts.Generic.ClientConnection.Kubeconfig, timing(managerArgs, schedulerArgs, managerOpts.Generic.LeaderElection, *schedulerOpts.LeaderElection),
		func(ctx context.Context) error {
			config, err := managerOpts.Config(ctx, manager.KnownControllers(), manager.ControllersDisabledByDefault(), manager.ControllerAliases())
			if err != nil {
				return err
			}
			return manager.Run(ctx, config.Complete())
		},
		func(ctx context.Context) error {
			config, sched, err := scheduler.Setup(ctx, schedulerOpts)
			if err != nil {
				return err
			}
			return scheduler.Run(ctx, config, sched)
		})
	if signalled.Err() != nil {
		return nil
	}
	return errors.Join(context.Cause(ctx), err)
}

// timing is Muster's, unless the user has set any of the election's: for the controller manager, or else for the scheduler.
func timing(managerArgs, schedulerArgs []string, manager, scheduler componentconfig.LeaderElectionConfiguration) componentconfig.LeaderElectionConfiguration {
	paces := func(arg string) bool { return strings.HasPrefix(arg, "--leader-elect-") }
	switch {
	case slices.ContainsFunc(managerArgs, paces):
	case slices.ContainsFunc(schedulerArgs, paces):
		return scheduler
	default:
		manager.LeaseDuration.Duration, manager.RenewDeadline.Duration, manager.RetryPeriod.Duration = leaseDuration, renewDeadline, retryPeriod
	}
	return manager
}

func cut(args []string) (before, after []string) {
	if i := slices.Index(args, "--"); i >= 0 {
		return args[:i], args[i+1:]
	}
	return args, nil
}

func parse(name string, sets cliflag.NamedFlagSets, args []string) error {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	for _, set := range sets.FlagSets {
		flags.AddFlagSet(set)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// whileLeading replaces the components' own elections. Theirs take a random
// identity on every start, so a restarted leader waits out its own lease; the
// member's ID lets it carry on at once. A standby server also fills no caches.
// The caller must exit as soon as this returns, since the work is not awaited.
func whileLeading(ctx context.Context, identity, kubeconfig string, election componentconfig.LeaderElectionConfiguration, work ...func(context.Context) error) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	// This fails if the process holds the lease, and has neither renewed it nor given it up.
	stuck := leaderelection.NewLeaderHealthzAdaptor(election.LeaseDuration.Duration)
	if err := pulse.Serve(stuck.Check, figures); err != nil {
		return err
	}
	if err := awaitAPI(ctx, config); err != nil {
		return err
	}
	config.Timeout = election.RenewDeadline.Duration / attemptsPerDeadline
	client, err := coordination.NewForConfig(config)
	if err != nil {
		return err
	}
	isSole := func() bool {
		_, err := os.Stat(os.Getenv(contract.SoleServerVariable))
		// A user who has set the lease's length gets that.
		return err == nil && election.LeaseDuration.Duration == leaseDuration
	}
	ended := make(chan error, len(work)+1)
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &sparingLock{isSole: isSole, Interface: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-controller-manager"},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		}},
		LeaseDuration: election.LeaseDuration.Duration, RenewDeadline: election.RenewDeadline.Duration, RetryPeriod: election.RetryPeriod.Duration, WatchDog: stuck,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				for _, run := range work {
					go func() { ended <- run(ctx) }()
				}
			},
			OnStoppedLeading: func() { ended <- errors.New("lost the controllers' lease") },
		},
	})
	return errors.Join(errors.New("the controllers stopped"), <-ended)
}

// awaitAPI keeps the election from starting with a failure, and so with a pause.
// The balancer holds the request until an API server is ready.
func awaitAPI(ctx context.Context, config *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, apiRetry, true, func(ctx context.Context) (bool, error) {
		err := client.RESTClient().Get().AbsPath("/version").Do(ctx).Error()
		if err != nil {
			klog.ErrorS(err, "Waiting for the API")
		}
		return err == nil, nil
	})
}
