package kube

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

type object = map[string]any

// ControlPlane is a server's API server, controller manager and scheduler.
type ControlPlane struct {
	Program  string
	Cache    Cache
	Secrets  *pki.Secrets
	Self     roster.Peer
	Settings roster.Settings

	APIServerArgs, ManagerArgs, SchedulerArgs []string
}

// EgressSocket is where the API server asks for its connections into the cluster.
func EgressSocket(paths state.Paths) string { return paths.InRun("egress.sock") }

func (c ControlPlane) secret(name string) string { return filepath.Join(c.Cache.Paths.PKI(), name) }

// APIServer describes the child. It is ready when it says so to client.
func (c ControlPlane) APIServer(etcdURL string, handover *link.Handover, client *Client) supervise.Process {
	cache, paths := c.Cache, c.Cache.Paths
	issuer := "https://kubernetes.default.svc." + c.Settings.ClusterDomain
	encryptionFile, egressFile := paths.InRun("encryption.json"), paths.InRun("egress.json")
	return supervise.Process{
		Name: "kube-apiserver", Path: c.Program, Files: handover.Files, Ready: client.Ready,
		Args: supervise.Flags(map[string]string{
			"muster-roster":            gateFile(paths),
			"etcd-servers":             etcdURL,
			"advertise-address":        c.Self.Addresses[0].String(),
			"secure-port":              strconv.Itoa(int(c.Self.Port)),
			"service-cluster-ip-range": commaList(c.Settings.ServiceCIDRs),
			// The stock reconciler would fix this server's address at start. The roster has the current ones.
			"endpoint-reconciler-type": "none",
			"allow-privileged":         "true",
			"profiling":                "false",

			"anonymous-auth":             "false",
			"authorization-mode":         "Node,RBAC",
			"enable-admission-plugins":   "NodeRestriction",
			"client-ca-file":             cache.authorityFile(pki.ClientCA),
			"tls-cert-file":              cache.certificateFile(apiServing),
			"tls-private-key-file":       cache.keyFile(apiServing),
			"encryption-provider-config": encryptionFile,

			"service-account-issuer":           issuer,
			"service-account-jwks-uri":         issuer + "/openid/v1/jwks",
			"service-account-key-file":         c.secret(pki.ServiceAccountKeyFile),
			"service-account-signing-key-file": c.secret(pki.ServiceAccountKeyFile),

			// Tunnels are found by node name, since nodes behind NAT can share an address.
			"egress-selector-config-file":     egressFile,
			"kubelet-preferred-address-types": "Hostname",
			"kubelet-certificate-authority":   cache.authorityFile(pki.KubeletCA),
			"kubelet-client-certificate":      cache.certificateFile(apiToKubelet),
			"kubelet-client-key":              cache.keyFile(apiToKubelet),

			"enable-aggregator-routing":          "true",
			"proxy-client-cert-file":             cache.certificateFile(frontProxyClient),
			"proxy-client-key-file":              cache.keyFile(frontProxyClient),
			"requestheader-client-ca-file":       c.secret(pki.FrontProxyCA.CertificateFile()),
			"requestheader-allowed-names":        frontProxyUser,
			"requestheader-username-headers":     "X-Remote-User",
			"requestheader-group-headers":        "X-Remote-Group",
			"requestheader-extra-headers-prefix": "X-Remote-Extra-",

			// Without these, open watches hold up a stop for a minute.
			"shutdown-send-retry-after":               "true",
			"shutdown-watch-termination-grace-period": "1s",
		}, c.APIServerArgs),
		Prepare: func(context.Context) error {
			return errors.Join(state.WriteJSON(encryptionFile, c.encryption()), state.WriteJSON(egressFile, egress(paths)))
		},
	}
}

func (c ControlPlane) encryption() object {
	return object{
		"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
		"resources": []object{{
			"resources": []string{"secrets"},
			// Unlike AES-GCM with its short nonce, secretbox sets no limit on the writes under one key.
			"providers": []object{{"secretbox": object{"keys": []object{{"name": "key-1", "secret": c.Secrets.EncryptionKey}}}}},
		}},
	}
}

func egress(paths state.Paths) object {
	return object{
		"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
		"egressSelections": []object{{
			"name":       "cluster",
			"connection": object{"proxyProtocol": "HTTPConnect", "transport": object{"uds": object{"udsName": EgressSocket(paths)}}},
		}},
	}
}

// Controllers describes the child that holds the controller manager and the scheduler.
func (c ControlPlane) Controllers() supervise.Process {
	// The program holds one election for both, and they have nothing to serve.
	shared := func(credential Credential) map[string]string {
		return map[string]string{"kubeconfig": c.Cache.Kubeconfig(credential), "leader-elect": "false", "secure-port": "0", "bind-address": "127.0.0.1"}
	}
	manager := shared(managerClient)
	manager["use-service-account-credentials"] = "true"
	manager["service-account-private-key-file"] = c.secret(pki.ServiceAccountKeyFile)
	manager["root-ca-file"] = c.Cache.authorityFile(pki.ServerCA)
	manager["flex-volume-plugin-dir"] = volumePluginDir
	// Each of some forty controllers sets up its account at start, and the default rate makes them queue.
	manager["kube-api-qps"], manager["kube-api-burst"] = "100", "300"
	for signer, purpose := range map[string]pki.Purpose{
		"kube-apiserver-client": pki.ClientCA, "kubelet-client": pki.ClientCA, "legacy-unknown": pki.ClientCA, "kubelet-serving": pki.KubeletCA,
	} {
		manager["cluster-signing-"+signer+"-cert-file"] = c.secret(purpose.CertificateFile())
		manager["cluster-signing-"+signer+"-key-file"] = c.secret(purpose.KeyFile())
	}
	return supervise.Process{
		Name: "controllers", Path: c.Program,
		Args:    slices.Concat([]string{c.Self.ID}, supervise.Flags(manager, c.ManagerArgs), []string{"--"}, supervise.Flags(shared(schedulerClient), c.SchedulerArgs)),
		Prepare: func(context.Context) error { return c.Cache.WriteKubeconfigs(managerClient, schedulerClient) },
	}
}

func commaList[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}

func gateFile(paths state.Paths) string { return paths.InRun("gate", "roster.json") }

// WriteGate tells the API server whose credentials count, and which Nodes must not be deleted.
func WriteGate(paths state.Paths, members *roster.State, presence roster.Presence) error {
	live, removedNodes, undeletable := map[string]bool{}, map[string]bool{}, map[string]string{}
	for id, member := range members.Members {
		switch {
		case member.Phase == roster.Removed && member.NodeUID != "":
			removedNodes[member.NodeUID] = true
		case member.Phase == roster.Active:
			live[id] = true
			if err := members.CheckRemoval(member, presence); err != nil && member.Leaving == "" {
				undeletable[member.Name] = strings.Join(strings.Fields(finding.From(err).Text()), " ")
			}
		}
	}
	return state.WriteJSON(gateFile(paths), object{"members": live, "removedNodes": removedNodes, "undeletable": undeletable})
}
