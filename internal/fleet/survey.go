package fleet

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/service"
)

const (
	// stagingDir holds the binary on a host that does not have it installed yet.
	stagingDir    = "/var/lib/muster-apply"
	stagedBinary  = stagingDir + "/muster"
	parallelHosts = 32
)

// machine is a host, and what has been learnt of it.
type machine struct {
	Host
	shell  shell
	binary binary
	// installed is the path of the binary that the host has, and program that of the one that it should have.
	installed, program string
	uploaded           bool
	survey
}

func (m *machine) label() string {
	return cmp.Or(m.Self.Name, strings.Join(m.Settings["node-name"], ""), m.Address)
}

func (m *machine) joined() bool { return m.Self.ClusterID != "" }

func (m *machine) installation() service.Installation {
	return service.Installation{Role: m.Role, DropIn: service.ApplyDropIn, Settings: m.Settings}
}

type binary struct{ path, digest string }

// architectures has what `uname -m` says on a machine that runs each kind of program.
var architectures = map[elf.Machine][]string{elf.EM_X86_64: {"x86_64"}, elf.EM_AARCH64: {"aarch64"}, elf.EM_ARM: {"armv7l", "armv8l"}}

// readBinaries returns them by architecture. Those that the file names come before the running one.
func readBinaries(paths []string) (map[string]binary, error) {
	binaries := map[string]binary{}
	own, err := os.Executable()
	if err != nil {
		return nil, err
	}
	for _, path := range append(slices.Clone(paths), own) {
		program, err := elf.Open(path)
		if err != nil {
			return nil, finding.New(finding.ConfigInvalid, "%s is not a Linux program that can be read", path).With("error", "%v", err).
				WithFix("under binaries, name the muster from a release's tarball")
		}
		for _, architecture := range architectures[program.Machine] {
			if binaries[architecture].path == "" {
				binaries[architecture] = binary{path, service.Digest(path)}
			}
		}
		_ = program.Close()
	}
	return binaries, nil
}

// onEach works on the machines at once, and returns every failure, each with its machine's name.
func onEach(machines []*machine, work func(*machine) error) error {
	var mu sync.Mutex
	var failures []*finding.Finding
	var group errgroup.Group
	group.SetLimit(parallelHosts)
	for _, m := range machines {
		group.Go(func() error {
			err := work(m)
			mu.Lock()
			defer mu.Unlock()
			for _, f := range finding.All(err) {
				named := *f
				named.ObservedBy = m.label()
				failures = append(failures, &named)
			}
			return nil
		})
	}
	_ = group.Wait()
	return finding.Join(failures)
}

const lookScript = `echo "muster-arch $(uname -m)"
for path; do [ ! -f "$path" ] || echo "muster-has $(sha256sum "$path")"; done`

// look needs nothing but a shell on the host, and writes nothing.
func (m *machine) look(ctx context.Context, binaries map[string]binary) error {
	output, err := m.shell.output(ctx, slices.Concat([]string{"sh", "-c", lookScript, "sh"}, service.Binaries, []string{stagedBinary})...)
	if err != nil {
		return err
	}
	var architecture string
	digests := map[string]string{}
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) == 2 && words[0] == "muster-arch" {
			architecture = words[1]
		} else if len(words) == 3 && words[0] == "muster-has" {
			digests[words[2]] = words[1]
		}
	}
	if i := slices.IndexFunc(service.Binaries, func(path string) bool { return digests[path] != "" }); i >= 0 {
		m.installed = service.Binaries[i]
	}
	if m.binary = binaries[architecture]; m.binary.path == "" {
		return finding.New(finding.HostUnsupported, "%s is a %.32q machine, and there is no Muster for that here", m.Address, architecture).
			WithFix("Muster runs on x86_64, aarch64 and armv7l: under binaries in the file, name one for each that the hosts have")
	}
	if m.program, m.uploaded = stagedBinary, digests[stagedBinary] == m.binary.digest; digests[m.installed] == m.binary.digest {
		m.program = m.installed
	}
	return nil
}

const uploadScript = `umask 077; mkdir -p "$1"; cat >"$2.part"
[ "$(sha256sum <"$2.part")" = "$3  -" ] || { echo "the upload is incomplete" >&2; exit 1; }
chmod 700 "$2.part"; mv "$2.part" "$2"`

func (m *machine) upload(ctx context.Context) error {
	program, err := os.Open(m.binary.path)
	if err != nil {
		return err
	}
	defer program.Close()
	return m.shell.stream(ctx, program, nil, "sh", "-ec", uploadScript, "sh", stagingDir, stagedBinary, m.binary.digest)
}

// examine has the host check its own settings, disk, kernel and ports.
func (m *machine) examine(ctx context.Context, progress func(*machine, string)) error {
	if m.program == stagedBinary && !m.uploaded {
		progress(m, "uploading the binary")
		if err := m.upload(ctx); err != nil {
			return err
		}
	}
	last, err := m.step(ctx, request{Survey: new(m.installation())}, nil, func(string) {})
	if err == nil && last.Survey == nil {
		err = errors.New("the host's Muster gave no survey")
	}
	if err == nil {
		m.survey = *last.Survey
	}
	return err
}

// checkPaths has each newcomer dial each server. One that is not set up yet listens for the occasion.
func checkPaths(ctx context.Context, machines []*machine) error {
	newcomers := only(machines, func(m *machine) bool { return !m.joined() })
	servers := only(machines, func(m *machine) bool { return m.Role == roster.Server && (m.Healthy || !m.joined()) })
	if len(newcomers) == 0 || len(machines) == 1 {
		return nil
	}
	holding, release, err := os.Pipe()
	if err != nil {
		return err
	}
	var listeners sync.WaitGroup
	defer holding.Close()
	defer listeners.Wait()
	defer release.Close()
	if err := onEach(only(servers, func(m *machine) bool { return !m.joined() }), func(m *machine) error {
		listening := make(chan error, 2)
		listeners.Go(func() {
			_, err := m.step(ctx, request{Listen: m.Self.Port}, holding, func(string) { listening <- nil })
			listening <- err
		})
		return <-listening
	}); err != nil {
		return err
	}
	return onEach(newcomers, func(m *machine) error {
		var targets [][]address.Endpoint
		for _, server := range servers {
			if server != m {
				targets = append(targets, server.Self.Endpoints())
			}
		}
		_, err := m.step(ctx, request{Reach: targets}, nil, func(string) {})
		return err
	})
}

func only(machines []*machine, keep func(*machine) bool) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return !keep(m) })
}
