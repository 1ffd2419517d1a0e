// Package doctor diagnoses: it walks a join without making it, has nodes probe
// one another, and packs what it knows into a support archive.
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/dial"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
)

// The results of a stage.
const (
	Passed     = "ok"
	Failed     = "failed"
	NotReached = "not-reached"
)

// Stage is one step of a join.
type Stage struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Detail string `json:"detail,omitempty"`
}

// Walk is the outcome of a dry run.
type Walk struct {
	Stages   []Stage            `json:"stages"`
	Findings []*finding.Finding `json:"findings"`
}

type step struct {
	name  string
	codes []finding.Code
}

// stages lists a join's steps in the order in which they are checked, with the
// codes by which each fails. The host stage is last, and needs no server.
var stages = []step{
	{string(dial.StageName), []finding.Code{finding.NameUnresolved}},
	{string(dial.StageRoute), []finding.Code{finding.NoRoute}},
	{string(dial.StageTCP), []finding.Code{finding.ConnectionRefused, finding.PortFiltered, finding.ProxyRefused}},
	{string(join.StageTLS), []finding.Code{finding.NotAMusterServer, finding.TLSIntercepted, finding.MTUBlackhole}},
	{string(join.StageCluster), []finding.Code{finding.TokenOtherCluster}},
	{"clock", []finding.Code{finding.ClockSkew}},
	{"version", []finding.Code{finding.VersionSkew}},
	{"token", []finding.Code{
		finding.TokenUnknown, finding.TokenExpired, finding.TokenRevoked, finding.TokenUsedUp, finding.TokenWrongRole,
		finding.RateLimited, finding.NodeRemoved,
	}},
	{"node-name", []finding.Code{finding.NameInvalid, finding.NameInUse, finding.NotAllowed, finding.QuorumAtRisk}},
	{"ranges", []finding.Code{finding.AddressFamilyMissing, finding.CIDROverlap, finding.CIDRExhausted, finding.SettingConflict}},
}

// WalkJoin makes a dry run of the enrolment, and adds the findings about this host.
func WalkJoin(ctx context.Context, client join.Client, enrolment join.Enrolment, host []*finding.Finding) Walk {
	var mu sync.Mutex
	details := map[string]string{}
	note := func(stage, detail string) {
		mu.Lock()
		defer mu.Unlock()
		if details[stage] == "" {
			details[stage] = detail
		}
	}
	client.Dialer.Passed = func(stage dial.Stage, detail string) { note(string(stage), detail) }
	apply := enrolment.Apply
	var application roster.Application
	var applyErr error
	enrolment.Save = nil
	enrolment.Apply = func(source netip.Addr) (roster.Application, error) {
		application, applyErr = apply(source)
		return application, applyErr
	}
	hello, err := client.Enrol(ctx, enrolment)

	mu.Lock()
	defer mu.Unlock()
	failed := slices.IndexFunc(stages, func(stage step) bool { return finding.Is(err, stage.codes...) })
	// The server checks in order, so its refusal vouches for the stages before. Nothing else does.
	if asked := applyErr == nil && !hello.Time.IsZero(); asked && (err == nil || failed >= 0) {
		details["clock"] = fmt.Sprintf("within %s of the server's", clock.Now().Sub(hello.Time).Abs().Truncate(time.Second)+time.Second)
		details["version"] = fmt.Sprintf("Kubernetes %s here, %s on the server", client.Kubernetes, hello.Kubernetes)
		details["token"] = "admits " + application.Role.WithArticle()
		details["node-name"] = fmt.Sprintf("this machine may be %q", application.Name)
		details["ranges"] = fmt.Sprintf("%v fits, and a pod range is free", application.Addresses)
	}
	return conclude(details, failed, err, host)
}

// conclude marks the stages. details has those that passed, if they come before
// failed, which is negative if no stage owns the error.
func conclude(details map[string]string, failed int, err error, host []*finding.Finding) Walk {
	walk := Walk{Findings: append(finding.All(err), host...)}
	for i, stage := range stages {
		switch detail := details[stage.name]; {
		case i == failed:
			walk.Stages = append(walk.Stages, Stage{stage.name, Failed, string(finding.From(err).Code)})
		case detail != "" && (failed < 0 || i < failed):
			walk.Stages = append(walk.Stages, Stage{stage.name, Passed, detail})
		default:
			walk.Stages = append(walk.Stages, Stage{Name: stage.name, Result: NotReached})
		}
	}
	hostStage := Stage{"host", Passed, "has all that a node needs"}
	if errs := finding.Errors(host); len(errs) > 0 {
		hostStage = Stage{"host", Failed, string(errs[0].Code)}
	}
	walk.Stages = append(walk.Stages, hostStage)
	return walk
}
