// Package metrics runs metrics-server's scraper, storage and API as a guest in
// another component's process. Its own command cannot be one: it sets up logging
// for the whole process, and answers nothing until it has filled its caches.
package metrics

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	certificates "crypto/x509"
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kube-openapi/pkg/common"
	generated "k8s.io/kubernetes/pkg/generated/openapi"
	"sigs.k8s.io/metrics-server/pkg/api"
)

const headerTimeout = 10 * time.Second

// Options say where the server's files and sockets are.
type Options struct {
	socket, egressSocket      string
	kubeconfig, kubeletCAFile string
	proxyCAFile, proxyName    string
}

// AddFlags declares the options.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.socket, "socket", "", "where to serve")
	flags.StringVar(&o.egressSocket, "egress-socket", "", "where to ask for connections to kubelets")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "the credential for the API and for kubelets")
	flags.StringVar(&o.kubeletCAFile, "kubelet-certificate-authority", "", "what verifies kubelets")
	flags.StringVar(&o.proxyCAFile, "requestheader-client-ca-file", "", "what verifies the API server as a caller")
	flags.StringVar(&o.proxyName, "requestheader-allowed-name", "", "the name in the API server's certificate")
}

// Run serves until ctx ends. It needs no API in order to start.
func (o *Options) Run(ctx context.Context) error {
	client, err := clientcmd.BuildConfigFromFlags("", o.kubeconfig)
	if err != nil {
		return err
	}
	server, err := o.newAPIServer()
	if err != nil {
		return err
	}
	usage, err := o.newCollector(client)
	if err != nil {
		return err
	}
	if err := api.Install(usage.store, usage.pods.Lister(), usage.nodeLister(), server, nil); err != nil {
		return err
	}
	go usage.run(ctx)
	return o.serve(ctx, server.PrepareRun().Handler)
}

// newAPIServer takes callers from the API server alone, and asks it what each may do.
func (o *Options) newAPIServer() (*genericapiserver.GenericAPIServer, error) {
	config := genericapiserver.NewConfig(api.Codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	// Both are required, and neither is ever dialled.
	config.ExternalAddress, config.LoopbackClientConfig = "localhost:443", &rest.Config{}
	// These would expose the whole process.
	config.EnableMetrics, config.EnableProfiling = false, false

	proxyCA, err := x509.NewStaticVerifierFromFile(o.proxyCAFile)
	if err != nil {
		return nil, err
	}
	type names = headerrequest.StaticStringSlice
	// The API server asks for the schema under a name that has no group.
	config.Authentication.Authenticator = group.NewAuthenticatedGroupAdder(headerrequest.NewDynamicVerifyOptionsSecure(proxyCA, names{o.proxyName},
		names{"X-Remote-User"}, names{"X-Remote-Uid"}, names{"X-Remote-Group"}, names{"X-Remote-Extra-"}))
	authorization := options.NewDelegatingAuthorizationOptions()
	authorization.RemoteKubeConfigFile = o.kubeconfig
	if err := authorization.ApplyTo(&config.Authorization); err != nil {
		return nil, err
	}

	namer := openapi.NewDefinitionNamer(api.Scheme)
	config.OpenAPIConfig = genericapiserver.DefaultOpenAPIConfig(definitions, namer)
	config.OpenAPIV3Config = genericapiserver.DefaultOpenAPIV3Config(definitions, namer)
	return config.Complete(nil).New("metrics-server", genericapiserver.NewEmptyDelegate())
}

// definitions come from Kubernetes, since metrics-server's own go by names that
// this version of the types no longer has. Keeping the rest would cost megabytes.
func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := generated.GetOpenAPIDefinitions(ref)
	maps.DeleteFunc(all, func(name string, _ common.OpenAPIDefinition) bool {
		return !strings.HasPrefix(name, "io.k8s.metrics.") && !strings.HasPrefix(name, "io.k8s.apimachinery.")
	})
	return all
}

// serve speaks TLS only because the API server shows who it is by a certificate.
// The socket's place, which only root can write, is what vouches for this end.
func (o *Options) serve(ctx context.Context, handler http.Handler) error {
	certificate, err := selfSigned()
	if err != nil {
		return err
	}
	if err := os.Remove(o.socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", o.socket)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout, TLSConfig: &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert, Certificates: []tls.Certificate{certificate},
	}}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.ServeTLS(listener, "", "")
}

// selfSigned has a DNS name, without which the API server logs a warning at each call.
func selfSigned() (tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &certificates.Certificate{DNSNames: []string{"metrics-server"}}
	signed, err := certificates.CreateCertificate(rand.Reader, template, template, public, private)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: private}, err
}
