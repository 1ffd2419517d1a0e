package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/clock"
	"muster/internal/roster"
	"muster/internal/version"
)

const (
	bootstrappers   = "system:bootstrappers:muster"
	bootstrapSecret = "bootstrap-token-"
)

// AddBootstrapToken stores the Secret by which the API server knows a token, and the controller manager signs cluster-info.
func (c *Client) AddBootstrapToken(ctx context.Context, token roster.Token, secret string) error {
	data := object{
		"token-id": token.ID, "token-secret": secret, "auth-extra-groups": bootstrappers,
		"usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
	}
	if !token.Expires.IsZero() {
		data["expiration"] = token.Expires.UTC().Format(time.RFC3339)
	}
	return c.Apply(ctx, "secrets", object{
		"apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token", "stringData": data,
		"metadata": object{"namespace": metav1.NamespaceSystem, "name": bootstrapSecret + token.ID},
	})
}

// applyKubeadm writes what `kubeadm join` reads, and deletes the Secrets of tokens that have ended. That of
// one which is used up stays until then, since its last kubelet has yet to fetch its certificate.
func (o *Objects) applyKubeadm(ctx context.Context, members *roster.State) (err error) {
	on := members.Cluster.Settings.Runs(roster.Kubeadm)
	for id, token := range members.Tokens {
		if token.Kubeadm && (!on || !token.Revoked.IsZero() || !token.Expires.IsZero() && clock.Now().After(token.Expires)) && !o.deletedTokens[id] {
			failure := unlessGone(o.Client.metadata.Resource(secretsResource).Namespace(metav1.NamespaceSystem).Delete(ctx, bootstrapSecret+id, metav1.DeleteOptions{}))
			o.deletedTokens[id], err = failure == nil, errors.Join(err, failure)
		}
	}
	if on {
		for _, m := range kubeadmObjects(members.Cluster.Settings) {
			err = errors.Join(err, o.apply(ctx, m))
		}
	}
	return err
}

func kubeadmObjects(settings roster.Settings) []manifest {
	const name = "muster:kubeadm"
	configMap := func(name, key string, content object) manifest {
		text, _ := json.Marshal(content)
		return manifest{apiVersion: "v1", kind: "ConfigMap", resource: "configmaps", namespace: metav1.NamespaceSystem, name: name, content: object{"data": object{key: string(text)}}}
	}
	subjects := []object{{"apiGroup": rbac, "kind": "Group", "name": bootstrappers}}
	return []manifest{
		configMap("kubeadm-config", "ClusterConfiguration", object{
			"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": version.Kubernetes, "proxy": object{"disabled": true},
			"networking": object{"dnsDomain": settings.ClusterDomain, "podSubnet": commaList(settings.ClusterCIDRs), "serviceSubnet": commaList(settings.ServiceCIDRs)},
		}),
		configMap("kubelet-config", "kubelet", object{
			"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
			"registerNode": false, "rotateCertificates": true, "serverTLSBootstrap": true,
			"clusterDNS": settings.ClusterDNS, "clusterDomain": settings.ClusterDomain,
			"failSwapOn": false, "failCgroupV1": false, "evictionHard": anyDiskThresholds,
		}),
		{apiVersion: rbac + "/v1", kind: "Role", resource: "roles", namespace: metav1.NamespaceSystem, name: name, content: object{"rules": []object{
			{"apiGroups": []string{""}, "resources": []string{"configmaps"}, "resourceNames": []string{"kubeadm-config", "kubelet-config"}, "verbs": []string{"get"}},
		}}},
		{apiVersion: rbac + "/v1", kind: "RoleBinding", resource: "rolebindings", namespace: metav1.NamespaceSystem, name: name, content: object{
			"roleRef": object{"apiGroup": rbac, "kind": "Role", "name": name}, "subjects": append([]object{{"apiGroup": rbac, "kind": "Group", "name": "system:nodes"}}, subjects...),
		}},
		{apiVersion: rbac + "/v1", kind: "ClusterRole", resource: "clusterroles", name: name, content: object{"rules": []object{
			{"apiGroups": []string{""}, "resources": []string{"nodes"}, "verbs": []string{"get"}},
			{"apiGroups": []string{"certificates.k8s.io"}, "resources": []string{"certificatesigningrequests"}, "verbs": []string{"create", "get", "list", "watch"}},
		}}},
		{apiVersion: rbac + "/v1", kind: "ClusterRoleBinding", resource: "clusterrolebindings", name: name, content: object{
			"roleRef": object{"apiGroup": rbac, "kind": "ClusterRole", "name": name}, "subjects": subjects,
		}},
	}
}

// Describe copies onto the roster what a stock kubelet says of its machine, since it never attaches.
func (n Nodes) Describe(ctx context.Context, member *roster.Member) error {
	var node struct {
		Status struct {
			Addresses []struct{ Type, Address string }
			NodeInfo  struct{ Architecture, KubeletVersion string }
		}
	}
	body, err := n.Client.raw.Get().AbsPath(nodesPath, member.Name).Timeout(requestTimeout).DoRaw(ctx)
	if err != nil || json.Unmarshal(body, &node) != nil {
		return unlessGone(err)
	}
	var addresses []netip.Addr
	for _, listed := range node.Status.Addresses {
		addr, _ := netip.ParseAddr(listed.Address)
		sameFamily := func(other netip.Addr) bool { return other.Is4() == addr.Is4() }
		if listed.Type == "InternalIP" && addr.IsGlobalUnicast() && addr.Zone() == "" && !addr.Is4In6() && !slices.ContainsFunc(addresses, sameFamily) {
			addresses = append(addresses, addr)
		}
	}
	if len(addresses) == 0 {
		return nil
	}
	const longest = 80
	clip := func(text string) string { return text[:min(len(text), longest)] }
	return n.edit(ctx, member.ID, func(m *roster.Member) {
		m.Addresses, m.Arch, m.Kubernetes = addresses, clip(node.Status.NodeInfo.Architecture), clip(node.Status.NodeInfo.KubeletVersion)
	})
}
