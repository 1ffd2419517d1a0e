package cli

import (
	"strings"
	"testing"
)

func TestWhatTheProcessListShows(t *testing.T) {
	for typed, want := range map[string]string{
		"agent --token SECRET --node-name a1":              "agent --token=(hidden) --node-name=a1",
		"agent -tSECRET":                                   "agent --token=(hidden)",
		"--token SECRET agent":                             "agent --token=(hidden)",
		"server --debug --agent-token=SECRET":              "server --debug=true --agent-token=(hidden)",
		"server --etcd-s3-secret-key SECRET":               "server --etcd-s3-secret-key=(hidden)",
		"install agent -t SECRET --timeout 1m":             "install --token=(hidden) --timeout=1m agent",
		"rejoin --cluster-proxy http://me:SECRET@proxy:80": "rejoin --cluster-proxy=(hidden)",
		"doctor --token SECRET":                            "doctor --token=(hidden)",
		"token revoke SECRET":                              "token revoke (hidden)",
		"config set etcd-s3-secret-key SECRET":             "config set etcd-s3-secret-key (hidden)",
		"agent --token-file /etc/muster/secret":            "",
		"kubectl get pods -t x":                            "",
		"agent --no-such-flag":                             "",
		"":                                                 "",
	} {
		shown, hides := withoutSecrets(newRoot(), strings.Fields(typed))
		if hides != (want != "") || hides && strings.Join(shown, " ") != want {
			t.Errorf("%q shows as %q (hiding: %v), want %q", typed, shown, hides, want)
		}
	}
}
