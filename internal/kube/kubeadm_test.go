package kube

import (
	"testing"

	"muster/internal/roster"
	"muster/internal/testkit"
)

// kubeadm takes an empty one for its defaults, under which a kubelet signs its own certificate.
func TestKubeadmFindsBothConfigurations(t *testing.T) {
	texts := map[string]string{}
	for _, m := range kubeadmObjects(roster.Settings{ClusterDomain: "cluster.test"}) {
		data, _ := m.content["data"].(object)
		for key, text := range data {
			texts[key] = text.(string)
		}
	}
	testkit.Contains(t, texts["ClusterConfiguration"], `"dnsDomain":"cluster.test"`)
	testkit.Contains(t, texts["kubelet"], `"serverTLSBootstrap":true`, `"registerNode":false`, `"nodefs.available":"500Mi"`)
}
