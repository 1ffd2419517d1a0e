package harness

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
)

// needNoStory matches the commands that only show something, those that need a real host, and the lab's own.
var needNoStory = regexp.MustCompile(`\.CommandLine\(|finding\.Command\("(modprobe|make|ssh|ssh-keygen|muster", "(status|doctor|crictl|config", "show|volume", "(deleted|list|backups)|kubectl", "describe))"`)

// Kubernetes shows this fix in a refused request, and the kubeadm scenario begins with its command.
const shownByKubeadm = "Muster did not make this bootstrap token"

// fixesWithCommands returns the source of each call of WithFix that gives a command, by its place.
func fixesWithCommands(t *testing.T) map[string]string {
	fixes, files := map[string]string{}, token.NewFileSet()
	givesCommand := regexp.MustCompile(`finding\.Command\(|run %[s[]`)
	err := filepath.WalkDir("../../internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source := testkit.Must(os.ReadFile(path))
		ast.Inspect(testkit.Must(parser.ParseFile(files, path, source, 0)), func(node ast.Node) bool {
			if call, ok := node.(*ast.CallExpr); ok {
				text := string(source[files.Position(call.Pos()).Offset:files.Position(call.End()).Offset])
				if method, ok := call.Fun.(*ast.SelectorExpr); ok && method.Sel.Name == "WithFix" && givesCommand.MatchString(text) {
					fixes[files.Position(method.Sel.Pos()).String()] = text
				}
			}
			return true
		})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return fixes
}

func TestEachFixOfACodeHasAStory(t *testing.T) {
	fixes := fixesWithCommands(t)
	untold := maps.Clone(fixes)
	for _, words := range append(slices.Concat(slices.Collect(maps.Values(fixStories))...), shownByKubeadm) {
		var places []string
		for place, text := range fixes {
			if strings.Contains(text, words) {
				places = append(places, place)
				delete(untold, place)
			}
		}
		if len(places) != 1 {
			t.Errorf("%q is to stand in one fix, and stands in %v", words, places)
		}
	}
	for place, text := range untold {
		if !needNoStory.MatchString(text) {
			t.Errorf("%s: no scenario types this fix; list one in fixStories", place)
		}
	}
}

func TestListedScenariosExist(t *testing.T) {
	var all strings.Builder
	for _, path := range testkit.Must(filepath.Glob("../e2e/*_test.go")) {
		all.Write(testkit.Must(os.ReadFile(path)))
	}
	for name := range fixStories {
		if test, _, _ := strings.Cut(name, "/"); !strings.Contains(all.String(), "func "+test+"(") {
			t.Errorf("there is no scenario %s", test)
		}
	}
}
