package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"muster/internal/finding"
	"muster/internal/state"
)

// serviceScript runs a service under a shell that records how it ends. The
// inner shell becomes the service, and says on descriptor 3 which PID that is.
const serviceScript = `ended=$1; shift
sh -c 'echo $$ >&3; exec "$@" 3>&-' service "$@"
echo $? >"$ended"`

// MaxLogBytes is how much of the end of a log Service.Log returns.
const MaxLogBytes = 4 << 20

// Service is a named background program of a host. It is never restarted, so
// that an exit can be seen.
type Service struct {
	host *Host
	name string
}

// run describes a service's latest start.
type run struct {
	Process Process `json:"process"`
	// Waiter ends only after the exit status is written.
	Waiter    Process `json:"waiter"`
	LogOffset int64   `json:"logOffset"`
}

// Service returns a handle on the service of that name, started or not.
func (host *Host) Service(name string) *Service { return &Service{host: host, name: name} }

// LogPath is the real machine's path of the output of all the service's runs.
func (s *Service) LogPath() string { return s.host.inDir(logsDir, s.name+".log") }

func (s *Service) runPath() string  { return s.host.inDir(s.name + ".run.json") }
func (s *Service) exitPath() string { return runDir + "/" + s.name + ".exit" }

func (s *Service) latest() (run, error) {
	var latest run
	data, err := os.ReadFile(s.runPath())
	if err != nil {
		return latest, fmt.Errorf("%s was never started on %s: %w", s.name, s.host.name, err)
	}
	return latest, json.Unmarshal(data, &latest)
}

// Start runs argv in the background. Variables are for this run alone and are
// stored nowhere, so they may hold secrets.
func (s *Service) Start(argv []string, variables ...string) error {
	if err := checkName("service", s.name); err != nil {
		return err
	}
	if s.Running() {
		return finding.New(finding.AlreadyRunning, "%s already runs on %s", s.name, s.host.name)
	}
	words, err := s.host.enter(slices.Concat([]string{"sh", "-c", serviceScript, "service", s.exitPath()}, argv)...)
	if err != nil {
		return err
	}
	if err := s.host.WriteFile(s.exitPath(), strings.NewReader(""), 0o600); err != nil {
		return err
	}
	log, err := openLog(s.LogPath())
	if err != nil {
		return err
	}
	defer closeQuietly(log)
	var started run
	if started.LogOffset, err = log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	announcement, announce, err := os.Pipe()
	if err != nil {
		return err
	}
	defer closeQuietly(announcement)
	cmd := detached(words)
	cmd.Env = append(cmd.Env, variables...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{announce}
	started.Waiter, err = release(cmd)
	closeQuietly(announce)
	// A service may well end before it is looked for.
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	var pid int
	if _, err := fmt.Fscanln(announcement, &pid); err != nil {
		return fmt.Errorf("%s did not start on %s, see %s: %w", s.name, s.host.name, s.LogPath(), err)
	}
	if started.Process, err = s.host.Process(pid); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return state.WriteJSON(s.runPath(), started)
}

// Running reports whether the latest run is still going.
func (s *Service) Running() bool {
	latest, err := s.latest()
	return err == nil && latest.Waiter.Alive()
}

// Signal sends a signal to the service's main process alone.
func (s *Service) Signal(signal syscall.Signal) error {
	latest, err := s.latest()
	if err != nil {
		return err
	}
	return latest.Process.Signal(signal)
}

// Wait returns the exit status of the latest run, once it has ended. A signal
// shows as 128 plus its number. A run that a power cut ended has no status.
func (s *Service) Wait(ctx context.Context) (int, error) {
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	for s.Running() {
		select {
		case <-ctx.Done():
			return 0, fmt.Errorf("%s still runs on %s: %w", s.name, s.host.name, ctx.Err())
		case <-tick.C:
		}
	}
	text, err := s.host.ReadFile(s.exitPath())
	if err != nil || len(text) == 0 {
		return 0, finding.New(finding.NotRunning, "%s on %s left no exit status, as after a power cut", s.name, s.host.name).
			WithFix("start the host with %s", s.host.lab.CommandLine("reboot", s.host.name))
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// Log returns the output of the latest run.
func (s *Service) Log() (string, error) {
	latest, err := s.latest()
	if err != nil {
		return "", err
	}
	file, err := os.Open(s.LogPath())
	if err != nil {
		return "", err
	}
	defer closeQuietly(file)
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return "", err
	}
	from := max(latest.LogOffset, size-MaxLogBytes)
	text, err := io.ReadAll(io.NewSectionReader(file, from, size-from))
	return string(text), err
}

// enabledPath is on the disk, so that a reimage forgets it and a copy has it.
func (host *Host) enabledPath() string { return host.inDir(diskDir, "enabled.json") }

func (host *Host) enabled() (map[string][]string, error) {
	enabled := map[string][]string{}
	data, err := os.ReadFile(host.enabledPath())
	if errors.Is(err, fs.ErrNotExist) {
		return enabled, nil
	} else if err != nil {
		return nil, err
	}
	return enabled, json.Unmarshal(data, &enabled)
}

// Enable makes each later boot start argv as this service. With no argv, it
// starts nothing.
func (s *Service) Enable(argv ...string) error {
	if err := checkName("service", s.name); err != nil {
		return err
	}
	return s.host.update(func(*record, *hostRecord) error {
		enabled, err := s.host.enabled()
		if err != nil {
			return err
		}
		if enabled[s.name] = argv; len(argv) == 0 {
			delete(enabled, s.name)
		}
		return state.WriteJSON(s.host.enabledPath(), enabled)
	})
}

func (host *Host) startEnabled() error {
	enabled, err := host.enabled()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(enabled)) {
		if err := host.Service(name).Start(enabled[name]); err != nil {
			return err
		}
	}
	return nil
}
