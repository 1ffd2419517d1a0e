package migrate

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"muster/internal/finding"
	"muster/internal/testkit"
)

// Machines have these files as their way back, so the texts must never be edited.
const (
	journalOfFormat1 = `{"format": 1, "id": "m", "step": "kept-aside", "undoing": true,
		"options": {"from": "/etc/rancher/k3s/k3s.yaml", "nodes": {"one": "n1"}, "skip": ["node/two"], "newServiceAddresses": true},
		"node": "one", "follows": true, "old": {"name": "k3s", "service": "k3s-agent"}, "arguments": "[]", "k3sDataDir": "/data/k3s",
		"podRanges": ["10.42.0.0/24"], "files": ["/etc/muster/registries.yaml"]}`
	savedOfFormat1 = `{"format": 1, "snapshot": {"server": "https://192.0.2.1:6443", "kubernetes": "v1.30.2", "lists": [
			{"resource": {"group": "example.test", "version": "v1", "name": "widgets", "kind": "Widget", "custom": true, "hasStatus": true},
			"items": [{"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "hunter2"}}]}]},
		"ground": {"self": "one", "newNodes": ["n1"], "written": {"debug": ["true"]}, "typed": {"node-label": ["a=b"]}, "folders": {"n1": {"volumes": "/v", "images": "/i"}}}}`
)

func TestFormat1AlwaysLoads(t *testing.T) {
	var j journal
	testkit.OK(t, json.Unmarshal([]byte(journalOfFormat1), &j))
	testkit.HasJSON(t, testkit.JSON(j), journalOfFormat1)
	testkit.Equal(t, testkit.JSON(steps), `["begun","stopping","stopped","copied","retiring","kept-aside","retired","installed","loading","loaded","releasing","done"]`)

	path, keyPath, key := filepath.Join(t.TempDir(), "saved"), filepath.Join(t.TempDir(), "key"), testkit.Must(age.GenerateX25519Identity())
	file := testkit.Must(os.Create(path))
	sealed := testkit.Must(age.Encrypt(file, key.Recipient()))
	packed := gzip.NewWriter(sealed)
	testkit.OK(t, cmp.Or(testkit.Err(packed.Write([]byte(savedOfFormat1))), packed.Close(), sealed.Close(), file.Close(), os.WriteFile(keyPath, []byte(key.String()), 0o600)))
	testkit.HasJSON(t, testkit.JSON(testkit.Must(readSaved(path, keyPath))), savedOfFormat1)
}

func TestSavedClusterOpensWholeAndOnlyWithItsKey(t *testing.T) {
	dir := t.TempDir()
	path, keyPath, otherKey := filepath.Join(dir, "saved"), filepath.Join(dir, "key"), filepath.Join(dir, "other")
	old := saved{Format: format, Snapshot: sketched("Secret shop/password {data: {a: aHVudGVyMg==}}")}
	testkit.OK(t, cmp.Or(old.write(path, otherKey), old.write(path, keyPath)))
	testkit.Equal(t, testkit.JSON(testkit.Must(readSaved(path, keyPath))), testkit.JSON(old))
	testkit.Code(t, testkit.Err(readSaved(path, otherKey)), finding.StateDamaged)
	testkit.OK(t, os.Truncate(path, testkit.Must(os.Stat(path)).Size()-1))
	testkit.Code(t, testkit.Err(readSaved(path, keyPath)), finding.StateDamaged)
}

func TestOptionsOfARerun(t *testing.T) {
	early := &journal{Step: begun, Options: Options{From: "/old", Nodes: map[string]string{"one": "n1", "two": "n1"}, Skip: []string{"b"}, NewServiceAddresses: true}}
	testkit.OK(t, early.takeOptions(Options{Nodes: map[string]string{"two": "n2"}, Skip: []string{"a"}}))
	testkit.Equal(t, early.Options, Options{From: "/old", Nodes: map[string]string{"one": "n1", "two": "n2"}, Skip: []string{"a", "b"}, NewServiceAddresses: true})
	testkit.OK(t, early.takeOptions(Options{From: "/other"}))
	testkit.Equal(t, early.Options, Options{From: "/other"})

	j := &journal{Step: stopped, Options: Options{From: "/old", Nodes: map[string]string{"one": "n1"}, Skip: []string{"b"}}}
	testkit.Code(t, j.takeOptions(Options{From: "/other"}), finding.ConfigInvalid)
	testkit.Code(t, j.takeOptions(Options{Nodes: map[string]string{"one": "n2"}}), finding.ConfigInvalid)
	testkit.OK(t, j.takeOptions(Options{From: "/old", Skip: []string{"a", "b"}}))
	testkit.Equal(t, j.Options, Options{From: "/old", Nodes: map[string]string{"one": "n1"}, Skip: []string{"a", "b"}})
}
