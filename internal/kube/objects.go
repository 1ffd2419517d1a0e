package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"muster/internal/podnet"
	"muster/internal/roster"
)

// reapplyAfter is how long a deleted or edited object can stay wrong.
const reapplyAfter = time.Minute

const rbac = "rbac.authorization.k8s.io"

// manifest is one object that Muster owns.
type manifest struct {
	apiVersion, kind, resource string
	namespace, name            string
	labels                     object
	content                    object
}

// Objects keeps the objects that every cluster needs.
type Objects struct {
	Client *Client
	// Authority is what cluster-info offers to trust, in PEM.
	Authority string
	// Serving reports whether a server's API is fit for use.
	Serving func(id string) bool

	applied       map[string]appliedManifest
	deletedTokens map[string]bool
}

type appliedManifest struct {
	body string
	at   time.Time
}

// Apply writes the objects that the roster calls for and that have changed, or
// have not been written for a while.
func (o *Objects) Apply(ctx context.Context, members *roster.State) (err error) {
	if o.applied == nil {
		o.applied, o.deletedTokens = map[string]appliedManifest{}, map[string]bool{}
	}
	servers := slices.DeleteFunc(members.Servers(), func(server *roster.Member) bool { return !o.Serving(server.ID) })
	if len(servers) == 0 {
		servers = members.Servers()
	}
	info, err := clusterInfo(*members.Cluster, servers[0].Peer, o.Authority)
	if err != nil {
		return err
	}
	for _, m := range slices.Concat(permissions(), apiEndpoints(servers), info) {
		err = errors.Join(err, o.apply(ctx, m))
	}
	return errors.Join(o.applyDNS(ctx, members), err, o.applyAddresses(ctx, members), o.applyKubeadm(ctx, members))
}

func (o *Objects) apply(ctx context.Context, m manifest) error {
	m.content["apiVersion"], m.content["kind"] = m.apiVersion, m.kind
	m.content["metadata"] = object{"name": m.name, "namespace": m.namespace, "labels": m.labels}
	body, err := json.Marshal(m.content)
	if err != nil {
		return err
	}
	return o.write(m.key(), string(body), func() error { return o.Client.Apply(ctx, m.resource, m.content) })
}

func (m manifest) key() string { return m.kind + " " + m.name }

// write makes a change, unless it has lately been made with the same body.
func (o *Objects) write(key, body string, change func() error) error {
	if last, ok := o.applied[key]; ok && last.body == body && time.Since(last.at) < reapplyAfter {
		return nil
	}
	if err := change(); err != nil {
		return err
	}
	o.applied[key] = appliedManifest{body, time.Now()}
	return nil
}

// applyAddresses writes those of the Nodes that have an external one. The other Nodes' kubelets write their own.
func (o *Objects) applyAddresses(ctx context.Context, members *roster.State) (err error) {
	for _, member := range members.Members {
		key := "addresses " + member.ID
		if member.Phase != roster.Active || member.NodeUID == "" || len(member.External) == 0 {
			delete(o.applied, key)
			continue
		}
		// The UID keeps a slow server from writing to the Node of a successor.
		patch, _ := json.Marshal(object{"metadata": object{"uid": member.NodeUID}, "status": object{"addresses": nodeAddresses(member)}})
		err = errors.Join(err, o.write(key, string(patch), func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			_, err := o.Client.metadata.Resource(nodesResource).Patch(ctx, member.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager}, "status")
			return unlessGone(err)
		}))
	}
	return err
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func permissions() []manifest {
	binding := func(user, role string) manifest {
		return manifest{apiVersion: rbac + "/v1", kind: "ClusterRoleBinding", resource: "clusterrolebindings", name: user, content: object{
			"roleRef":  object{"apiGroup": rbac, "kind": "ClusterRole", "name": role},
			"subjects": []object{{"apiGroup": rbac, "kind": "User", "name": user}},
		}}
	}
	read := []string{"list", "watch"}
	return []manifest{
		{apiVersion: rbac + "/v1", kind: "ClusterRole", resource: "clusterroles", name: dnsUser, content: object{"rules": []object{
			{"apiGroups": []string{""}, "resources": []string{"services", "namespaces"}, "verbs": read},
			{"apiGroups": []string{"discovery.k8s.io"}, "resources": []string{"endpointslices"}, "verbs": read},
		}}},
		binding(dnsUser, dnsUser),
		{apiVersion: rbac + "/v1", kind: "Role", resource: "roles", namespace: metav1.NamespaceSystem, name: dnsUser, content: object{"rules": []object{
			{"apiGroups": []string{""}, "resources": []string{"configmaps"}, "resourceNames": []string{podnet.CustomDNS}, "verbs": read},
		}}},
		{apiVersion: rbac + "/v1", kind: "RoleBinding", resource: "rolebindings", namespace: metav1.NamespaceSystem, name: dnsUser, content: object{
			"roleRef":  object{"apiGroup": rbac, "kind": "Role", "name": dnsUser},
			"subjects": []object{{"apiGroup": rbac, "kind": "User", "name": dnsUser}},
		}},
		binding(kubeletAPIUser, "system:kubelet-api-admin"),
	}
}

