package kube

import (
	"crypto/tls"
	"net/netip"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"muster/internal/address"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

const contextName = "muster"

// Balancer is the address at which a node reaches the API.
var Balancer = address.FromAddrPort(netip.AddrPortFrom(link.Localhost, link.BalancerPort))

// kubeconfig has a context for each cluster entry, of the same name.
func kubeconfig(clusters map[string]*api.Cluster, user *api.AuthInfo) ([]byte, error) {
	contexts := map[string]*api.Context{}
	for name := range clusters {
		contexts[name] = &api.Context{Cluster: name, AuthInfo: contextName}
	}
	return clientcmd.Write(api.Config{Clusters: clusters, AuthInfos: map[string]*api.AuthInfo{contextName: user}, Contexts: contexts, CurrentContext: contextName})
}

// Kubeconfig is the file that WriteKubeconfigs writes for a credential.
func (c Cache) Kubeconfig(credential Credential) string {
	return c.Paths.InRun(string(credential) + ".kubeconfig")
}

// WriteKubeconfigs points components at the balancer. They name their
// certificates by path, which is the only way that client-go takes up new ones.
func (c Cache) WriteKubeconfigs(credentials ...Credential) error {
	for _, credential := range credentials {
		data, err := kubeconfig(
			map[string]*api.Cluster{contextName: {Server: Balancer.URL(), CertificateAuthority: c.authorityFile(pki.ServerCA)}},
			&api.AuthInfo{ClientCertificate: c.certificateFile(credential), ClientKey: c.keyFile(credential)})
		if err == nil {
			err = state.WriteFile(c.Kubeconfig(credential), data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// UserKubeconfig makes the self-contained kubeconfig that a record describes. The
// server is verified as one of the cluster's, so any address that leads to it works.
// Each spare gets a context of its own, for the day that server is down.
func UserKubeconfig(signers *pki.Signers, trusted pki.Bundles, record roster.Kubeconfig, server address.Endpoint, spares ...roster.Peer) ([]byte, error) {
	key := pki.NewKey()
	subject := pki.Subject{Name: record.User, Groups: record.Groups, Holder: pki.UserHolder(record.ID)}
	certificate, err := signers.Authorities[pki.ClientCA].Issue(subject, key.PublicDER(), record.Created, record.Expires.Sub(record.Created))
	if err != nil {
		return nil, err
	}
	at := func(endpoint address.Endpoint) *api.Cluster {
		return &api.Cluster{Server: endpoint.URL(), TLSServerName: apiServerName, CertificateAuthorityData: []byte(trusted[pki.ServerCA])}
	}
	clusters := map[string]*api.Cluster{contextName: at(server)}
	for _, spare := range spares {
		clusters[contextName+"-"+spare.Name] = at(spare.Endpoints()[0])
	}
	return kubeconfig(clusters,
		&api.AuthInfo{ClientCertificateData: pki.CertificatePEM(certificate), ClientKeyData: key.PEM()})
}

// KubeconfigID returns the record's ID if data is what UserKubeconfig makes for that server and those authorities, or else "".
func KubeconfigID(data []byte, trusted pki.Bundles, server address.Endpoint) string {
	config, err := clientcmd.Load(data)
	if err != nil {
		return ""
	}
	cluster, user := config.Clusters[contextName], config.AuthInfos[contextName]
	if cluster == nil || user == nil || cluster.Server != server.URL() || string(cluster.CertificateAuthorityData) != trusted[pki.ServerCA] {
		return ""
	}
	pair, err := tls.X509KeyPair(user.ClientCertificateData, user.ClientKeyData)
	if err != nil {
		return ""
	}
	return strings.TrimPrefix(pki.HolderOf(pair.Leaf), pki.UserHolder(""))
}

// OnlyClusterOf returns the ID of the cluster that data is a server's own kubeconfig of. It is "" if data holds anything else or more.
func OnlyClusterOf(data []byte) string {
	config, err := clientcmd.Load(data)
	if err != nil || len(config.Clusters) != 1 || len(config.AuthInfos) != 1 || len(config.Contexts) != 1 || config.Clusters[contextName] == nil {
		return ""
	}
	authority, err := pki.ParseCertificate(config.Clusters[contextName].CertificateAuthorityData)
	if err != nil || pki.StampOf(authority).ClusterID == pki.UnknownCluster {
		return ""
	}
	return pki.StampOf(authority).ClusterID
}
