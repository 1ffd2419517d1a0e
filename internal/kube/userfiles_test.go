package kube

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "user.yaml")
	testkit.OK(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestKubeletsFileIsLaidOverMusters(t *testing.T) {
	for _, text := range []string{"maxPods: 250\nevictionHard: {memory.available: 1Gi}\n", "\ufeffmaxPods: 250  \r\nevictionHard:\r\n  memory.available: 1Gi\r\nport: 10250\r\n"} {
		users := testkit.Must(kubeletFile([]string{"config=" + fileWith(t, text)}))
		testkit.HasJSON(t, testkit.JSON(overlaid(Kubelet{}.config(), users)),
			`{"kind": "KubeletConfiguration", "maxPods": 250, "registerNode": false, "evictionHard": {"memory.available": "1Gi", "nodefs.available": "500Mi"}}`)
	}
}

func TestUsersFilesAreCheckedBeforeAStart(t *testing.T) {
	for want, cfg := range map[string]config.Config{
		"sets healthzPort":                      {KubeletArgs: []string{"config=" + fileWith(t, "healthzPort: 1")}},
		"sets authentication.x509.clientCAFile": {KubeletArgs: []string{"config=" + fileWith(t, "authentication: {x509: {clientCAFile: /ca}}")}},
		"use node-taint":                        {KubeletArgs: []string{"config=" + fileWith(t, "registerWithTaints: []")}},
		"not a mapping":                         {SchedulerArgs: []string{"config=" + fileWith(t, "- a")}},
		"the type RBAC":                         {APIServerArgs: []string{"authorization-config=" + fileWith(t, "authorizers: [{type: Node}]")}},
	} {
		testkit.Contains(t, finding.From(CheckArgumentFiles(&cfg)).Text(), "config-invalid", want)
	}
	missing := []string{"config=/no/such/file"}
	testkit.OK(t, CheckArgumentFiles(&config.Config{KubeletArgs: missing}))
	testkit.Code(t, CheckArgumentFilesNow(&config.Config{KubeletArgs: missing}), finding.ConfigInvalid)
	testkit.Code(t, testkit.Err(kubeletFile(missing)), finding.ConfigInvalid)
}

func apiArguments(t *testing.T, guards roster.Guards, arguments ...string) string {
	c := ControlPlane{
		Cache: Cache{Paths: state.Paths{Data: "/data", Run: "/run"}}, Self: roster.Peer{Machine: rostertest.Agent("").Machine}, Settings: settings,
		Guards: func() roster.Guards { return guards }, APIServerArgs: arguments,
	}
	args, _, err := c.apiArguments("unix:///etcd")
	testkit.OK(t, err)
	return strings.Join(args, " ")
}

func TestUsersArgumentsLeaveTheAPIServerWhatTheClusterNeeds(t *testing.T) {
	testkit.Contains(t, apiArguments(t, roster.Guards{}, "enable-admission-plugins=AlwaysPullImages", "service-account-issuer=https://id.example"),
		"--enable-admission-plugins=AlwaysPullImages", "--enable-admission-plugins=NodeRestriction", "--service-account-issuer=https://id.example --", "--service-account-issuer=https://kubernetes.default")
	testkit.Contains(t, apiArguments(t, roster.Guards{}, "authentication-config="+fileWith(t, "jwt: []")), "--anonymous-auth=false")
	testkit.Omits(t, apiArguments(t, roster.Guards{OIDC: "client-id=a"}, "authentication-config="+fileWith(t, "anonymous: {enabled: false}"), "authorization-config=/a"),
		"--anonymous-auth", "--authorization-mode", "--oidc")
}

func TestGuardsBecomeFlagsUnlessTheyAreOff(t *testing.T) {
	on := roster.Guards{Audit: roster.AuditRequest, PodSecurity: "baseline", OIDC: "client-id=a,groups-claim=roles", OIDCAuthority: "PEM"}
	testkit.Contains(t, apiArguments(t, on), "--audit-log-path=/data/logs/audit.log", "--admission-control-config-file", "--oidc-groups-claim=roles", "--oidc-groups-prefix=oidc:", "--oidc-ca-file")
	testkit.Omits(t, apiArguments(t, roster.Guards{Audit: "none", PodSecurity: "none", OIDC: "none"}), "--audit", "--admission-control", "--oidc")
	testkit.Code(t, ControlPlane{APIServerArgs: []string{"admission-control-config-file=/a"}}.Overridden(on), finding.SettingConflict)
	testkit.OK(t, ControlPlane{APIServerArgs: []string{"admission-control-config-file=/a"}}.Overridden(roster.Guards{}))
}

func TestUsersEncryptionStillReadsWhatMustersKeyWrote(t *testing.T) {
	own := object{"secretbox": "ours"}
	for text, want := range map[string]string{
		"resources: [{resources: [secrets], providers: [{kms: a}]}]":    `[{"providers":[{"kms":"a"},{"secretbox":"ours"}],"resources":["secrets"]}]`,
		"resources: [{resources: [configmaps], providers: [{kms: a}]}]": `[{"providers":[{"kms":"a"}],"resources":["configmaps"]},{"providers":[{"secretbox":"ours"},{"identity":{}}],"resources":["secrets"]}]`,
	} {
		testkit.Equal(t, testkit.JSON(encryption(own, testkit.Must(readUserFile("", fileWith(t, text))))["resources"]), want)
	}
	testkit.Equal(t, testkit.JSON(encryption(own, nil)["resources"]), `[{"providers":[{"secretbox":"ours"}],"resources":["secrets"]}]`)
}
