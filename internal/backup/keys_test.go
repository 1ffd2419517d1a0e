package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	keys := testkit.Must(NewKey())
	text, word := keys.Text(ownCluster), keys[0].String()
	for name, saved := range map[string]string{
		"as printed":    text,
		"CRLF and BOM":  "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"by PowerShell": testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)),
		"lower case":    strings.ToLower(text),
		"quoted":        `  "` + word + `" `,
		"as JSON":       testkit.JSON(map[string]string{"key": text}),
		"twice":         text + text,
	} {
		if read, err := ParseKeys([]byte(saved), name); err != nil || read.Text(ownCluster) != text {
			t.Errorf("%s: got %v, %v", name, read, err)
		}
	}
	for saved, cause := range map[string]string{"": "no recovery key", keys.Recipient(): "no recovery key", word[:60]: "cut short", word[:40] + "\n" + word[40:]: "split"} {
		_, err := ParseKeys([]byte(saved), "the file")
		testkit.Code(t, err, finding.RecoveryKeyWrong)
		testkit.Contains(t, err.Error(), cause)
		testkit.Omits(t, finding.From(err).Text(), word[16:40])
	}
	_, err := ReadKeyFile(word)
	testkit.Code(t, err, finding.ConfigInvalid)
	testkit.Omits(t, finding.From(err).Text()+fmt.Sprint(keys), word)
	testkit.Code(t, testkit.Err(ReadKeyFile("/dev/zero")), finding.RecoveryKeyWrong)
}

func TestAMachineNeverLosesAKey(t *testing.T) {
	paths := state.NewPaths(t.TempDir())
	first, second, foreign := testkit.Must(NewKey()), testkit.Must(NewKey()), testkit.Must(NewKey())
	testkit.OK(t, SaveKeys(paths, ownCluster, first))
	testkit.OK(t, SaveKeys(paths, ownCluster, second))
	testkit.OK(t, SaveKeys(paths, ownCluster, first))
	testkit.OK(t, SaveKeys(paths, otherCluster, foreign))
	testkit.Equal(t, ClusterKeys(paths, ownCluster).Text(""), second.Merge(first).Text(""))
	testkit.Equal(t, len(AllKeys(paths)), 3)

	damaged := foreign[0].String()[:70]
	testkit.OK(t, os.WriteFile(KeyFileOf(paths, otherCluster), []byte(damaged), 0o600))
	testkit.OK(t, SaveKeys(paths, otherCluster, first))
	kept := testkit.Must(filepath.Glob(KeyFileOf(paths, otherCluster) + ".damaged-*"))
	testkit.Equal(t, string(testkit.Must(os.ReadFile(kept[0]))), damaged)
}

func FuzzParseKeys(f *testing.F) {
	f.Add([]byte(testkit.Must(NewKey()).Text(ownCluster)))
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, err := ParseKeys(data, "the file")
		if err != nil {
			testkit.Code(t, err, finding.RecoveryKeyWrong)
			return
		}
		testkit.Equal(t, testkit.Must(ParseKeys([]byte(keys.Text("")), "")).Text(""), keys.Text(""))
	})
}
