package policy

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"muster/contract"
)

const sampleNote = `{
	"cniArgs": [["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", "web-n1"], ["K8S_POD_UID", "0a1b"]],
	"capabilityArgs": {"io.kubernetes.cri.pod-annotations": {"kubernetes.io/config.source": "file"}},
	"result": {
		"interfaces": [{"name": "muster0", "mac": "02:00:00:00:00:01"}, {"name": "veth12ab34cd"}, {"name": "eth0", "mac": "02:00:00:00:00:03", "sandbox": "/run/netns/x"}],
		"ips": [{"address": "10.42.1.2/24"}, {"address": "fd42:0:0:1::2/64"}]
	}
}`

func TestDecodeSandbox(t *testing.T) {
	got, err := decodeSandbox(strings.NewReader(sampleNote))
	want := sandbox{"shop", "web-n1", "0a1b", true, "veth12ab34cd", []byte{2, 0, 0, 0, 0, 3}, samplePod(1, 2, "", nil).Addresses}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzSandboxIsFitForRules(f *testing.F) {
	for _, seed := range []string{sampleNote, strings.Replace(sampleNote, "12ab34cd", `\" drop`, 1), strings.Replace(sampleNote, "10.42.1.2/24", "", 1), "{}"} {
		f.Add(seed)
	}
	plain := regexp.MustCompile(`^[0-9a-z:.]+$`)
	f.Fuzz(func(t *testing.T, note string) {
		s, err := decodeSandbox(strings.NewReader(note))
		for _, address := range s.addresses {
			if err == nil && !plain.MatchString(s.link+s.mac.String()+address.String()) {
				t.Errorf("%+v was accepted", s)
			}
		}
	})
}

func TestAnAddressGoesToItsLatestHolder(t *testing.T) {
	reused := samplePod(1, 2, "shop", nil)
	got := latestHolders(sandboxesOf(reused, samplePod(1, 3, "shop", nil), reused))
	if len(got[0].addresses) != 0 || len(got[1].addresses) != 2 || len(got[2].addresses) != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestAPodWaitsUntilItIsProtected(t *testing.T) {
	s := sandbox{namespace: "shop", link: "veth1"}
	current := []networkingv1.NetworkPolicy{{ObjectMeta: metav1.ObjectMeta{UID: "deny", Generation: 2}}}
	with := func(policies ...policy) *world { return &world{Policies: policies} }
	deny, outdated := policy{Namespace: "shop", UID: "deny", Generation: 2}, policy{Namespace: "shop", UID: "deny", Generation: 1}
	for name, c := range map[string]struct {
		round   round
		current []networkingv1.NetworkPolicy
		starts  bool
	}{
		"no policy, and nothing seen yet": {round{}, nil, true},
		"a policy, and nothing seen yet":  {round{}, current, false},
		"a policy not seen yet":           {round{world: with()}, current, false},
		"an edit not seen yet":            {round{world: with(outdated)}, current, false},
		"a deletion not seen yet":         {round{world: with(deny, policy{Namespace: "shop", UID: "allow"})}, current, false},
		"caught up":                       {round{world: with(deny, policy{Namespace: "other"})}, current, true},
		"labels unknown":                  {round{world: with(deny), judgements: []judgement{{sandbox: s, unknown: true}}}, current, false},
		"another's labels unknown":        {round{world: with(deny), judgements: []judgement{{unknown: true}}}, current, true},
		"others' rules refused":           {round{world: with(policy{Namespace: "other"}), err: errors.New("nft")}, nil, true},
		"rules refused":                   {round{world: with(deny), err: errors.New("nft")}, current, false},
	} {
		if err := c.round.protects(s, c.current); (err == nil) != c.starts {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestStaticPodsAreFoundInTheirFiles(t *testing.T) {
	config := contract.PolicyConfig{Node: "n1", StaticPods: t.TempDir()}
	const manifest = "\ufeffkind: Pod\r\nmetadata:\r\n  name: web\r\n  namespace: shop\r\n  labels: {role: ROLE}\r\nspec:\r\n  containers: [{ports: [{name: http, containerPort: 80}]}]\r\n"
	for name, content := range map[string]string{".web.yaml.swp": manifest, "broken": "{", "web.yaml": manifest, "web.yaml.bak": manifest} {
		if err := os.WriteFile(filepath.Join(config.StaticPods, name), []byte(strings.Replace(content, "ROLE", name, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pods := staticPods(config, []sandbox{{namespace: "shop", name: "web-n1", uid: "static", static: true}, {namespace: "shop", name: "web-n1", uid: "namesake"}})
	want := pod{Namespace: "shop", UID: "static", Labels: labels.Set{"role": "web.yaml"}, Ports: []namedPort{{"http", "TCP", 80}}}
	if len(pods) != 2 || !reflect.DeepEqual(pods[1], want) {
		t.Errorf("got %+v", pods)
	}
}

func TestMemory(t *testing.T) {
	config := contract.PolicyConfig{RunFile: filepath.Join(t.TempDir(), "run"), DataFile: filepath.Join(t.TempDir(), "data")}
	w := world{
		Policies: []policy{parsePolicy(t, "{policyTypes: [Egress], egress: [{}, {ports: [{port: dns}]}]}")}, Pods: []pod{samplePod(2, 2, "shop", nil)},
		Servers: []netip.AddrPort{netip.MustParseAddrPort("[fd00::1]:6443")},
	}
	if err := remember(config, w); err != nil || !reflect.DeepEqual(recall(config), &w) {
		t.Errorf("after a restart: got %+v, %v", recall(config), err)
	}
	w.Pods = nil
	if err := os.WriteFile(config.RunFile, []byte(`{"version": 2}`), 0o600); err != nil || !reflect.DeepEqual(recall(config), &w) {
		t.Errorf("with only the lasting copy: got %+v, %v", recall(config), err)
	}
	if err := remember(config, world{}); err != nil || recall(config) != nil {
		t.Errorf("with no policy left: got %+v, %v", recall(config), err)
	}
}
