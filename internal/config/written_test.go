package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"muster/internal/testkit"
)

func FuzzDropInKeepsItsText(f *testing.F) {
	for _, text := range []string{"0123", "null", `it's "$HOME" #1: \n`, "a\tb\nc\u2028<&>", "*", "é\u00a0𝄞\x7f", "```"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if text = strings.TrimSpace(text); text == "" || len(text) > maxValue || strings.ContainsRune(text, utf8.RuneError) {
			return
		}
		path, values := filepath.Join(t.TempDir(), "drop-in.yaml"), Values{"token": {text}, "kubelet-arg": {"a=b", text}}
		testkit.OK(t, os.WriteFile(path, []byte(values.DropIn("note")), 0o600))
		testkit.Equal(t, testkit.Must(ReadValues(path)), values)
	})
}

func TestALaterSecretReplacesAnEarlierInEitherForm(t *testing.T) {
	testkit.Equal(t, Values{"token": {"a"}, "debug": {"true"}}.With(Values{"token-file": {"/b"}}), Values{"token-file": {"/b"}, "debug": {"true"}})
	testkit.Equal(t, Values{"token-file": {"/b"}}.With(Values{"token": {"a"}}), Values{"token": {"a"}})
}

func TestALaterArgumentLeavesThoseOfOtherNames(t *testing.T) {
	earlier := Values{APIServerArg: {"audit-log-path=/a", "v=2"}}
	testkit.Equal(t, earlier.With(Values{APIServerArg: {"--v=4"}}), Values{APIServerArg: {"audit-log-path=/a", "--v=4"}})
	testkit.Equal(t, earlier.With(Values{APIServerArg: {"None", "v=4"}}), Values{APIServerArg: {"None", "v=4"}})
}

func TestCheckSaysWhatCarriesOverFromK3s(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	testkit.OK(t, os.WriteFile(path, []byte("token-file: /elsewhere\r\nsecrets-encryption: true\r\ndatastore-endpoint: mysql://u:hush@db\r\nflannel-iface: eth1\r\ntls-sam: a\r\n"), 0o600))
	_, verdicts, problems := Check(path, Server, false)
	testkit.Equal(t, verdicts, []Verdict{
		{"token-file", path + ":1", "carries over"}, {"secrets-encryption", path + ":2", "not needed"}, {"datastore-endpoint", path + ":3", "refused"}, {"flannel-iface", path + ":4", "carries over"},
	})
	testkit.Contains(t, testkit.JSON(problems), "did you mean tls-san?", "its own etcd")
	testkit.Omits(t, testkit.JSON(problems), "hush")
}

func TestShowHidesSecrets(t *testing.T) {
	for key, text := range map[string]string{"token": "hush", "etcd-s3-secret-key": "hush", "kubelet-arg": "password=hush", "cluster-proxy": "http://u:hush@proxy:1"} {
		shown := testkit.JSON(testkit.Must(Parse(key, text)).Show())
		testkit.Contains(t, shown, `"key":"`+key, "(hidden)", `"origin":"default"`)
		testkit.Omits(t, shown, "hush")
	}
}
