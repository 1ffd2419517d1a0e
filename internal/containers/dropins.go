package containers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/payload"
	"muster/internal/state"
)

// DropInDir holds the user's own settings for containerd.
const DropInDir = "/etc/muster/containerd.d"

const (
	mostDropIns     = 32
	mostDropInBytes = 256 << 10
	trialTimeout    = time.Minute
)

// ownKeys are what the rest of Muster relies on, each with what to use instead.
var ownKeys = map[string]string{
	"root": "data-dir", "state": "", "required_plugins": "",
	"plugins/io.containerd.server.v1.grpc/address": "", "plugins/io.containerd.server.v1.ttrpc/address": "", "plugins/io.containerd.shim.v1.manager/socket_dir": "",
	"plugins/io.containerd.cri.v1.images/snapshotter":                                     "snapshotter",
	"plugins/io.containerd.cri.v1.images/pinned_images/sandbox":                           "pause-image",
	"plugins/io.containerd.cri.v1.images/registry/config_path":                            "registries.yaml",
	"plugins/io.containerd.cri.v1.runtime/cni/bin_dirs":                                   "",
	"plugins/io.containerd.cri.v1.runtime/cni/conf_dir":                                   "flannel-backend",
	"plugins/io.containerd.cri.v1.runtime/containerd/runtimes/runc/options/SystemdCgroup": "",
}

// dropIn is one file. It has a text, or else a mistake.
type dropIn struct{ path, text, mistake string }

func readDropIns(dir string) (files []dropIn) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || !strings.EqualFold(filepath.Ext(entry.Name()), ".toml") {
			continue
		}
		file := dropIn{path: filepath.Join(dir, entry.Name())}
		var err error
		if len(files) == mostDropIns {
			file.mistake = fmt.Sprintf("the folder has over %d files", mostDropIns)
			return append(files, file)
		} else if file.text, err = readDropIn(file.path); err != nil {
			file.mistake = err.Error()
		}
		files = append(files, file)
	}
	return files
}

func readDropIn(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), mostDropInBytes+1))
	if err != nil || len(text) > mostDropInBytes {
		return "", errors.Join(err, fmt.Errorf("it must be a file of at most %d KiB", mostDropInBytes>>10))
	}
	var parsed table
	err = toml.Unmarshal(text, &parsed)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return "", fmt.Errorf("line %d: %w", line, err)
	} else if parsed["imports"] != nil {
		return "", errors.New("it imports other files, which would not be checked: put those in this folder")
	}
	return string(text), err
}

// Inputs is comparable, and changes when containerd would be configured differently.
func Inputs() string { return fmt.Sprint(FindHandlers(), readDropIns(DropInDir), readSELinux()) }

// CheckDropIns returns the mistakes that can be seen without containerd.
func CheckDropIns() (err error) {
	for _, file := range readDropIns(DropInDir) {
		if file.mistake != "" {
			err = errors.Join(err, file.refusal())
		}
	}
	return err
}

func (d dropIn) refusal() error {
	return finding.New(finding.ConfigInvalid, "containerd runs without %s", d.path).With("mistake", "%.400s", d.mistake).WithFix("correct or remove that file; Muster takes the change up by itself")
}

// admitDropIns returns copies of the files under which containerd has been seen to start, and a finding for each of the
// others. It fails if it cannot tell. containerd must not be running, since a file may have it open a port.
func (r Runtime) admitDropIns(ctx context.Context, files []dropIn, handlers []Handler) (admitted []string, problems, err error) {
	dir := r.Paths.InRun("containerd.d")
	if err := os.RemoveAll(dir); err != nil || len(files) == 0 {
		return nil, nil, err
	}
	plain, _, err := r.dump(ctx, r.settings(handlers, nil))
	if err != nil {
		return nil, nil, err
	}
	for i, file := range files {
		copied := filepath.Join(dir, fmt.Sprintf("%d.toml", i))
		if file.mistake == "" {
			trying, cancel := context.WithTimeout(ctx, trialTimeout)
			unknown, err := r.try(trying, plain, r.settings(handlers, append(slices.Clone(admitted), copied)), copied, file.text)
			ranOut := trying.Err()
			if cancel(); err != nil && ranOut != nil {
				return nil, nil, fmt.Errorf("trying out %s: %w", file.path, ranOut)
			} else if err != nil {
				file.mistake = strings.ReplaceAll(err.Error(), copied, file.path)
			} else if unknown = slices.DeleteFunc(unknown, func(key string) bool { return !strings.Contains(file.text, key[strings.LastIndex(key, " ")+1:]) }); len(unknown) > 0 {
				problems = errors.Join(problems, finding.New(finding.ConfigInvalid, "containerd ignores keys of %s that it does not know", file.path).
					With("keys", "%.300s", strings.Join(unknown, ", ")).WithFix("correct or remove them").AsWarning())
			}
		}
		if file.mistake == "" {
			admitted = append(admitted, copied)
		} else {
			problems = errors.Join(problems, file.refusal())
		}
	}
	return admitted, problems, nil
}

