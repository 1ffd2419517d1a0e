package apiserver

import (
	"context"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	genericapiserver "k8s.io/apiserver/pkg/server"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/klog/v2"
)

var adminBinding = rbacv1.ClusterRoleBinding{
	ObjectMeta: metav1.ObjectMeta{Name: "muster:admins"},
	RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
	Subjects: []rbacv1.Subject{
		{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: "muster:admins"},
		{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: "muster:supervisors"},
	},
}

// bindAdmins keeps the binding that gives Muster's own groups their rights. No
// certificate is ever issued for system:masters, so only the API server's
// loopback client can make it. It does not hold up readiness: a broken webhook
// must not keep the API from the people who would mend it.
func bindAdmins(hook genericapiserver.PostStartHookContext) error {
	client, err := rbacclient.NewForConfig(hook.LoopbackClientConfig)
	if err != nil {
		return err
	}
	go wait.UntilWithContext(hook, func(ctx context.Context) {
		_ = wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			err := ensureAdminBinding(ctx, client.ClusterRoleBindings())
			if err != nil {
				klog.ErrorS(err, "Cannot bind Muster's groups")
			}
			return err == nil, nil
		})
	}, time.Minute)
	return nil
}

func ensureAdminBinding(ctx context.Context, bindings rbacclient.ClusterRoleBindingInterface) error {
	binding, err := bindings.Get(ctx, adminBinding.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = bindings.Create(ctx, &adminBinding, metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	had := len(binding.Subjects)
	for _, subject := range adminBinding.Subjects {
		if !slices.Contains(binding.Subjects, subject) {
			binding.Subjects = append(binding.Subjects, subject)
		}
	}
	if len(binding.Subjects) != had {
		_, err = bindings.Update(ctx, binding, metav1.UpdateOptions{})
	}
	return err
}
