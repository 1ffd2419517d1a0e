package migrate

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/service"
	"muster/internal/state"
)

const (
	k3sConfig     = "/etc/rancher/k3s/config.yaml"
	k3sRegistries = "/etc/rancher/k3s/registries.yaml"
	// carriedFolder has the files that settings name in k3s's folders, which its uninstall script deletes.
	carriedFolder = "/etc/muster/from-k3s"
	// largestFile is that of a manifest.
	largestFile = 8 << 20
)

// k3sFiles is this machine's k3s, of which Muster takes settings and manifests, and never keys or data.
type k3sFiles struct{ dataDir string }

var keysAndData = regexp.MustCompile(`/server/(tls|cred|db|token|node-token)|/agent/[^/]*\.(key|kubeconfig)$`)

// namedIn returns the paths in k3s's folders that a text has.
func (k k3sFiles) namedIn(text string) []string {
	return regexp.MustCompile(`(/etc/rancher/k3s|`+regexp.QuoteMeta(k.dataDir)+`)(/[^\s"',}#]*)?`).FindAllString(text, -1)
}

func isCarried(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() <= largestFile && !keysAndData.MatchString(path)
}

// sift takes out the settings that name something in those folders which cannot come along, and returns their keys.
func (k k3sFiles) sift(settings config.Values) (dropped []string) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		kept := only(settings[key], func(value string) bool {
			named := k.namedIn(value)
			return len(named) == 0 || key != "write-kubeconfig" && !slices.ContainsFunc(named, func(path string) bool { return !isCarried(path) })
		})
		if len(kept) < len(settings[key]) {
			dropped = append(dropped, key)
		}
		if settings[key] = kept; len(kept) == 0 {
			delete(settings, key)
		}
	}
	return dropped
}

// relocate copies the files that a text names, and returns it with their new paths.
func (k k3sFiles) relocate(j *journal, text string) (_ string, err error) {
	var renames []string
	// The longest go first, as one may begin with another.
	for _, path := range slices.SortedFunc(slices.Values(only(k.namedIn(text), isCarried)), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		moved := filepath.Join(carriedFolder, strings.TrimPrefix(strings.TrimPrefix(path, "/etc/rancher/k3s"), k.dataDir))
		renames, err = append(renames, path, moved), cmp.Or(err, j.copyFile(path, moved, nil))
	}
	return strings.NewReplacer(renames...).Replace(text), err
}

// adopt returns the settings with all that they name in Muster's own folder, and brings registries.yaml along.
func (k k3sFiles) adopt(j *journal, settings config.Values) (_ config.Values, err error) {
	adopted, registries := config.Values{}, k3sRegistries
	for key, values := range settings {
		if key == "private-registry" {
			registries = values[0]
			continue
		}
		for _, value := range values {
			value, copyErr := k.relocate(j, value)
			adopted[key], err = append(adopted[key], value), cmp.Or(err, copyErr)
		}
	}
	if !isCarried(registries) {
		return adopted, err
	}
	return adopted, cmp.Or(err, j.copyFile(registries, config.DefaultRegistries, func(text string) (string, error) { return k.relocate(j, text) }))
}

// proxies are the variables that k3s's install script has saved for its service.
func (k k3sFiles) proxies(serviceName string) (variables []string) {
	for _, path := range []string{"/etc/systemd/system/" + serviceName + ".service.env", "/etc/rancher/k3s/" + serviceName + ".env"} {
		saved, _ := os.ReadFile(path)
		for line := range strings.Lines(string(saved)) {
			if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
				variables = append(variables, name+"="+strings.Trim(value, `"'`))
			}
		}
	}
	return service.ProxiesIn(variables)
}

func (k k3sFiles) manifestsDir() string { return filepath.Join(k.dataDir, "server", "manifests") }

// manifests returns the user's own, relative to their folder. It follows a link to a folder one level down, as k3s does.
func (k k3sFiles) manifests() (names []string) {
	entries, _ := os.ReadDir(k.manifestsDir())
	for _, entry := range entries {
		if stem, _, _ := strings.Cut(entry.Name(), "."); packaged[stem] != "" || stem == "metrics-server" || stem == "gateway-api-crd" {
			continue
		}
		_ = fs.WalkDir(os.DirFS(k.manifestsDir()), entry.Name(), func(name string, _ fs.DirEntry, _ error) error {
			if info, err := os.Stat(filepath.Join(k.manifestsDir(), name)); err == nil && info.Mode().IsRegular() && info.Size() <= largestFile {
				names = append(names, name)
			}
			return nil
		})
	}
	// A file that is skipped must not be there before its mark.
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(strings.Count(b, ".skip"), strings.Count(a, ".skip")) })
	return names
}

func (k k3sFiles) copyManifests(j *journal, to string) error {
	for _, name := range k.manifests() {
		if err := j.copyFile(filepath.Join(k.manifestsDir(), name), filepath.Join(to, name), nil); err != nil {
			return err
		}
	}
	return nil
}

// copyFile replaces no file of the user's, and notes the new one, which undo deletes.
func (j *journal) copyFile(from, to string, change func(string) (string, error)) error {
	if state.Exists(to) {
		return nil
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return finding.New(finding.MigrationBlocked, "%s cannot be read", from).With("error", "%v", err)
	}
	text := string(content)
	if change != nil {
		text, err = change(text)
	}
	j.Files = append(j.Files, to)
	if err = cmp.Or(err, j.save()); err != nil {
		return err
	}
	return state.WriteFile(to, []byte(text))
}
