package config

import (
	"testing"

	"muster/internal/state"
	"muster/internal/testkit"
)

func TestEverySettingHasOneFate(t *testing.T) {
	fates := map[string]int{}
	for _, keys := range lastings {
		for _, key := range keys {
			if fates[key]++; !IsKey(key) {
				t.Errorf("%s is no setting", key)
			}
		}
	}
	for _, s := range settings {
		if fates[s.key] != 1 {
			t.Errorf("%s is in %d of the lists that say how long a setting lasts", s.key, fates[s.key])
		}
	}
}

// startsInTurn returns the settings of the last of several starts of one server.
func startsInTurn(t *testing.T, starts ...input) (c *Config) {
	var memory state.Given
	for _, start := range starts {
		c = start.mustLoad(t)
		c.recall(Server, "config.yaml", memory)
		memory = c.Memory()
	}
	return c
}

func TestArgumentsNeverLapseUnlessTheyAreTakenOut(t *testing.T) {
	typed, written, bare := input{args: words("--kube-apiserver-arg audit-log-path=/a")}, input{file: "kube-apiserver-arg: audit-log-path=/a"}, input{}
	for name, c := range map[string]struct {
		starts []input
		want   []string
	}{
		"a flag":                 {[]input{typed, bare, bare}, words("audit-log-path=/a")},
		"a variable":             {[]input{{env: words("MUSTER_KUBE_APISERVER_ARG=audit-log-path=/a")}, bare}, words("audit-log-path=/a")},
		"a flag, repeated":       {[]input{typed, typed}, words("audit-log-path=/a")},
		"a flag, changed":        {[]input{typed, {args: words("--kube-apiserver-arg audit-log-path=/b")}, bare}, words("audit-log-path=/b")},
		"a flag, and another":    {[]input{typed, {args: words("--kube-apiserver-arg v=2")}}, words("v=2 audit-log-path=/a")},
		"a flag, ended":          {[]input{typed, {args: words("--kube-apiserver-arg NONE")}, bare}, nil},
		"a line, taken out":      {[]input{written, bare}, nil},
		"a flag that was a line": {[]input{typed, written, bare}, nil},
	} {
		t.Run(name, func(t *testing.T) { testkit.Equal(t, startsInTurn(t, c.starts...).APIServerArgs, c.want) })
	}
}

func TestLinesOfAFileThatIsNoLongerReadAreRemembered(t *testing.T) {
	first, second := input{file: "kubelet-arg: max-pods=50\netcd-snapshot-dir: /mnt/backups"}.mustLoad(t), input{}.mustLoad(t)
	first.recall(Server, "/opt/site.yaml", state.Given{})
	second.recall(Server, DefaultFile, first.Memory())
	testkit.Equal(t, second.KubeletArgs, words("max-pods=50"))
	testkit.Equal(t, second.SnapshotDir, "/mnt/backups")
	testkit.Equal(t, second.Recalled(), Values{"kubelet-arg": {"max-pods"}})
}

func TestProtectionReturnsWhenItsLineIsTakenOut(t *testing.T) {
	for line, key := range map[string]string{
		"disable-network-policy: true": disableNetworkPolicy, "disable: network-policy": disableNetworkPolicy,
		"routed-networks: 192.0.2.0/24": "routed-networks", "etcd-disable-snapshots: true": "etcd-disable-snapshots",
	} {
		written := input{file: line}
		testkit.Equal(t, startsInTurn(t, written, written).Memory().Withdrawn, nil)
		testkit.Equal(t, startsInTurn(t, written, input{}).Memory().Withdrawn, []string{key})
		// The start in between may have ended before it reached the roster.
		testkit.Equal(t, startsInTurn(t, written, input{}, input{}).Memory().Withdrawn, []string{key})
		testkit.Equal(t, startsInTurn(t, written, input{}, written).Memory().Withdrawn, nil)
	}
}

func TestWhatAServerInherits(t *testing.T) {
	first := input{args: words("--kube-apiserver-arg audit-log-path=/a --kube-apiserver-arg advertise-address=192.0.2.1 --kube-apiserver-arg v=4 --etcd-arg quota-backend-bytes=9 --kubelet-arg max-pods=5")}.mustLoad(t).Arguments()
	second := Values{APIServerArg: words("audit-log-path=/b enable-admission-plugins=AlwaysPullImages =malformed")}
	for args, want := range map[string]Values{
		"":                                       {APIServerArg: words("audit-log-path=/a enable-admission-plugins=AlwaysPullImages"), EtcdArg: words("quota-backend-bytes=9")},
		"--kube-apiserver-arg audit-log-path=/c": {APIServerArg: words("enable-admission-plugins=AlwaysPullImages"), EtcdArg: words("quota-backend-bytes=9")},
		"--kube-apiserver-arg none":              {EtcdArg: words("quota-backend-bytes=9")},
	} {
		testkit.Equal(t, input{args: words(args)}.mustLoad(t).Lacking(first, second), want)
	}
}

func TestWhichArgumentsNameAFile(t *testing.T) {
	for argument, want := range map[string]bool{"audit-policy-file=/etc/a.yaml": true, "authentication-config=/a": true, "audit-log-path=/a": false, "runtime-config=api/all=true": false} {
		_, names := FileIn(argument)
		testkit.Equal(t, names, want)
	}
}
