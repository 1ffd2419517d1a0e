package monitoring

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/kube"
	"muster/internal/kube/kubetest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestServicesTakeTheChartsLabelsAndGoWhenSwitchedOff(t *testing.T) {
	const services, endpoints = "/api/v1/namespaces/kube-system/services", "/api/v1/namespaces/kube-system/endpoints"
	api := &kubetest.API{}
	members, _ := rostertest.Servers("a b")
	for i, member := range members.Servers() {
		member.PodCIDRs, member.NoPods = rostertest.Prefixes("10.42.7.0/24"), i == 1
		member.Addresses = rostertest.Addresses("192.0.2.9")
	}
	s := &Services{Client: api.Client()}
	api.Write(services+"/mon-scheduler", `{"metadata": {"labels": {"jobLabel": "kube-scheduler", "app": "x-kube-scheduler", "release": "mon"}}, "spec": {"selector": {"component": "kube-scheduler"}}}`)
	api.Write(services+"/mon-etcd", `{"metadata": {"labels": {"jobLabel": "kube-etcd", "app": "x-kube-etcd", "release": "mon"}}, "spec": {}}`)
	testkit.OK(t, s.Sync(t.Context(), members))
	testkit.HasJSON(t, testkit.JSON(api.Get(services+"/muster-kube-scheduler")), `{"metadata": {"labels": {"app": "x-kube-scheduler", "release": "mon"}}}`)
	testkit.Omits(t, testkit.JSON(api.Get(services+"/muster-kube-etcd")), "release")
	testkit.Contains(t, testkit.JSON(api.Get(endpoints+"/muster-kube-etcd")), headlessLabel, "10.42.7.1", members.Servers()[1].Addresses[0].String())
	testkit.Omits(t, testkit.JSON(api.Get(endpoints+"/muster-coredns")), members.Servers()[1].Addresses[0].String())

	members.Cluster.Settings.Disabled = []string{roster.ComponentMetrics}
	testkit.OK(t, s.Sync(t.Context(), members))
	testkit.Equal(t, api.Fields(services, "", "metadata.name"), []string{"mon-scheduler", "mon-etcd"})
}

func TestGatekeeperAsksOnceAMinuteAndLimitsStrangers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reviews, allowed := 0, `true`
		g := NewGatekeeper(testkit.Must(kube.NewClient("https://api.test", roundTripper(func(r *http.Request) (*http.Response, error) {
			body, reply := string(testkit.Must(io.ReadAll(r.Body))), `{"status": {"allowed": `+allowed+`}}`
			if strings.HasSuffix(r.URL.Path, "tokenreviews") {
				reviews, reply = reviews+1, `{"status": {"authenticated": `+map[bool]string{true: "true", false: "false"}[strings.Contains(body, "good")]+`}}`
			}
			return &http.Response{StatusCode: http.StatusCreated, Body: io.NopCloser(strings.NewReader(reply))}, nil
		}))))
		admit := func(token string) int { return g.Admit(t.Context(), token) }
		testkit.Equal(t, []int{admit(""), admit("bad"), admit("good"), admit("good"), reviews}, []int{401, 401, 200, 200, 2})
		time.Sleep(admittedFor)
		for range reviewsPerSecond {
			admit("bad")
		}
		testkit.Equal(t, []int{admit("bad"), admit("good")}, []int{429, 200})
		allowed = "false"
		time.Sleep(admittedFor)
		testkit.Equal(t, admit("good"), 403)
	})
}

func TestUsersAddressIsTakenAsTheComponentWouldTakeIt(t *testing.T) {
	for arguments, want := range map[string]string{"v=2": "", "bind-address=0.0.0.0": "0.0.0.0:10259", "secure-port=1": "127.0.0.1:1", "bind-address=:: secure-port=0": ""} {
		at, asked := components[1].askedFor(strings.Fields(arguments))
		testkit.Equal(t, asked, want != "")
		if asked {
			testkit.Equal(t, at, netip.MustParseAddrPort(want))
		}
	}
}
