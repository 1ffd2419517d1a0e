package migrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/config"
	"muster/internal/testkit"
)

func TestSettingsOfTheNewCluster(t *testing.T) {
	k3s := func(arguments string) string {
		return `Node one {metadata: {labels: {node-role.kubernetes.io/master: ""}, annotations: {` + argumentsNote + `: '` + testkit.JSON(strings.Fields(arguments)) + `'}}}` + "\n"
	}
	const api = "Service default/kubernetes {spec: {clusterIP: 10.96.0.1}}\n"
	for _, c := range []struct {
		sketch string
		on     ground
		want   string
	}{
		{k3s("server --token **** --cluster-init -i 192.0.2.1 --tls-san=a.test --tls-san b.test"), inPlace, `{"node-ip":["192.0.2.1"],"node-name":["one"],"tls-san":["a.test","b.test"]}`},
		{k3s("server --tls-san a.test --cluster-domain home.test"), newMachines, `{"cluster-domain":["home.test"]}`},
		{k3s("server"), ground{Self: "one", Written: map[string][]string{"token": {"secret"}, "node-label": {"a=b"}}}, `{"node-label":["a=b"],"node-name":["one"]}`},
		{k3s("server --node-label a=b"), ground{Self: "one", Typed: config.Values{"node-label": {"c=d"}}}, `{"node-label":["c=d"],"node-name":["one"]}`},
		{k3s("server --disable traefik,coredns,servicelb") + "Deployment kube-system/coredns", inPlace, `{"disable":["servicelb"],"node-name":["one"]}`},
		{k3s("server") + "DaemonSet lb/speaker {spec: {template: {spec: {containers: [{image: metallb/speaker}]}}}}", newMachines, `{"disable":["servicelb"]}`},
		{k3s("server") + "Service a/b {spec: {ports: [{nodePort: 8080}]}}", newMachines, `{"kube-apiserver-arg":["service-node-port-range=8080-32767"]}`},
		{twoNodes + api, newMachines, `{"service-cidr":["10.96.0.0/16"]}`},
		{twoNodes + api + "Service a/b {spec: {clusterIP: 10.104.3.3}}", newMachines, `{"service-cidr":["10.96.0.0/12"]}`},
		{
			twoNodes + `ConfigMap kube-system/kubeadm-config {data: {ClusterConfiguration: "networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/12}"}}`,
			inPlace, `{"cluster-cidr":["10.244.0.0/16"],"node-name":["one"],"service-cidr":["10.96.0.0/12"]}`,
		},
	} {
		testkit.Equal(t, testkit.JSON(makePlan("m", sketched(c.sketch), c.on, Options{}).settings), c.want)
	}
	testkit.Contains(t, summaries(makePlan("m", sketched(k3s("server --no-such-flag")), inPlace, Options{})), "do not carry over: no-such-flag")
}

func FuzzArguments(f *testing.F) {
	f.Add(`["server", "--token", "********", "--kubelet-arg", "--v=2", "-i=192.0.2.1", "--debug"]`)
	f.Fuzz(func(t *testing.T, record string) {
		carried, _ := carry(argumentsOf(record))
		for _, key := range []string{"token", "agent-token", "server", "data-dir"} {
			testkit.Equal(t, len(carried[key]), 0)
		}
	})
}

func TestNoKeyOfK3sComesAlong(t *testing.T) {
	k3s := k3sFiles{t.TempDir()}
	for _, name := range []string{"server/audit.yaml", "server/tls/ca.key", "server/manifests/coredns.yaml", "server/manifests/mine.yaml", "server/manifests/mine.yaml.skip"} {
		path := filepath.Join(k3s.dataDir, name)
		testkit.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testkit.OK(t, os.WriteFile(path, nil, 0o600))
	}
	policy := "audit-policy-file=" + k3s.dataDir + "/server/audit.yaml"
	settings := config.Values{config.APIServerArg: {policy, "key=" + k3s.dataDir + "/server/tls/ca.key", "log=" + k3s.dataDir + "/none", "v=2"}}
	testkit.Equal(t, k3s.sift(settings), []string{config.APIServerArg})
	testkit.Equal(t, settings[config.APIServerArg], []string{policy, "v=2"})
	testkit.Equal(t, k3s.manifests(), []string{"mine.yaml.skip", "mine.yaml"})
}
