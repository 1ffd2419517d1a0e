package kube

import (
	"context"
	"fmt"
	"strconv"
	"strings"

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
	Self     roster.Peer
	Settings roster.Settings

	APIServerArgs, ManagerArgs, SchedulerArgs []string
}

// EgressSocket is where the API server asks for its connections into the cluster.
func EgressSocket(paths state.Paths) string { return paths.InRun("egress.sock") }

// OperationsSocket is where the API server passes on the requests for Muster's own operations.
func OperationsSocket(paths state.Paths) string { return paths.InRun("operations.sock") }

// APIServer describes the child. It is ready when it says so to client.
func (c ControlPlane) APIServer(etcdURL string, handover *link.Handover, client *Client) supervise.Process {
	cache, paths := c.Cache, c.Cache.Paths
	issuer := "https://kubernetes.default.svc." + c.Settings.ClusterDomain
	egressFile := paths.InRun("egress.json")
	return supervise.Process{
		Name: "kube-apiserver", Path: c.Program, Files: handover.Files, Ready: client.Ready, Works: client.Alive,
		Args: supervise.Flags(map[string]string{
			"muster-roster":            gateFile(paths),
			"muster-operations":        OperationsSocket(paths),
			"etcd-servers":             etcdURL,
			"advertise-address":        c.Self.Addresses[0].String(),
			"secure-port":              strconv.Itoa(int(c.Self.Port)),
			"service-cluster-ip-range": commaList(c.Settings.ServiceCIDRs),
			// The stock reconciler would fix this server's address at start. The roster has the current ones.
			"endpoint-reconciler-type": "none",
			"allow-privileged":         "true",
			"profiling":                "false",

			"anonymous-auth":              "false",
			"enable-bootstrap-token-auth": "true",
			"authorization-mode":          "Node,RBAC",
			"enable-admission-plugins":    "NodeRestriction",
			"client-ca-file":              cache.authorityFile(pki.ClientCA),
			"tls-cert-file":               cache.certificateFile(apiServing),
			"tls-private-key-file":        cache.keyFile(apiServing),
			"encryption-provider-config":  c.secret(encryptionFile),

			"service-account-issuer":           issuer,
			"service-account-jwks-uri":         issuer + "/openid/v1/jwks",
			"service-account-key-file":         c.secret(acceptedTokenKeysFile),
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
			"requestheader-client-ca-file":       cache.authorityFile(pki.FrontProxyCA),
			"requestheader-allowed-names":        frontProxyUser,
			"requestheader-username-headers":     "X-Remote-User",
			"requestheader-group-headers":        "X-Remote-Group",
			"requestheader-extra-headers-prefix": "X-Remote-Extra-",

			// Without these, open watches hold up a stop for a minute.
			"shutdown-send-retry-after":               "true",
			"shutdown-watch-termination-grace-period": "1s",
		}, c.APIServerArgs),
		Prepare: func(context.Context) error {
			return state.WriteJSON(egressFile, egress(paths))
		},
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

func commaList[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}
