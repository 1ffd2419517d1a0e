package identity

import (
	"strings"
	"testing"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestOnlyAFailingComponentsArgumentsAreSuspected(t *testing.T) {
	recalled := config.Values{config.APIServerArg: {"audit-log-path"}, config.EtcdArg: {"mistyped"}}
	fails := func(name string) []*finding.Finding {
		return []*finding.Finding{finding.New(finding.ComponentFailing, "%s keeps exiting", name)}
	}
	testkit.Equal(t, suspectArguments(recalled, fails("kubelet")), nil)
	fix := suspectArguments(recalled, fails("etcd")).Fix
	if !strings.Contains(fix, "--etcd-arg none") || strings.Contains(fix, config.APIServerArg) {
		t.Errorf("the fix is %q", fix)
	}
}
