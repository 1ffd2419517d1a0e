// Package controllers runs the stock controller manager and scheduler in one
// process, behind one election.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	manager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	manageroptions "k8s.io/kubernetes/cmd/kube-controller-manager/app/options"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	scheduleroptions "k8s.io/kubernetes/cmd/kube-scheduler/app/options"
)

// A dead leader is replaced within leaseDuration plus a retry or two.
const (
	leaseDuration = 9 * time.Second
	renewDeadline = 8 * time.Second
	retryPeriod   = 1500 * time.Millisecond
	// A write that etcd forwarded to a dead leader is never answered, and must not use up the deadline.
	leaseRequestTimeout = 2 * time.Second
)

// Run takes "IDENTITY MANAGER-FLAGS... -- SCHEDULER-FLAGS...", and works until
// SIGTERM or the loss of the lease.
func Run(args []string) error {
	split := slices.Index(args, "--")
	if split < 1 {
		return errors.New("usage: controllers IDENTITY MANAGER-FLAGS... -- SCHEDULER-FLAGS")
	}
	managerOpts, err := manageroptions.NewKubeControllerManagerOptions()
	if err != nil {
		return err
	}
	managerFlags := managerOpts.Flags(manager.KnownControllers(), manager.ControllersDisabledByDefault(), manager.ControllerAliases())
	managerOpts.ParsedFlags = &managerFlags
	schedulerOpts := scheduleroptions.NewOptions()
	if err := errors.Join(
		parse("kube-controller-manager", managerFlags, args[1:split]),
		parse("kube-scheduler", *schedulerOpts.Flags, args[split+1:]),
	); err != nil {
		return err
	}

	// Logging and feature gates are process-wide, so they are set once for both.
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

	return whileLeading(server.SetupSignalContext(), args[0], managerOpts.Generic.ClientConnection.Kubeconfig,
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
func whileLeading(ctx context.Context, identity, kubeconfig string, work ...func(context.Context) error) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.Timeout = leaseRequestTimeout
	client, err := coordination.NewForConfig(config)
	if err != nil {
		return err
	}
	ended := make(chan error, len(work)+1)
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-controller-manager"},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				for _, run := range work {
					go func() { ended <- run(ctx) }()
				}
			},
			OnStoppedLeading: func() { ended <- errors.New("lost the controllers' lease") },
		},
	})
	if err := <-ended; ctx.Err() == nil {
		return errors.Join(errors.New("the controllers stopped"), err)
	}
	return nil
}
