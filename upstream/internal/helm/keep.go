package helm

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"helm.sh/helm/v4/pkg/kube"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"
	"sigs.k8s.io/yaml"

	"muster/contract"
)

// keeper is a client whose upgrades delete no object of certain kinds.
type keeper struct {
	kube.Interface
	kinds []contract.Object

	// mu is needed since an interrupted upgrade goes on in the background.
	mu sync.Mutex
	// spared are the objects of those kinds that the release has lost, and held those that it has.
	spared, held []contract.Object
}

// Update hides from Helm the objects that it would delete for not being in target.
func (k *keeper) Update(original, target kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	spared := original.Difference(target).Filter(k.keeps)
	k.mu.Lock()
	k.spared, k.held = objectsOf(spared), objectsOf(target.Filter(k.keeps))
	k.mu.Unlock()
	return k.Interface.Update(original.Difference(spared), target, options...)
}

func (k *keeper) keeps(info *resource.Info) bool {
	kind := info.Mapping.GroupVersionKind
	return slices.ContainsFunc(k.kinds, func(o contract.Object) bool { return o.Group == kind.Group && o.Kind == kind.Kind })
}

func (k *keeper) outcome() (spared, held []contract.Object) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.spared, k.held
}

func objectsOf(resources kube.ResourceList) (objects []contract.Object) {
	for _, info := range resources {
		where := info.Mapping.Resource
		objects = append(objects, contract.Object{
			Group: where.Group, Version: where.Version, Resource: where.Resource, Kind: info.Mapping.GroupVersionKind.Kind, Namespace: info.Namespace, Name: info.Name,
		})
	}
	return objects
}

// replaceable are the kinds that an install makes again just as they were. A Secret may hold a
// generated password, a StatefulSet may own claims, and a custom resource may stand for anything.
var replaceable = []string{
	"ConfigMap", "Service", "ServiceAccount", "Pod", "Deployment.apps", "DaemonSet.apps", "Job.batch", "CronJob.batch",
	"HorizontalPodAutoscaler.autoscaling", "PodDisruptionBudget.policy", "PriorityClass.scheduling.k8s.io",
	"Ingress.networking.k8s.io", "IngressClass.networking.k8s.io", "NetworkPolicy.networking.k8s.io",
	"Role.rbac.authorization.k8s.io", "RoleBinding.rbac.authorization.k8s.io", "ClusterRole.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io",
}

// atStake names something of a release that an uninstall may lose for good. It is empty if there is nothing.
func atStake(r *release.Release) string {
	documents := releaseutil.SplitManifests(r.Manifest)
	for _, name := range slices.Sorted(maps.Keys(documents)) {
		var head metav1.TypeMeta
		if err := yaml.Unmarshal([]byte(documents[name]), &head); err != nil || head.Kind != "" && !slices.Contains(replaceable, head.GroupVersionKind().GroupKind().String()) {
			return cmp.Or(head.Kind, "objects")
		}
	}
	for _, hook := range r.Hooks {
		if slices.Contains(hook.Events, release.HookPreDelete) || slices.Contains(hook.Events, release.HookPostDelete) {
			return "delete hook"
		}
	}
	return ""
}