// try returns the keys that containerd does not know.
func (r Runtime) try(ctx context.Context, plain, settings table, path, text string) ([]string, error) {
	if err := state.WriteFile(path, []byte(text)); err != nil {
		return nil, err
	}
	merged, unknown, err := r.dump(ctx, settings)
	if err != nil {
		return nil, err
	}
	for key, instead := range ownKeys {
		if path := strings.Split(key, "/"); !reflect.DeepEqual(lookUp(plain, path), lookUp(merged, path)) {
			return nil, errors.New(strings.TrimSuffix("it changes "+path[len(path)-1]+", which is Muster's to set; for that there is "+instead, "; for that there is "))
		}
	}
	return unknown, r.startAside(ctx, merged)
}

func lookUp(value any, path []string) any {
	for _, key := range path {
		section, _ := value.(table)
		value = section[key]
	}
	return value
}

func (r Runtime) trialCommand(ctx context.Context, settings table, args ...string) (*exec.Cmd, error) {
	path := r.Paths.InRun("containerd.d", "trial")
	text, err := toml.Marshal(settings)
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, r.Programs.Path(payload.Node), append([]string{"--config", path}, args...)...)
	command.Args[0], command.Env, command.SysProcAttr = "containerd", []string{r.searchPath()}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command, state.WriteFile(path, text)
}

var unknownKey = regexp.MustCompile(`Ignoring unknown key in TOML.* key="?([^"=\n]+?)"?(?: \w+=|\n)`)

// dump has containerd merge the settings, which it brings to its own version first.
func (r Runtime) dump(ctx context.Context, settings table) (merged table, unknown []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	command, err := r.trialCommand(ctx, settings, "config", "dump")
	if err != nil {
		return nil, nil, err
	}
	var log bytes.Buffer
	command.Stderr = &log
	text, err := command.Output()
	if err != nil {
		return nil, nil, lastLine(log.String(), err)
	}
	for _, match := range unknownKey.FindAllStringSubmatch(log.String(), -1) {
		unknown = append(unknown, match[1])
	}
	return merged, unknown, toml.Unmarshal(text, &merged)
}

func lastLine(log string, otherwise error) error {
	if log = strings.TrimSpace(log); log == "" {
		return otherwise
	}
	return errors.New(log[strings.LastIndex(log, "\n")+1:])
}

// startAside runs containerd on empty folders, since most settings are checked only by the plugins that they are for.
func (r Runtime) startAside(ctx context.Context, merged table) error {
	aside := Runtime{Paths: state.Paths{Run: r.Paths.InRun("containerd.d", "aside")}}
	defer func() { _, _ = host.RemoveTree(aside.Paths.Run) }()
	merged["root"], merged["state"], merged["imports"] = aside.Paths.InRun("root"), aside.Paths.InRun("state"), []string{}
	for plugin, suffix := range map[string]string{"io.containerd.server.v1.grpc": "", "io.containerd.server.v1.ttrpc": ".ttrpc"} {
		if section, ok := lookUp(merged, []string{"plugins", plugin}).(table); ok {
			section["address"] = aside.Paths.ContainerdSocket() + suffix
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	command, err := r.trialCommand(ctx, merged)
	if err != nil {
		return err
	}
	var log bytes.Buffer
	command.Stderr = &log
	if err := command.Start(); err != nil {
		return err
	}
	answered := make(chan error, 1)
	go func() {
		answered <- aside.awaitCRI(ctx)
		cancel()
	}()
	err = command.Wait()
	if cancel(); <-answered == nil {
		return nil
	}
	return lastLine(log.String(), err)
}
