//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
	"muster/test/obstacle"
)

func TestRefusedTokens(t *testing.T) {
	tellAll(startQuickly(t, lab.IPv4), obstacleStories(obstacle.Tokens))
}

func TestMachinesThatDoNotFit(t *testing.T) {
	tellAll(startQuickly(t, lab.Dual), obstacleStories(obstacle.Fit))
}

func TestServerOutOfReach(t *testing.T) {
	tellAll(startQuickly(t, lab.IPv6), obstacleStories(obstacle.Reach))
}

func obstacleStories(obstacles []obstacle.Obstacle) (stories []story) {
	for _, o := range obstacles {
		s := story{name: o.Name, tell: func(t *testing.T, c *harness.Cluster) { agentMeetsObstacle(t, c, o) }}
		if proposesCommand(o.Code) {
			s.fixes = o.Code
		}
		stories = append(stories, s)
	}
	return stories
}

// agentMeetsObstacle wants one story from the agent, its doctor and the server,
// and then a join as soon as the cause is gone.
func agentMeetsObstacle(t *testing.T, c *harness.Cluster, o obstacle.Obstacle) {
	agent := c.Guest()
	t.Cleanup(func() { c.Must(c.Lab.ClearDrops()) })
	scene, err := o.Raise(t.Context(), c.On("s1").Lab, agent.Lab)
	c.Must(err)
	start := func() { agent.StartWith(scene.Variables, append([]string{"agent", harness.NoPods}, scene.Flags...)...) }
	start()
	if o.Fatal {
		agent.WantExit(2)
	}

	if !o.SparesDoctor {
		walk := agent.ReportWith(harness.Input{Env: scene.Variables}, append([]string{"doctor"}, scene.Flags...)...)
		c.WantFailure(walk, o.Code, scene.Mentions...)
		wantWalkStopsAt(t, walk, o.Stage)
	}
	found := agent.WantFinding(o.Code, scene.Mentions...)
	if harness.Mentions(found, "127.0.0.1") || found.Fix == "" {
		t.Errorf("the finding blames this machine's balancer, or has no fix:\n%s", found.Text())
	}
	if reachesServer := slices.Index(walkStages, o.Stage) >= slices.Index(walkStages, "cluster"); reachesServer && !o.Fatal {
		wantRefusalOnRecord(c, agent, found)
	}

	switch {
	case proposesCommand(o.Code):
		agent.WantFixWorks(found, harness.Fix{Then: func(token string) {
			if agent.WriteFile(obstacle.TokenFile, token, 0o600); o.Fatal {
				start()
			}
		}})
	case scene.Lift != nil:
		c.Must(scene.Lift())
	default:
		return
	}
	if agent.WantJoined(); !o.Fatal {
		wantLoggedOnce(t, agent, o.Code)
	}
	// Whatever it took to get in, such as a proxy, must be remembered.
	agent.Stop()
	agent.Restart()
	agent.WantJoined()
}

var walkStages = []string{"name", "route", "tcp", "tls", "cluster", "clock", "version", "token", "node-name", "ranges", "host"}

// wantWalkStopsAt wants the earlier stages passed and the later ones not reached, but for the host's, which needs no server.
func wantWalkStopsAt(t *testing.T, walk harness.Report, failing string) {
	t.Helper()
	var got, want []string
	for _, stage := range walk.Stages {
		got = append(got, stage.Name+" "+stage.Result)
	}
	result := "ok"
	for _, name := range walkStages {
		switch {
		case failing == "":
		case name == failing:
			want, result = append(want, name+" failed"), "not-reached"
		case name == "host":
			want = append(want, "host ok")
		default:
			want = append(want, name+" "+result)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the walk is %q, want %q; it found:\n%v", got, want, finding.Join(walk.Findings))
	}
}

// wantRefusalOnRecord waits for a second try, so that a finding that is logged on every try would show.
func wantRefusalOnRecord(c *harness.Cluster, agent *harness.Host, found *finding.Finding) {
	c.Eventually("the server has refused "+agent.Name+" twice, for the reason that it gives", func() error {
		attempts := c.AttemptsOf(agent)
		if !slices.ContainsFunc(attempts, func(a harness.Attempt) bool {
			return a.Outcome == "refused" && !a.DryRun && a.Count > 1 && a.Finding.Code == found.Code
		}) {
			return fmt.Errorf("its attempts are %+v", attempts)
		}
		return nil
	})
}

func wantLoggedOnce(t *testing.T, host *harness.Host, code finding.Code) {
	t.Helper()
	log := host.Log()
	if strings.Count(log, "✗ ") != 1 || strings.Count(log, "✗ "+string(code)) != 1 || strings.Count(log, "✓ "+string(code)+" has cleared") != 1 {
		t.Errorf("want %s logged once, its clearing once, and no other error:\n%s", code, log)
	}
}
