package kube

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sigs.k8s.io/yaml"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/supervise"
)

const mostUserFileBytes = 1 << 20

// userFile reads the file that a component's argument names. With no such argument it is nil.
func userFile(arguments []string, name string) (object, error) {
	if path, given := supervise.Value(arguments, name); given {
		return readUserFile(name, path)
	}
	return nil, nil
}

func readUserFile(name, path string) (content object, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	var text []byte
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, mostUserFileBytes+1))
	}
	if len(text) > mostUserFileBytes {
		err = fmt.Errorf("it is over %d KiB", mostUserFileBytes>>10)
	} else if content = (object{}); err == nil && yaml.Unmarshal(text, &content) != nil {
		// The parser's words may quote the file, which may hold keys.
		err = errors.New("it is not a mapping in YAML or JSON")
	}
	if err != nil {
		return nil, unusableFile{finding.New(finding.ConfigInvalid, "the argument %s names %s, which cannot be used", name, path).With("error", "%v", err).WithFix("correct that file, or the argument"), err}
	}
	return overlaid(object{}, content), nil
}

// unusableFile is a finding that still tells a missing file from a wrong one.
type unusableFile struct {
	finding *finding.Finding
	cause   error
}

func (u unusableFile) Error() string     { return u.finding.Error() }
func (u unusableFile) Unwrap() error     { return u.finding }
func (u unusableFile) Is(err error) bool { return errors.Is(u.cause, err) }

// overlaid merges mappings key by key, and lets anything else of top's replace base's.
func overlaid(base, top object) object {
	merged := object{}
	for key, value := range base {
		merged[key] = value
	}
	for key, value := range top {
		below, wasMapping := merged[key].(object)
		if above, isMapping := value.(object); isMapping && wasMapping {
			value = overlaid(below, above)
		}
		merged[key] = value
	}
	return merged
}

// kubeletKeys has, for the keys of a kubelet's file that stand for a flag of Muster's, that flag.
var kubeletKeys = map[string]string{
	"port": "port", "address": "address", "healthzPort": "healthz-port", "healthzBindAddress": "healthz-bind-address", "enableServer": "enable-server",
	"registerNode": "register-node", "containerRuntimeEndpoint": "container-runtime-endpoint", "staticPodPath": "pod-manifest-path",
	"tlsCertFile": "tls-cert-file", "tlsPrivateKeyFile": "tls-private-key-file", "rotateCertificates": "rotate-certificates", "serverTLSBootstrap": "rotate-server-certificates",
	"authentication.x509.clientCAFile": "client-ca-file",
}

// kubeletKeysOfSettings would have no effect, since a server makes the Node.
var kubeletKeysOfSettings = map[string]string{"registerWithTaints": "use node-taint", "providerID": "use kubelet-arg with provider-id=ID"}

func checkKubeletFile(path string, content object) (err error) {
	refuse := func(key, instead string) {
		err = errors.Join(err, finding.New(finding.ConfigInvalid, "%s sets %s, which is Muster's to set", path, key).WithFix("%s", instead))
	}
	for key, flag := range kubeletKeys {
		var value any = content
		for part := range strings.SplitSeq(key, ".") {
			mapping, _ := value.(object)
			value = mapping[part]
		}
		if instead := config.Reserved(config.KubeletArg, flag, fmt.Sprint(value)); value != nil && instead != "" {
			refuse(key, instead)
		}
	}
	for key, instead := range kubeletKeysOfSettings {
		if content[key] != nil {
			refuse(key, instead)
		}
	}
	return err
}

// kubeletFile returns the user's configuration for the kubelet, once that and any drop-ins are found to leave Muster's own keys alone.
func kubeletFile(arguments []string) (object, error) {
	content, err := userFile(arguments, "config")
	path, _ := supervise.Value(arguments, "config")
	err = errors.Join(err, checkKubeletFile(path, content))
	if dir, given := supervise.Value(arguments, "config-dir"); given {
		dropIns, _ := filepath.Glob(filepath.Join(dir, "*.conf"))
		for _, path := range dropIns {
			dropIn, readErr := readUserFile("config-dir", path)
			err = errors.Join(err, readErr, checkKubeletFile(path, dropIn))
		}
	}
	return content, err
}

func checkAuthorizers(arguments []string) error {
	content, err := userFile(arguments, "authorization-config")
	listed, _ := content["authorizers"].([]any)
	for _, needed := range []string{"Node", "RBAC"} {
		if content != nil && !slices.ContainsFunc(listed, func(item any) bool { authorizer, _ := item.(object); return authorizer["type"] == needed }) {
			return finding.New(finding.ConfigInvalid, "the file of authorization-config has no authorizer of the type %s", needed).WithFix("add Node and RBAC, which the cluster's own components need")
		}
	}
	return err
}

// CheckArgumentFiles returns what is wrong in the files that Muster reads for its components. One that is missing may yet be copied here.
func CheckArgumentFiles(cfg *config.Config) error { return checkArgumentFiles(cfg, fs.ErrNotExist) }

// CheckArgumentFilesNow also returns one that is missing, for which a start would wait.
func CheckArgumentFilesNow(cfg *config.Config) error { return checkArgumentFiles(cfg, nil) }

func checkArgumentFiles(cfg *config.Config, tolerated error) (err error) {
	unread := func(_ object, err error) error { return err }
	for _, problem := range []error{
		unread(kubeletFile(cfg.KubeletArgs)), unread(userFile(cfg.SchedulerArgs, "config")), checkAuthorizers(cfg.APIServerArgs),
		unread(userFile(cfg.APIServerArgs, "authentication-config")), unread(userFile(cfg.APIServerArgs, "encryption-provider-config")),
	} {
		if !errors.Is(problem, tolerated) {
			err = errors.Join(err, problem)
		}
	}
	return err
}
