package ui

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/wire"
)

// A browser keeps waiting on a dead connection unless these end it.
const (
	readingTimeout  = 20 * time.Second
	changingTimeout = 70 * time.Second
)

// Remote returns a caller with the rights of a kubeconfig, and the API's address. Empty names mean what they mean to kubectl.
func Remote(kubeconfig, contextName string) (api.Caller, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: contextName}).ClientConfig()
	var client *http.Client
	if err == nil {
		client, err = rest.HTTPClientFor(config)
	}
	if err != nil {
		// The parser's own words could quote a key.
		cause, _, _ := strings.Cut(err.Error(), ": yaml")
		return nil, "", finding.New(finding.ConfigInvalid, "no server runs here for this user, and there is no usable kubeconfig").With("error", "%.200s", cause).
			WithFix("run the command as root on a server, or name a kubeconfig with --kubeconfig")
	}
	return remote{client, strings.TrimSuffix(config.Host, "/")}.call, config.Host, nil
}

type remote struct {
	client *http.Client
	base   string
}

func (c remote) call(ctx context.Context, method, operation string, request json.RawMessage) (json.RawMessage, error) {
	target, timeout := c.base+api.RemotePath+operation, changingTimeout
	if method == http.MethodGet {
		target, request, timeout = target+"?request="+url.QueryEscape(string(request)), nil, readingTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outgoing, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(request))
	if err != nil {
		return nil, err
	}
	response, err := c.client.Do(outgoing)
	if err != nil {
		return nil, c.silent(err.Error())
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, wire.ReplyLimit))
	if err != nil {
		return nil, c.silent(err.Error())
	}
	return reply, c.explain(response.StatusCode, reply, method, operation)
}

func (c remote) silent(cause string) error {
	return finding.New(finding.PeerUnreachable, "the cluster's API does not answer").With("address", "%s", c.base).With("error", "%.300s", cause).
		WithFix("check the way from this machine to the servers; a server's own status says whether it has a quorum")
}

func (c remote) explain(status int, reply []byte, method, operation string) error {
	switch refusal := finding.New(finding.Unknown, "refused without a reason"); status {
	case http.StatusOK:
		return nil
	case api.RefusedStatus:
		_ = json.Unmarshal(reply, refusal)
		return refusal
	case http.StatusUnauthorized:
		return finding.New(finding.NotAllowed, "the cluster does not accept this kubeconfig").WithFix("it may have ended or been revoked: ask an administrator for a new one")
	case http.StatusForbidden:
		return finding.New(finding.NotAllowed, "this kubeconfig's user may not do that").
			WithFix("ask for a ClusterRole with the verb %s on the non-resource URL %s", strings.ToLower(method), api.RemotePath+operation)
	case http.StatusNotFound:
		return finding.New(finding.VersionSkew, "the API at %s offers no operations of Muster", c.base).WithFix("choose a context of a Muster cluster, or upgrade its servers")
	}
	return c.silent(http.StatusText(status))
}
