package fleet

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/dial"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/service"
	"muster/internal/state"
	"muster/internal/version"
	"muster/internal/wire"
)

// StepCommand is the hidden command by which a host's binary does its part. That binary may be
// of another release than the one that applies, so fields are only ever added to these records.
const StepCommand = "apply-step"

// request has one field set.
type request struct {
	Survey  *service.Installation `json:"survey,omitempty"`
	Install *service.Installation `json:"install,omitempty"`
	// Listen holds a port open until the standard input ends.
	Listen uint16 `json:"listen,omitempty"`
	// Reach has, for each server, the addresses of which one must answer.
	Reach [][]address.Endpoint `json:"reach,omitempty"`
}

// message is one line of a step's output.
type message struct {
	Progress string `json:"progress,omitempty"`
	// Binary is where an installation has put it.
	Binary   string             `json:"binary,omitempty"`
	Survey   *survey            `json:"survey,omitempty"`
	Findings []*finding.Finding `json:"findings,omitempty"`
	// Done ends the output. The step has failed if a finding is an error.
	Done bool `json:"done,omitempty"`
}

// survey is a host as it stands.
type survey struct {
	Self offline.Outline
	// Offered is the version of the binary that answers.
	Offered                             version.Versions
	SettingsDiffer, Unfinished, Healthy bool
	// Members is the roster, if this is a server that has it.
	Members []api.Member
}

// ServeStep performs one request from in, and reports to out.
func ServeStep(ctx context.Context, in io.Reader, out io.Writer) error {
	var asked request
	if err := json.NewDecoder(io.LimitReader(in, mostOutput)).Decode(&asked); err != nil {
		return finding.New(finding.ConfigInvalid, "this command is for `muster apply`, which gives it a request").WithFix("run that instead")
	}
	// With the connection gone there is nobody to tell, and the work still has to be finished.
	send := func(m message) { _ = json.NewEncoder(out).Encode(m) }
	progress := func(text string) { send(message{Progress: text}) }
	last := message{Done: true}
	var err error
	switch {
	case asked.Survey != nil:
		last.Survey, err = surveyHost(ctx, *asked.Survey)
	case asked.Install != nil:
		var outcome service.Outcome
		outcome, err = asked.Install.Install(ctx, progress)
		last.Binary, last.Findings = outcome.Binary, outcome.Findings
	case asked.Listen != 0:
		var listener net.Listener
		if listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.IPv4Unspecified(), asked.Listen))); err == nil {
			progress("listening")
			_, _ = io.Copy(io.Discard, in)
			err = listener.Close()
		}
	default:
		err = reachAll(ctx, asked.Reach)
	}
	last.Findings = append(last.Findings, finding.All(err)...)
	send(last)
	return nil
}

func surveyHost(ctx context.Context, in service.Installation) (*survey, error) {
	// Whether it is to found or to join is not known yet, and a real token would be a change.
	standIn := config.Values{"token": {"a stand-in"}, "server": {"localhost"}}
	self, _, err := service.Installation{Role: in.Role, DropIn: in.DropIn, Settings: in.Settings.With(standIn)}.Survey(ctx)
	found := &survey{Self: self, Offered: version.Current(), Unfinished: service.Unfinished()}
	if err != nil || self.ClusterID == "" {
		return found, err
	}
	if _, found.SettingsDiffer, err = in.Survey(ctx); err != nil {
		return nil, err
	}
	paths := state.NewPaths(state.DefaultDataDir)
	status, notRunning := api.GetStatus.Call(ctx, paths, wire.None{})
	if found.Healthy = notRunning == nil && service.Healthy(status); found.Healthy {
		list, _ := api.ListMembers.Call(ctx, paths, wire.None{})
		found.Members = list.Members
	}
	return found, nil
}

func reachAll(ctx context.Context, servers [][]address.Endpoint) error {
	const answerTime = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	failures := make([]error, len(servers))
	var dialling sync.WaitGroup
	for i, endpoints := range servers {
		dialling.Go(func() {
			for _, endpoint := range endpoints {
				conn, err := dial.Dialer{}.Dial(ctx, endpoint)
				if err == nil {
					failures[i] = conn.Close()
					return
				}
				failures[i] = cmp.Or(failures[i], err)
			}
		})
	}
	dialling.Wait()
	return errors.Join(failures...)
}

// step has the host's binary perform a request. more, if set, is the rest of its input.
func (m *machine) step(ctx context.Context, asked request, more io.Reader, progress func(string)) (last message, err error) {
	encoded, err := json.Marshal(asked)
	if err != nil {
		return last, err
	}
	var in io.Reader = bytes.NewReader(encoded)
	if more != nil {
		in = io.MultiReader(in, more)
	}
	output, sink := io.Pipe()
	defer output.Close()
	go func() { sink.CloseWithError(m.shell.stream(ctx, in, sink, m.program, StepCommand)) }()
	lines := bufio.NewScanner(output)
	for lines.Buffer(nil, mostOutput); lines.Scan(); {
		// A login script may print lines of its own.
		var line message
		if json.Unmarshal(lines.Bytes(), &line) != nil {
			continue
		}
		if line.Done {
			line.Findings = slices.DeleteFunc(line.Findings, func(f *finding.Finding) bool { return f == nil })
			return line, finding.Join(finding.Errors(line.Findings))
		}
		progress(line.Progress)
	}
	return last, cmp.Or(lines.Err(), errors.New("the host's Muster gave no answer"))
}
