package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"muster/internal/finding"
	"muster/internal/podnet"
)

var policyKinds = []string{
	"/apis/networking.k8s.io/v1/networkpolicies",
	"/apis/cilium.io/v2/ciliumnetworkpolicies", "/apis/cilium.io/v2/ciliumclusterwidenetworkpolicies",
	"/apis/crd.projectcalico.org/v1/networkpolicies", "/apis/crd.projectcalico.org/v1/globalnetworkpolicies",
}

// CheckDNSPolicies is for a cluster whose policies another CNI enforces. It warns of those that admit DNS by selecting the pods
// of kube-dns, of which there are none, unless a policy of their namespace or of the cluster names the port of the nodes' own.
func (c *Client) CheckDNSPolicies(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var unmatched []string
	mended := map[string]bool{}
	for _, kind := range policyKinds {
		var list struct {
			Items []struct {
				Metadata    struct{ Namespace, Name string }
				Spec, Specs json.RawMessage
			}
		}
		text, err := c.raw.Get().AbsPath(kind).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			continue
		} else if err == nil {
			err = json.Unmarshal(text, &list)
		}
		if err != nil {
			return err
		}
		for _, policy := range list.Items {
			if rules := string(policy.Spec) + string(policy.Specs); strings.Contains(rules, fmt.Sprint(podnet.DNSPort)) {
				mended[policy.Metadata.Namespace] = true
			} else if strings.Contains(rules, "k8s-app") && strings.Contains(rules, dnsServiceName) {
				unmatched = append(unmatched, path.Join(policy.Metadata.Namespace, policy.Metadata.Name))
			}
		}
	}
	unmatched = slices.DeleteFunc(unmatched, func(name string) bool { return mended[""] || mended[path.Dir(name)] })
	if len(unmatched) == 0 {
		return nil
	}
	return finding.New(finding.DNSPolicyUnmatched, "policies admit DNS only to the pods of kube-dns, and cluster DNS runs in none").With("policies", "%.400s", strings.Join(unmatched, ", "))
}
