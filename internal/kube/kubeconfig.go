package kube

import (
	"net/netip"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"muster/internal/address"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

const (
	contextName = "muster"
	// adminRefresh is how often the admin kubeconfig on a server is replaced. It
	// is added to the lifetime, so that a copy is always good for a year.
	adminRefresh  = 30 * 24 * time.Hour
	adminLifetime = 365*24*time.Hour + adminRefresh
)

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

// AdminKubeconfig makes a self-contained kubeconfig with full rights. The server
// is verified as one of the cluster's, so any address that leads to it works. Each
// spare gets a context of its own, for the day that server is down.
func AdminKubeconfig(secrets *pki.Secrets, server address.Endpoint, now time.Time, spares ...roster.Peer) ([]byte, error) {
	key := pki.NewKey()
	subject := pki.Subject{Name: "muster:admin", Groups: []string{adminsGroup}, Holder: "user:" + pki.NewID()}
	certificate, err := secrets.Authorities[pki.ClientCA].Issue(subject, key.PublicDER(), now, adminLifetime)
	if err != nil {
		return nil, err
	}
	at := func(endpoint address.Endpoint) *api.Cluster {
		return &api.Cluster{Server: endpoint.URL(), TLSServerName: apiServerName, CertificateAuthorityData: pki.CertificatePEM(secrets.Authorities[pki.ServerCA].Certificate)}
	}
	clusters := map[string]*api.Cluster{contextName: at(server)}
	for _, spare := range spares {
		clusters[contextName+"-"+spare.Name] = at(spare.Endpoints()[0])
	}
	return kubeconfig(clusters,
		&api.AuthInfo{ClientCertificateData: pki.CertificatePEM(certificate), ClientKeyData: key.PEM()})
}

// AdminKubeconfigIsFresh reports whether data is what AdminKubeconfig made for the server not long ago.
func AdminKubeconfigIsFresh(data []byte, secrets *pki.Secrets, server address.Endpoint, now time.Time) bool {
	config, err := clientcmd.Load(data)
	if err != nil || config.Clusters[contextName] == nil || config.AuthInfos[contextName] == nil || config.Clusters[contextName].Server != server.URL() {
		return false
	}
	certificate, err := pki.ParseCertificate(config.AuthInfos[contextName].ClientCertificateData)
	return err == nil && certificate.CheckSignatureFrom(secrets.Authorities[pki.ClientCA].Certificate) == nil &&
		now.After(certificate.NotBefore) && certificate.NotAfter.Sub(now) > adminLifetime-adminRefresh
}
