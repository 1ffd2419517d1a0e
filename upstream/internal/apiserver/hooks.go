package apiserver

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericapiserver "k8s.io/apiserver/pkg/server"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	controlplane "k8s.io/kubernetes/pkg/controlplane/apiserver"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	schedulingrest "k8s.io/kubernetes/pkg/registry/scheduling/rest"
)

// startHooksEarly runs upstream's hooks for the built-in roles and priority classes while the server is still being assembled.
// Each sleeps for a second before its first try, which would otherwise hold up every start. Their requests wait at the
// listener. adopt has the server's readiness wait for them, under their usual names, unless an earlier start has made the roles.
func startHooksEarly(ctx context.Context, config *genericapiserver.Config) (adopt func(*genericapiserver.GenericAPIServer) error, _ error) {
	begun, began := map[string]genericapiserver.PostStartHookFunc{}, time.Now()
	for _, provider := range []genericapiserver.PostStartHookProvider{rbacrest.RESTStorageProvider{}, schedulingrest.RESTStorageProvider{}} {
		name, hook, err := provider.PostStartHook()
		if err != nil {
			return nil, err
		}
		if config.DisabledPostStartHooks.Has(name) {
			continue
		}
		config.DisabledPostStartHooks.Insert(name)
		early := make(chan error, 1)
		go func() {
			early <- hook(genericapiserver.PostStartHookContext{Context: ctx, LoopbackClientConfig: config.LoopbackClientConfig})
		}()
		begun[name] = func(started genericapiserver.PostStartHookContext) error {
			finish := func() error {
				if <-early == nil {
					return nil
				}
				// On a slow machine it has run out of time before the server listened.
				return hook(started)
			}
			if !hadRolesBefore(started, began) {
				return finish()
			}
			go func() {
				if err := finish(); err != nil && ctx.Err() == nil {
					klog.Fatalf("PostStartHook %q failed: %v", name, err)
				}
			}()
			return nil
		}
	}
	return func(server *genericapiserver.GenericAPIServer) error {
		for name, hook := range begun {
			config.DisabledPostStartHooks.Delete(name)
			if err := server.AddPostStartHook(name, hook); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// hadRolesBefore goes by one of the last objects that the hook makes. A date is cut to whole seconds, so one of this start may seem a second older.
func hadRolesBefore(started genericapiserver.PostStartHookContext, began time.Time) bool {
	client, err := rbacclient.NewForConfig(started.LoopbackClientConfig)
	if err != nil {
		return false
	}
	binding, err := client.RoleBindings(metav1.NamespaceSystem).Get(started, "system:controller:token-cleaner", metav1.GetOptions{})
	return err == nil && binding.CreationTimestamp.Time.Before(began.Add(-time.Second))
}

// spareTheDisk slows two leases that upstream renews every ten seconds. The server's identity lasts an hour in any case,
// and its address is read only by the proxy between servers of different versions, which needs --peer-ca-file.
func spareTheDisk(config *app.Config) {
	controlplane.IdentityLeaseRenewIntervalPeriod = 10 * time.Minute
	if extra := &config.KubeAPIs.ControlPlane.Extra; extra.PeerProxy == nil {
		extra.PeerEndpointReconcileInterval = 24 * time.Hour
	}
}
