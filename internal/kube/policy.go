package kube

import (
	"context"
	"errors"

	"muster/internal/latest"
)

// networkRole is what the "network" child may do beyond kube-proxy's stock role.
const networkRole = "muster:network-policy"

// PolicyRights lets nodes read what they need to enforce NetworkPolicy.
type PolicyRights struct {
	Client *Client
	// Policies is nil while it is not known.
	Policies latest.Value[map[string]policyName]

	objects Objects
}

type policyName struct{ Metadata struct{ UID string } }

func (p policyName) key() string { return p.Metadata.UID }

// Watch follows the cluster's policies. It returns when its watch ends.
func (r *PolicyRights) Watch(ctx context.Context) error {
	return follow(ctx, r.Client, "/apis/networking.k8s.io/v1/networkpolicies", &r.Policies)
}

// Apply writes the role and its binding.
func (r *PolicyRights) Apply(ctx context.Context, enforced bool) (err error) {
	policies := r.Policies.Get()
	if policies == nil {
		return nil
	}
	if r.objects.applied == nil {
		r.objects = Objects{Client: r.Client, applied: map[string]appliedManifest{}}
	}
	for _, m := range policyPermissions(enforced, len(policies) > 0) {
		err = errors.Join(err, r.objects.apply(ctx, m))
	}
	return err
}

// policyPermissions let a node list pods only while a policy makes that necessary. Of other
// nodes' pods it then gets an outline: the API server's gate cuts them down.
func policyPermissions(enforced, inUse bool) []manifest {
	read := []string{"list", "watch"}
	rules := []object{}
	if enforced {
		rules = append(rules, object{"apiGroups": []string{"networking.k8s.io"}, "resources": []string{"networkpolicies"}, "verbs": read})
	}
	if enforced && inUse {
		rules = append(rules, object{"apiGroups": []string{""}, "resources": []string{"pods", "namespaces"}, "verbs": read})
	}
	return []manifest{
		{apiVersion: rbac + "/v1", kind: "ClusterRole", resource: "clusterroles", name: networkRole, content: object{"rules": rules}},
		{apiVersion: rbac + "/v1", kind: "ClusterRoleBinding", resource: "clusterrolebindings", name: networkRole, content: object{
			"roleRef":  object{"apiGroup": rbac, "kind": "ClusterRole", "name": networkRole},
			"subjects": []object{{"apiGroup": rbac, "kind": "User", "name": "system:" + string(ProxyClient)}},
		}},
	}
}
