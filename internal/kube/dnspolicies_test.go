package kube_test

import (
	"testing"

	"muster/internal/finding"
	"muster/internal/kube/kubetest"
	"muster/internal/testkit"
)

func TestPolicyThatSelectsDNSPodsIsReportedUntilTheNodesPortIsAdmitted(t *testing.T) {
	api := &kubetest.API{}
	check := func() error { return api.Client().CheckDNSPolicies(t.Context()) }
	api.Write("/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies/closed", `{"spec": {"policyTypes": ["Egress"]}}`)
	testkit.OK(t, check())

	api.Write("/apis/cilium.io/v2/namespaces/shop/ciliumnetworkpolicies/dns", `{"spec": {"egress": [{"toEndpoints": [{"matchLabels": {"k8s:k8s-app": "kube-dns"}}]}]}}`)
	api.Write("/apis/crd.projectcalico.org/v1/globalnetworkpolicies/deny", `{"spec": {"egress": [{"destination": {"selector": "k8s-app == 'kube-dns'"}}]}}`)
	testkit.Contains(t, finding.From(check()).Text(), "dns-policy-unmatched", "shop/dns, deny")

	api.Write("/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies/nodes", `{"spec": {"egress": [{"ports": [{"port": 10053}]}]}}`)
	testkit.Omits(t, finding.From(check()).Text(), "shop/dns")
	api.Write("/apis/cilium.io/v2/ciliumclusterwidenetworkpolicies/nodes", `{"spec": {"egress": [{"toPorts": [{"ports": [{"port": "10053"}]}]}]}}`)
	testkit.OK(t, check())
}
