package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"muster/internal/address"
	"muster/internal/roster"
)

const (
	fieldManager = "muster"
	nodesPath    = "/api/v1/nodes"
	// requestTimeout is above an admission webhook's default, so that the API
	// server's own error, which names the webhook, arrives first.
	requestTimeout = 15 * time.Second
)

var (
	nodesResource = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	podsResource  = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
)

// Client is the supervisor's way into the API. It is untyped, because linking
// Kubernetes' types would cost every node megabytes at start.
type Client struct {
	objects  *dynamic.DynamicClient
	metadata metadata.Interface
	raw      *rest.RESTClient
	http     *http.Client
}

// SupervisorClient returns a server's client, which has full rights.
func (c Cache) SupervisorClient(api address.Endpoint) (*Client, error) {
	return c.client(SupervisorCredential, api)
}

// NodeClient returns a client with the kubelet's rights, through the balancer.
func (c Cache) NodeClient() (*Client, error) { return c.client(KubeletClient, Balancer) }

// ReviewClient returns one that may ask whose a token is, and what that user may do.
func (c Cache) ReviewClient(self roster.Peer) (*Client, error) {
	if self.Role == roster.Server {
		return c.SupervisorClient(Balancer)
	}
	return c.NodeClient()
}

func (c Cache) client(credential Credential, api address.Endpoint) (*Client, error) {
	return NewClient(api.URL(), &renewingTransport{cache: c, credential: credential})
}

// NewClient returns a client of the API at the URL. The transport supplies its credentials.
func NewClient(url string, transport http.RoundTripper) (*Client, error) {
	httpClient := &http.Client{Transport: transport}
	config := dynamic.ConfigFor(&rest.Config{Host: url, QPS: -1, WarningHandler: rest.NoWarnings{}})
	client := &Client{http: httpClient}
	var objectsErr, metadataErr, rawErr error
	client.objects, objectsErr = dynamic.NewForConfigAndClient(config, httpClient)
	client.metadata, metadataErr = metadata.NewForConfigAndClient(config, httpClient)
	client.raw, rawErr = rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	return client, errors.Join(objectsErr, metadataErr, rawErr)
}

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Objects reads and writes any kind of object.
func (c *Client) Objects() dynamic.Interface { return c.objects }

// Metadata reads only the metadata of objects, which is far cheaper.
func (c *Client) Metadata() metadata.Interface { return c.metadata }

// Raw makes any other request.
func (c *Client) Raw() *rest.RESTClient { return c.raw }

// Apply makes an object, which is a whole manifest of the resource with that plural name, as Muster wants it.
func (c *Client) Apply(ctx context.Context, resource string, content map[string]any) error {
	body, err := json.Marshal(content)
	if err != nil {
		return err
	}
	var header metav1.PartialObjectMetadata
	if err := json.Unmarshal(body, &header); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := c.objects.Resource(header.GroupVersionKind().GroupVersion().WithResource(resource)).Namespace(header.Namespace)
	if _, err := client.Patch(ctx, header.Name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: fieldManager, Force: new(true)}); err != nil {
		return fmt.Errorf("write %s %s: %w", header.Kind, header.Name, err)
	}
	return nil
}

// Ready returns nil if the API server says that it is ready.
func (c *Client) Ready(ctx context.Context) error {
	return c.raw.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
}

// Alive fails if the API server is silent, or says that a restart would do it good. Trouble with etcd or with this client's credentials is neither.
func (c *Client) Alive(ctx context.Context) error {
	var status int
	err := c.raw.Get().AbsPath("/livez").Param("exclude", "etcd").MaxRetries(0).Do(ctx).StatusCode(&status).Error()
	if ctx.Err() != nil || status == http.StatusInternalServerError {
		return err
	}
	return nil
}
