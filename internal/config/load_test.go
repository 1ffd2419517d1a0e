package config

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"muster/internal/finding"
)

// input is one start of Muster, in a scratch directory that holds config.yaml.
type input struct {
	scope Scope
	args  []string
	env   []string
	file  string
	files map[string]string
}

func words(line string) []string { return strings.Fields(line) }

func (in input) load(t *testing.T) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	write(t, "config.yaml", in.file)
	for path, content := range in.files {
		write(t, path, content)
	}
	flags := pflag.NewFlagSet("muster", pflag.ContinueOnError)
	AddFlags(flags, in.scope)
	if err := flags.Parse(in.args); err != nil {
		return nil, FlagError(flags, err)
	}
	return Load(flags, in.scope, append([]string{"K3S_CONFIG_FILE=config.yaml"}, in.env...))
}

func (in input) mustLoad(t *testing.T) *Config {
	t.Helper()
	c, err := in.load(t)
	if err != nil {
		t.Fatalf("%+v: %v", in, err)
	}
	return c
}

// refusal returns all that the user is shown.
func (in input) refusal(t *testing.T) string {
	t.Helper()
	_, err := in.load(t)
	if err == nil {
		t.Errorf("%+v was accepted", in)
	}
	var shown strings.Builder
	for _, f := range finding.All(err) {
		if f.Code != finding.ConfigInvalid {
			t.Errorf("%+v gave %v", in, f)
		}
		shown.WriteString(f.Text())
	}
	return shown.String()
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func utf16(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func field(c *Config, name string) string {
	switch v := reflect.ValueOf(*c).FieldByName(name).Interface().(type) {
	case Secret:
		return v.Reveal()
	case fs.FileMode:
		return fmt.Sprintf("%o", v)
	default:
		return fmt.Sprint(v)
	}
}

func TestDefaults(t *testing.T) {
	c := input{}.mustLoad(t)
	if c.Given("data-dir") || c.Origin("data-dir") != "default" {
		t.Errorf("a default has the origin %s", c.Origin("data-dir"))
	}
	c.origins, c.texts, c.items, c.memory, c.recalled = nil, nil, nil, nil, nil
	want := &Config{
		DataDir: "/var/lib/muster", Snapshotter: "overlayfs", ListenPort: 6443, ClusterDomain: "cluster.local",
		WriteKubeconfig: "/etc/muster/kubeconfig", WriteKubeconfigMode: 0o600, NameReuse: "same-hardware",
		PrivateRegistry: "/etc/muster/registries.yaml", CertLifetime: 30 * 24 * time.Hour, FlannelBackend: "mesh",
		Backups: Backups{SnapshotSchedule: "0 */12 * * *", SnapshotRetention: 5, S3Endpoint: "s3.amazonaws.com"},
	}
	if !reflect.DeepEqual(c, want) {
		t.Errorf("got %+v", c)
	}
}

func TestEverySettingFromEverySource(t *testing.T) {
	examples := map[string]struct{ text, field, want string }{
		"data-dir":                    {"/srv/muster/", "DataDir", "/srv/muster"},
		"debug":                       {"Yes", "Debug", "true"},
		"server":                      {"https://S1:6443/,2001:db8::1, s1", "Servers", "[s1:6443 [2001:db8::1]:6443]"},
		"token":                       {"rack/42, a:b", "Token", "rack/42, a:b"},
		"token-file":                  {"secret", "Token", "from a file"},
		"cluster-proxy":               {"http://me:p%40ss@Proxy:3128/", "ClusterProxy", "http://me:p%40ss@proxy:3128"},
		"node-name":                   {"Node_A", "NodeName", "Node_A"},
		"with-node-id":                {"true", "WithNodeID", "true"},
		"node-ip":                     {"2001:db8::2,192.0.2.2", "NodeIPs", "[2001:db8::2 192.0.2.2]"},
		"node-label":                  {"a=1,example.com/b=,a=2", "NodeLabels", "map[a:2 example.com/b:]"},
		"node-taint":                  {"a=1:NoSchedule,a:NoExecute,a=2:noschedule", "NodeTaints", "[a:NoExecute a=2:NoSchedule]"},
		"disable-agent":               {"1", "DisableAgent", "true"},
		"disable-discovery":           {"true", "DisableDiscovery", "true"},
		"cluster-init":                {"true", "ClusterInit", "true"},
		"kubelet-path":                {"/opt/kubelet", "KubeletPath", "/opt/kubelet"},
		"resolv-conf":                 {"/etc/other.conf", "ResolvConf", "/etc/other.conf"},
		"snapshotter":                 {"Native", "Snapshotter", "native"},
		"kubelet-arg":                 {"--feature-gates=A=true,B=false", "KubeletArgs", "[feature-gates=A=true,B=false]"},
		"kube-proxy-arg":              {"masquerade-all", "KubeProxyArgs", "[masquerade-all=true]"},
		"agent-token":                 {"0123", "AgentToken", "0123"},
		"agent-token-file":            {"secret", "AgentToken", "from a file"},
		"https-listen-port":           {"7443", "ListenPort", "7443"},
		"bind-address":                {"::1", "BindAddress", "::1"},
		"tls-san":                     {"API.example.,*.example,2001:DB8::1", "TLSSANs", "[api.example *.example 2001:db8::1]"},
		"write-kubeconfig":            {"/root/.kube/config", "WriteKubeconfig", "/root/.kube/config"},
		"write-kubeconfig-mode":       {"644", "WriteKubeconfigMode", "644"},
		"write-kubeconfig-group":      {"wheel", "WriteKubeconfigGroup", "wheel"},
		"cluster-cidr":                {"10.0.0.0/16,fd00::/56", "ClusterCIDRs", "[10.0.0.0/16 fd00::/56]"},
		"service-cidr":                {"10.1.0.0/16", "ServiceCIDRs", "[10.1.0.0/16]"},
		"cluster-dns":                 {"10.1.0.10", "ClusterDNS", "[10.1.0.10]"},
		"cluster-domain":              {"K8s.Internal.", "ClusterDomain", "k8s.internal"},
		"name-reuse":                  {"never", "NameReuse", "never"},
		"kube-apiserver-arg":          {"v=1", "APIServerArgs", "[v=1]"},
		"kube-controller-manager-arg": {"v=2", "ControllerManagerArgs", "[v=2]"},
		"kube-scheduler-arg":          {"v=3", "SchedulerArgs", "[v=3]"},
		"node-external-ip":            {"203.0.113.2", "NodeExternalIPs", "[203.0.113.2]"},
		"private-registry":            {"/etc/r.yaml", "PrivateRegistry", "/etc/r.yaml"},
		"container-runtime-endpoint":  {"/run/crio/crio.sock", "RuntimeEndpoint", "unix:///run/crio/crio.sock"},
		"metrics-address":             {":9100", "MetricsAddress", "0.0.0.0:9100"},
		"cert-lifetime":               {"2D", "CertLifetime", "48h0m0s"},
		"flannel-backend":             {"Host-GW", "FlannelBackend", "host-gw"},
		"flannel-external-ip":         {"true", "FlannelExternalIP", "true"},
		"load-balancer-pool":          {"192.0.2.240/30", "LoadBalancerPool", "[192.0.2.240-192.0.2.243]"},
		"routed-networks":             {"192.0.2.0/24,::/0", "RoutedNetworks", "[192.0.2.0/24 ::/0]"},
		"disable":                     {"ServiceLB,coredns", "Disable", "[servicelb coredns]"},
		"enable":                      {"traefik", "Enable", "[traefik]"},
		"disable-network-policy":      {"true", "DisableNetworkPolicy", "true"},
		"disable-helm-controller":     {"true", "DisableHelmController", "true"},
		"disable-kube-proxy":          {"true", "DisableKubeProxy", "true"},
		"disable-upgrade":             {"true", "DisableUpgrade", "true"},
		"default-local-storage-path":  {"/srv/volumes", "LocalStoragePath", "/srv/volumes"},
		"etcd-disable-snapshots":      {"true", "DisableSnapshots", "true"},
		"etcd-snapshot-schedule-cron": {"5 4 * * 1,3", "SnapshotSchedule", "5 4 * * 1,3"},
		"etcd-snapshot-retention":     {"7", "SnapshotRetention", "7"},
		"etcd-snapshot-dir":           {"/srv/b", "SnapshotDir", "/srv/b"},
		"etcd-s3":                     {"true", "S3", "true"},
		"etcd-s3-endpoint":            {"s3.example:9000", "S3Endpoint", "s3.example:9000"},
		"etcd-s3-endpoint-ca":         {"/etc/ca.pem", "S3EndpointCA", "/etc/ca.pem"},
		"etcd-s3-insecure":            {"true", "S3Insecure", "true"},
		"etcd-s3-skip-ssl-verify":     {"true", "S3SkipVerify", "true"},
		"etcd-s3-bucket":              {"b", "S3Bucket", "b"},
		"etcd-s3-region":              {"eu", "S3Region", "eu"},
		"etcd-s3-folder":              {"a/b", "S3Folder", "a/b"},
		"etcd-s3-access-key":          {"a", "S3AccessKey", "a"},
		"etcd-s3-secret-key":          {"s", "S3SecretKey", "s"},
		"etcd-s3-session-token":       {"t", "S3SessionToken", "t"},
		"flannel-iface":               {"eth1", "Interface", "eth1"},
		"nonroot-devices":             {"true", "NonRootDevices", "true"},
		"selinux":                     {"false", "DisableSELinux", "true"},
		"etcd-s3-retention":           {"28", "S3Retention", "28"},
		"pause-image":                 {"r.test/pause:1", "PauseImage", "r.test/pause:1"},
		"advertise-address":           {"203.0.113.1", "TLSSANs", "[203.0.113.1]"},
		"disable-etcd":                {"true", "DisableEtcd", "true"},
		"disable-apiserver":           {"true", "DisableAPIServer", "true"},
		"disable-controller-manager":  {"true", "DisableManager", "true"},
		"disable-scheduler":           {"true", "DisableScheduler", "true"},
		"default-runtime":             {"Crun", "DefaultRuntime", "crun"},
		"audit":                       {"Metadata", "Audit", "metadata"},
		"pod-security":                {"Baseline", "PodSecurity", "baseline"},
		"oidc":                        {"issuer-url=https://id.example,client-id=a", "OIDC", "issuer-url=https://id.example,client-id=a"},
		"etcd-arg":                    {"log-level=debug", "EtcdArgs", "[log-level=debug]"},
	}
	for _, s := range settings {
		if s.key == configKey {
			continue
		}
		example, found := examples[s.key]
		if !found {
			t.Fatalf("%s has no example", s.key)
		}
		sources := map[string]input{
			"--" + s.key:    {args: []string{"--" + s.key + "=" + example.text}},
			"config.yaml:2": {file: "# comment\n" + s.key + ": '" + example.text + "'"},
		}
		for _, name := range append(s.variables(), words(s.k3sVariable)...) {
			sources[name] = input{env: []string{name + "=" + example.text}}
		}
		for origin, in := range sources {
			in.files = map[string]string{"secret": "from a file\n"}
			c := in.mustLoad(t)
			if got := field(c, example.field); got != example.want || c.Origin(s.key) != origin {
				t.Errorf("%s from %s: got %s from %s, want %s", s.key, origin, got, c.Origin(s.key), example.want)
			}
		}
	}
}

func TestPrecedence(t *testing.T) {
	dropIns := map[string]string{
		"config.yaml.d/10.yaml": "node-name: ten\ntls-san+: ten\nnode-label: ten=1\ntoken-file: secret\ncluster-domain:",
		"config.yaml.d/20.yml":  "node-name: twenty\ntls-san+: [twenty]",
		"config.yaml.d/.x.yaml": "junk", "config.yaml.d/30.yaml.bak": "junk",
		"secret": "filed",
	}
	const file = "node-name: file\ntls-san: file\nnode-label: file=1\ntoken: written\nnode-ip: 192.0.2.1\nserver: old\ncluster-domain: a.b"
	for _, test := range []struct{ args, env, key, field, want, origin string }{
		{"", "", "node-name", "NodeName", "twenty", "config.yaml.d/20.yml:1"},
		{"", "K3S_NODE_NAME=k3s MUSTER_NODE_NAME=", "node-name", "NodeName", "k3s", "K3S_NODE_NAME"},
		{"", "K3S_NODE_NAME=k3s MUSTER_NODE_NAME=var", "node-name", "NodeName", "var", "MUSTER_NODE_NAME"},
		{"--node-name a --node-name flag", "MUSTER_NODE_NAME=var", "node-name", "NodeName", "flag", "--node-name"},
		{"--tls-san a --tls-san b", "", "tls-san", "TLSSANs", "[file ten twenty a b]", "--tls-san"},
		{"", "MUSTER_TLS_SAN=var", "tls-san", "TLSSANs", "[var]", "MUSTER_TLS_SAN"},
		{"--tls-san a", "MUSTER_TLS_SAN=var", "tls-san", "TLSSANs", "[a]", "--tls-san"},
		{"", "", "node-label", "NodeLabels", "map[ten:1]", "config.yaml.d/10.yaml:3"},
		{"", "", "cluster-domain", "ClusterDomain", "cluster.local", "default"},
		{"-i 192.0.2.2", "", "node-ip", "NodeIPs", "[192.0.2.2]", "--node-ip"},
		{"-s a -s b", "", "server", "Servers", "[a:6443 b:6443]", "--server"},
		{"", "MUSTER_URL=a MUSTER_SERVER=a", "server", "Servers", "[a:6443]", "MUSTER_SERVER"},
		{"", "", "token", "Token", "filed", "config.yaml.d/10.yaml:4"},
		{"-t flag", "MUSTER_TOKEN_FILE=absent", "token", "Token", "flag", "--token"},
		{"", "K3S_TOKEN=k3s MUSTER_TOKEN_FILE=secret", "token", "Token", "filed", "MUSTER_TOKEN_FILE"},
		{"-c secret.yaml", "", "node-name", "NodeName", "other", "secret.yaml.d/a.yaml:1"},
	} {
		dropIns["secret.yaml.d/a.yaml"] = "node-name: other"
		c := input{args: words(test.args), env: words(test.env), file: file, files: dropIns}.mustLoad(t)
		if got := field(c, test.field); got != test.want || c.Origin(test.key) != test.origin {
			t.Errorf("%+v: got %s from %s", test, got, c.Origin(test.key))
		}
	}
}

func TestAccepted(t *testing.T) {
	for _, in := range []input{
		{file: "cluster-init: true\nsecrets-encryption: true\nflannel-backend: vxlan\ndisable: [traefik, servicelb]\ndocker: false"},
		{args: words("--cluster-init --secrets-encryption --flannel-backend=vxlan --disable traefik,servicelb")},
		{file: "cluster-init: false\nserver: s1"},
		{file: "cluster-init: true\nserver: ''\nnode-label:\n#  - a=b\n"},
		{env: words("MUSTER_SERVICE_HOST=a MUSTER_PORT=b MUSTER_SERVER_PORT=c MUSTER_PORT_80_TCP=d MUSTER_TEST_TOKEN=e MUSTER_VERSION=f =g")},
		{scope: Agent, env: words("K3S_KUBECONFIG_MODE=644")},
		{scope: Doctor, file: "tls-san: a\nnode-taint: a:NoSchedule", args: words("--node-name a -t b")},
		{scope: Local, file: "token-file: /deleted/after/the/join"},
	} {
		if c, err := in.load(t); err != nil || c == nil {
			t.Errorf("%+v: %v", in, err)
		}
	}
}

func TestRefused(t *testing.T) {
	manyDropIns := map[string]string{}
	for i := range maxDropIns + 1 {
		manyDropIns[fmt.Sprintf("config.yaml.d/%d.yaml", i)] = ""
	}
	for _, test := range []struct {
		in   input
		want string // every part between bars is shown
	}{
		{input{file: "# a\r\n# b\r\nnode-nmae: a\r\n"}, "config.yaml:3|node-nmae|did you mean node-name?"},
		{input{file: "node_ip: 192.0.2.1\nnodeName: a"}, "did you mean node-ip?|did you mean node-name?"},
		{input{file: "debug: true\n---\nDebug: false"}, "config.yaml:3|repeated|config.yaml:1"},
		{input{file: "agent:\n  node-name: a"}, "config.yaml:1|move node-name to the top level"},
		{input{file: "server:\n  token: a"}, "config.yaml:2|move token to the top level"},
		{input{file: "node-label:\n  a: b"}, "flat list|- 'KEY=VALUE'"},
		{input{file: "node-name: [a, b]"}, "takes one value"},
		{input{file: "node-name+: a"}, "remove the +"},
		{input{file: "- debug"}, "config.yaml:1|KEY: VALUE"},
		{input{file: "kubelet-arg:\n  - a=1\n    - b=2"}, "config.yaml:3|runs over several lines"},
		{input{file: "debug: true\nnode-name:\u00a0a"}, "config.yaml:2|no-break space"},
		{input{file: "```yaml\ndebug: true\n```"}, "config.yaml:1|code fence"},
		{input{file: "config: other.yaml"}, "cannot name another"},
		{input{file: "token: #hash"}, "token has no value|quotes"},
		{input{file: "token: caf\xe9"}, "not UTF-8"},
		{input{file: "d\x00e\x00"}, "not a text file"},
		{input{file: "tls-san:\n  - a\n  - https://b"}, "config.yaml:3|https://b|no scheme"},
		{input{file: "tls-san: &a [*a]"}, "alias"},
		{input{file: "cluster-cidr: 10.42.0.1/16"}, "config.yaml:1|did you mean 10.42.0.0/16?"},
		{input{file: "service-cidr: 10.43.0.0/33"}, "10.43.0.0/33|must be a range"},
		{input{file: "service-cidr: 0.0.0.0/0"}, "routable"},
		{input{file: "write-kubeconfig-mode: 420"}, "octal"},
		{input{file: "write-kubeconfig-mode: 4644"}, "octal"},
		{input{file: "write-kubeconfig: ~/.kube/config"}, "in full"},
		{input{file: "https-listen-port: 65536\ndebug: maybe"}, "1 to 65535|true or false"},
		{input{file: "snapshotter: overlay"}, "did you mean overlayfs?"},
		{input{file: "cluster-domain: a_b"}, "DNS name"},
		{input{file: "advertise-port: 7443"}, "advertise-port|k3s setting that Muster does not have|node-ip"},
		{input{file: "flannel-backend: wireguard\nsecrets-encryption: false\ndisable: ../a"}, "wireguard-native|only as true|name of an add-on"},
		{input{file: "cert-lifetime: 5s"}, "30s to 365d"},
		{input{scope: Backup, args: words("--etcd-s3-insecure=maybe")}, "true or false"},
		{input{file: "default-runtime: /usr/bin/crun\nsupervisor-metrics: true\netcd-expose-metrics: true"}, "not its path|metrics-address|listen-metrics-urls"},
		{input{file: "container-runtime-endpoint: tcp://a:1\nmetrics-address: 9100"}, "path of a socket|IP:PORT"},
		{input{file: "token: a\ntoken-file: b"}, "both given|config.yaml:1|config.yaml:2"},
		{input{scope: Agent, file: "tls-san: a", args: words("--cluster-init --agent-token a")}, "tls-san is a setting of servers|--cluster-init|--agent-token"},
		{input{scope: Local, args: words("--token a")}, `unknown flag "--token"`},
		{input{args: words("--tokne a")}, "did you mean --token?"},
		{input{args: words("--token")}, "needs an argument"},
		{input{args: words("--token=")}, "--token: the value is empty"},
		{input{args: words("-debug")}, "write --debug"},
		{input{args: words("-d /var/lib/muster/..")}, "reset would empty"},
		{input{args: words("-i 127.0.0.1 -i fe80::1 -i 192.0.2.1/24")}, "127.0.0.1|fe80::1|write 192.0.2.1"},
		{input{args: words("-i 192.0.2.1,192.0.2.2")}, "at most one IPv4"},
		{input{args: words("-s http://s1 -s 0.0.0.0")}, "https://|one machine"},
		{input{args: words("--node-label a --node-label a/b/c=d --node-label a=b/c")}, "KEY=VALUE|the key must|the value must"},
		{input{args: words("--node-taint a=b --node-taint a:NoShedule")}, ":EFFECT|did you mean NoSchedule?"},
		{input{args: []string{"--kubelet-arg", "max-pods 10"}}, "NAME=VALUE"},
		{input{args: words("-c absent.yaml")}, "--config: absent.yaml does not exist"},
		{input{args: words("-c b.yaml"), files: map[string]string{"b.yml": ""}}, "`mv b.yml b.yaml`"},
		{input{args: words("-c .")}, "is a directory"},
		{input{args: words("--token-file /absent/token")}, "/absent/token|no such file"},
		{input{args: words("--token-file t"), files: map[string]string{"t": " \n"}}, "the file is empty"},
		{input{env: words("MUSTER_TOKNE=a")}, "MUSTER_TOKNE|did you mean MUSTER_TOKEN?"},
		{input{env: words("MUSTER_URL=a MUSTER_SERVER=b")}, "MUSTER_URL|differs from MUSTER_SERVER"},

		{input{args: words("--token-file t"), files: map[string]string{"t": strings.Repeat("a", maxTokenFile+1)}}, "larger than 4 KiB"},
		{input{file: strings.Repeat("#", maxConfigFile+1)}, "larger than 64 KiB"},
		{input{file: "token: " + strings.Repeat("a", maxValue+1)}, "longer than 4096 bytes"},
		{input{file: "tls-san: " + strings.Repeat("a,", maxItems+1)}, "more than 256 items"},
		{input{file: "tls-san: " + strings.Repeat("[", 5000)}, "nested too deeply"},
		{input{file: strings.Repeat("- ", 5000)}, "nested too deeply"},
		{input{file: strings.Repeat("a: b\n", 5000)}, "more than 10000"},
		{input{files: manyDropIns}, "101 drop-ins"},
	} {
		shown := test.in.refusal(t)
		for part := range strings.SplitSeq(test.want, "|") {
			if !strings.Contains(shown, part) {
				t.Errorf("want %q in:\n%s", part, shown)
			}
		}
	}
}

func TestTokenFileEncodings(t *testing.T) {
	for _, content := range []string{"räck 42", "\ufeff räck 42\r\n\r\n", utf16(t, "räck 42\r\n")} {
		c := input{args: words("--token-file t"), files: map[string]string{"t": content}}.mustLoad(t)
		if c.Token.Reveal() != "räck 42" || !c.Given("token") {
			t.Errorf("%q read as %q", content, c.Token.Reveal())
		}
	}
}

func TestScheduleThatNeverComesIsAMistake(t *testing.T) {
	for schedule, mistakes := range map[string]int{"0 0 30 2 *": 1, "0 0 29 2 *": 0} {
		if c := (input{scope: Server, file: "etcd-snapshot-schedule-cron: " + schedule}).mustLoad(t); len(c.BackupMistakes) != mistakes {
			t.Errorf("the mistakes of %q are %v", schedule, c.BackupMistakes)
		}
	}
}

func TestMistakeInABackupSettingStopsNothing(t *testing.T) {
	for _, scope := range []Scope{Server, Local, Restore} {
		c := input{scope: scope, file: "etcd-snapshot-retention: 0\netcd-snapshot-schedule-cron: TZ=UTC\netcd-s3-retention: 9"}.mustLoad(t)
		if len(c.BackupMistakes) != 2 || !strings.Contains(c.BackupMistakes[0].Text(), "1 to 10000") || !strings.Contains(c.BackupMistakes[1].Text(), "after the time zone") {
			t.Errorf("the mistakes are %v", c.BackupMistakes)
		}
		if texts := c.BackupTexts(); len(texts) != 1 || texts["etcd-s3-retention"] != "9" {
			t.Errorf("the settings are %v", texts)
		}
	}
}