func familyName(addr netip.Addr) string {
	if addr.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

func endpointSlice(namespace, service, name, family string, ports, endpoints []object) manifest {
	return manifest{
		apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice", resource: "endpointslices", namespace: namespace, name: name,
		labels:  object{"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": fieldManager},
		content: object{"addressType": family, "ports": ports, "endpoints": endpoints},
	}
}

func readyEndpoint(addr netip.Addr) object {
	return object{"addresses": []netip.Addr{addr}, "conditions": object{"ready": true}}
}

// apiEndpoints lists the servers behind the `kubernetes` Service, for whoever
// reads them. Pods' packets go to their node's balancer instead.
func apiEndpoints(servers []*roster.Member) []manifest {
	var endpoints, addresses []object
	for _, server := range servers {
		// One slice has one port.
		if server.Port == servers[0].Port {
			endpoints = append(endpoints, readyEndpoint(server.Addresses[0]))
			addresses = append(addresses, object{"ip": server.Addresses[0]})
		}
	}
	ports := []object{{"name": "https", "protocol": "TCP", "port": servers[0].Port}}
	return []manifest{
		endpointSlice(metav1.NamespaceDefault, "kubernetes", "kubernetes", familyName(servers[0].Addresses[0]), ports, endpoints),
		{
			apiVersion: "v1", kind: "Endpoints", resource: "endpoints", namespace: metav1.NamespaceDefault, name: "kubernetes",
			labels:  object{"endpointslice.kubernetes.io/skip-mirror": "true"},
			content: object{"subsets": []object{{"addresses": addresses, "ports": ports}}},
		},
	}
}

// clusterInfo is where tools look for the cluster's address and CA. It names an
// endpoint if the cluster has one, and otherwise a server that is up now.
func clusterInfo(cluster roster.Cluster, server roster.Peer, authority string) ([]manifest, error) {
	const name = "cluster-info"
	entrance := append(cluster.Entrances(server.Port), server.Endpoints()...)[0]
	config, err := clientcmd.Write(api.Config{Clusters: map[string]*api.Cluster{"": {Server: entrance.URL(), CertificateAuthorityData: []byte(authority)}}})
	return []manifest{
		{apiVersion: "v1", kind: "ConfigMap", resource: "configmaps", namespace: metav1.NamespacePublic, name: name, content: object{"data": object{"kubeconfig": string(config)}}},
		{apiVersion: rbac + "/v1", kind: "Role", resource: "roles", namespace: metav1.NamespacePublic, name: "muster:" + name, content: object{
			"rules": []object{{"apiGroups": []string{""}, "resources": []string{"configmaps"}, "resourceNames": []string{name}, "verbs": []string{"get"}}},
		}},
		{apiVersion: rbac + "/v1", kind: "RoleBinding", resource: "rolebindings", namespace: metav1.NamespacePublic, name: "muster:" + name, content: object{
			"roleRef": object{"apiGroup": rbac, "kind": "Role", "name": "muster:" + name},
			// The gate lets nobody be anonymous unless kubeadm is enabled.
			"subjects": []object{{"apiGroup": rbac, "kind": "Group", "name": "system:authenticated"}, {"apiGroup": rbac, "kind": "User", "name": "system:anonymous"}},
		}},
	}, err
}
