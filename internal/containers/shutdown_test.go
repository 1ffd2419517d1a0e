package containers

import (
	"encoding/json"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"muster/internal/testkit"
)

func TestPodsStopBeforeWhatTheyNeed(t *testing.T) {
	const claim = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~csi/pvc-1/mount"
	for name, c := range map[string]struct {
		namespace   string
		hostNetwork bool
		paths       []string
		want        wave
	}{
		"an application":                   {"shop", false, []string{"/var/lib/kubelet/pods/1/etc-hosts", "/var/lib/muster/storage/x"}, applications},
		"one with a device":                {"home", true, []string{"/dev/ttyUSB0"}, applications},
		"one with all devices and a claim": {"home", true, []string{"/dev", claim}, applications},
		"a system pod with a claim":        {"kube-system", false, []string{claim}, applications},
		"a DNS server":                     {"kube-system", false, nil, providers},
		"a storage engine":                 {"storage", false, []string{"/"}, providers},
		"a CSI driver":                     {"storage", true, []string{"/var/lib/kubelet/plugins_registry/"}, hostProviders},
		"a CNI":                            {"net", true, []string{"/etc/cni/net.d"}, hostProviders},
	} {
		var mounts []*cri.Mount
		for _, path := range c.paths {
			mounts = append(mounts, &cri.Mount{HostPath: path})
		}
		testkit.Equal(t, []any{name, waveOf(c.namespace, c.hostNetwork, c.paths, mounts)}, []any{name, c.want})
	}
}

func TestHTTPHookGoesWhereTheKubeletWouldSendIt(t *testing.T) {
	for text, want := range map[string]string{
		`{"port": 81}`: "http://[fd42::5]:81/ ",
		`{"port": "admin", "path": "quit?now=1", "scheme": "HTTPS"}`:                            "https://[fd42::5]:9000/quit?now=1 ",
		`{"port": 81, "host": "192.0.2.9", "httpHeaders": [{"name": "host", "value": "shop"}]}`: "http://192.0.2.9:81/ shop",
	} {
		var h httpHook
		testkit.OK(t, json.Unmarshal([]byte(text), &h))
		request := testkit.Must(h.request(t.Context(), "fd42::5", `[{"name": "admin", "containerPort": 9000}]`))
		testkit.Equal(t, request.URL.String()+" "+request.Host, want)
	}
}
