package config

import (
	"encoding/pem"
	"path/filepath"
	"testing"
	"time"

	"muster/internal/pki"
	"muster/internal/testkit"
)

func TestArgumentThatWouldBreakANodeIsRefusedWithWhatToWrite(t *testing.T) {
	for line, instead := range map[string]string{
		"kubelet-arg: root-dir=/data/kubelet":                           "mount that folder on /var/lib/kubelet",
		"kubelet-arg: --hostname_override=pi":                           "use node-name",
		"kubelet-arg: healthz-port=0":                                   "10248",
		"kubelet-arg: config=kubelet.yaml":                              "in full",
		"kube-proxy-arg: config=/etc/proxy.yaml":                        "as arguments",
		"kube-proxy-arg: proxy-mode=ipvs":                               "nftables",
		"kube-apiserver-arg: secure-port=443":                           "https-listen-port",
		"kube-apiserver-arg: authorization-mode=RBAC":                   "Node and RBAC",
		"kube-apiserver-arg: disable-admission-plugins=NodeRestriction": "take NodeRestriction out",
		"kube-controller-manager-arg: node-cidr-mask-size=22":           "/24",
		"kube-scheduler-arg: leader-elect":                              "one election",
		"kube-scheduler-arg: bind-address=any":                          "0.0.0.0",
		"etcd-arg: listen-client-urls=http://0.0.0.0:2379":              "no port",
	} {
		testkit.Contains(t, input{file: line}.refusal(t), "config.yaml:1", instead)
	}
	input{file: "kubelet-arg: [root-dir=/var/lib/kubelet, address=0.0.0.0]\nkube-apiserver-arg: authorization-mode=Node,RBAC,Webhook\nkube-proxy-arg: proxy-mode=nftables"}.mustLoad(t)
}

func TestKubeletArgumentsThatItWouldIgnoreBecomeSettings(t *testing.T) {
	c := input{args: words("--kubelet-arg node-labels=a=1,b=2 --kubelet-arg register-with-taints=gpu:NoSchedule --kubelet-arg resolv-conf=/etc/other.conf")}.mustLoad(t)
	testkit.Equal(t, []any{c.NodeLabels, c.NodeTaints, c.ResolvConf, len(c.KubeletArgs)}, []any{map[string]string{"a": "1", "b": "2"}, []string{"gpu:NoSchedule"}, "/etc/other.conf", 0})
}

func TestTypedLabelsStayAndWrittenOnesFollowTheFile(t *testing.T) {
	first := input{args: words("--node-label rack=1 --node-taint gpu:NoSchedule"), file: "node-label: [zone=a, old=1]"}
	c := startsInTurn(t, first, input{args: words("--node-taint gpu=1:NoExecute"), file: "node-label: zone=b"}, input{file: "node-label: zone=b"})
	testkit.Equal(t, []any{c.NodeLabels, len(c.NodeTaints)}, []any{map[string]string{"rack": "1", "zone": "b"}, 2})
	c = startsInTurn(t, first, input{args: words("--node-label rack=2 --node-taint none")}, input{})
	testkit.Equal(t, []any{c.NodeLabels, len(c.NodeTaints)}, []any{map[string]string{"rack": "2"}, 0})
}

func TestOIDCKeepsItsAuthoritiesAndNothingElseOfTheirFile(t *testing.T) {
	certificate := string(pki.CertificatePEM(pki.NewAuthority(pki.ServerCA, "id", time.Now()).Certificate))
	path := filepath.Join(t.TempDir(), "ca.pem")
	write(t, path, "\ufeff"+certificate+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("hush")})))
	c := input{file: "oidc: Client-ID = muster, oidc-issuer-url=https://id.example/realm, ca-file=" + path}.mustLoad(t)
	testkit.Equal(t, []string{c.OIDC, c.OIDCAuthority}, []string{"issuer-url=https://id.example/realm,client-id=muster", certificate})
	for _, wrong := range []string{"https://id.example", "issuer-url=http://id.example,client-id=a", "issuer-url=https://id.example", "issuer-url=https://id.example,client-id=a,client-secret=hush"} {
		refusal := input{file: "oidc: " + wrong}.refusal(t)
		testkit.Contains(t, refusal, "issuer-url=https://…,client-id=ID")
	}
}

func TestWhatIsGivenNowOutranksARememberedArgument(t *testing.T) {
	c := startsInTurn(t,
		input{args: words("--kubelet-arg max_pods=5 --kubelet-arg resolv-conf=/old --kubelet-arg node-labels=a=old,b=old")},
		input{args: words("--kubelet-arg max-pods=6 --resolv-conf /new --node-label a=new")})
	testkit.Equal(t, []any{c.KubeletArgs, c.ResolvConf, c.NodeLabels}, []any{words("max-pods=6"), "/new", map[string]string{"a": "new", "b": "old"}})
}
