package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"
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

	// Guards returns the cluster's as they are now.
	Guards func() roster.Guards

	APIServerArgs, ManagerArgs, SchedulerArgs []string
}

// EgressSocket is where the API server asks for its connections into the cluster.
func EgressSocket(paths state.Paths) string { return paths.InRun("egress.sock") }

// OperationsSocket is where the API server passes on the requests for Muster's own operations.
func OperationsSocket(paths state.Paths) string { return paths.InRun("operations.sock") }

// APIServer describes the child. It is ready when it says so to client.
func (c ControlPlane) APIServer(etcdURL string, handover *link.Handover, client *Client) supervise.Process {
	var args []string
	return supervise.Process{
		Name: "kube-apiserver", Path: c.Program, Files: handover.Files, Ready: client.Ready, Works: client.Alive,
		LateArgs: func() []string { return args },
		Prepare: func(context.Context) (err error) {
			var files map[string]any
			if args, files, err = c.apiArguments(etcdURL); err != nil {
				return err
			}
			return writeFiles(files)
		},
	}
}

// apiArguments lays the user's over Muster's, and returns the files that those name.
func (c ControlPlane) apiArguments(etcdURL string) (args []string, files map[string]any, err error) {
	flags, files := c.guardFlags(c.Guards())
	maps.Copy(flags, c.apiFlags(etcdURL))
	files[flags["egress-selector-config-file"]] = egress(c.Cache.Paths)
	// WriteKeys has merged that file into Muster's.
	own := supervise.Without(c.APIServerArgs, "encryption-provider-config")
	// Each of these adds up, and the cluster needs its own values beside the user's.
	for _, name := range []string{"enable-admission-plugins", "service-account-issuer", "service-account-key-file"} {
		if pair := name + "=" + flags[name]; !slices.Contains(own, pair) {
			own = append(own, pair)
		}
	}
	if key, given := supervise.Value(own, "service-account-signing-key-file"); given {
		own = append(own, "service-account-key-file="+key)
	}
	// The API server refuses a flag beside the file that has its job.
	authentication, err := userFile(own, "authentication-config")
	if authentication["anonymous"] != nil {
		delete(flags, "anonymous-auth")
	}
	if _, given := supervise.Value(own, "authorization-config"); given {
		delete(flags, "authorization-mode")
	}
	return supervise.Flags(flags, own), files, err
}

func (c ControlPlane) apiFlags(etcdURL string) map[string]string {
	cache, paths := c.Cache, c.Cache.Paths
	issuer := "https://kubernetes.default.svc." + c.Settings.ClusterDomain
	return map[string]string{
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

		"default-unreachable-toleration-seconds": strconv.Itoa(unsaidToleration),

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
		"egress-selector-config-file":     paths.InRun("egress.json"),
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
