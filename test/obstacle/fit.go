package obstacle

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"muster/internal/finding"
	"muster/internal/lab"
)

// ClockFile holds the offset of a wrong clock, for a process that is given WrongClock.
const ClockFile = "/etc/clock-offset"

// WrongClock is the variable that makes Muster read ClockFile.
const WrongClock = lab.ClockVariable + "=" + ClockFile

// Fit are the obstacles in the machine itself: its name, clock and version.
var Fit = []Obstacle{
	{Name: "invalid name", Code: finding.NameInvalid, Stage: "node-name", Fatal: true, raise: func(s *Scene) error {
		return s.give("--node-name", "node_a")
	}},
	{Name: "name in use", Code: finding.NameInUse, Stage: "node-name", raise: func(s *Scene) error {
		return s.give("--node-name", s.server.Name())
	}},
	{Name: "clock years behind", Code: finding.ClockSkew, Stage: "clock", raise: setClock("-26280h", "this machine is 3 years behind")},
	{Name: "clock hours ahead", Code: finding.ClockSkew, Stage: "clock", raise: setClock("5h", "this machine is 5 hours ahead")},
	{Name: "kubelet too old", Code: finding.VersionSkew, Stage: "version", raise: setKubelet(-4, "upgrade this node first")},
	{Name: "kubelet too new", Code: finding.VersionSkew, Stage: "version", raise: setKubelet(1, "upgrade the servers first")},
}

func setClock(offset, mention string) func(*Scene) error {
	return func(s *Scene) error {
		s.Variables, s.Mentions = []string{WrongClock}, []string{mention}
		s.Lift = func() error { return s.write(ClockFile, "0s") }
		return s.write(ClockFile, offset)
	}
}

// setKubelet gives the agent a script that claims to be some minor versions away from the server.
func setKubelet(minors int, mention string) func(*Scene) error {
	return func(s *Scene) error {
		text, err := s.server.Output(s.ctx, "muster", "version", "-o", "json")
		if err != nil {
			return err
		}
		var server struct{ Kubernetes string }
		if err := json.Unmarshal([]byte(text), &server); err != nil {
			return err
		}
		parsed, err := version.ParseGeneric(server.Kubernetes)
		if err != nil {
			return err
		}
		const path = "/opt/kubelet"
		away := func(minors int) string { return fmt.Sprintf("v%d.%d.0", parsed.Major(), int(parsed.Minor())+minors) }
		claim := func(minors int) error { return s.write(path, "#!/bin/sh\necho Kubernetes "+away(minors)+"\n") }
		s.Flags, s.Mentions = append(s.Flags, "--kubelet-path", path), []string{away(minors), server.Kubernetes, mention}
		s.Lift = func() error { return claim(-3) }
		return claim(minors)
	}
}
