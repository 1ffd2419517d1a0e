package controller

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/contract"
	"muster/internal/backup"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube/kubetest"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/upgrade"
)

// server runs all controllers of the server "a" against an API in memory. It does not lead at first.
type server struct {
	plantest.Member
	t         *testing.T
	env       *loop.Env
	api       *kubetest.API
	manifests *Manifests
	lead      latest.Value[roster.Lead]
	// heard and echo are what the leader senses of other machines.
	heard latest.Value[map[string]string]
	echo  latest.Value[error]
	// actions has each run of Helm so far.
	actions latest.Value[[]*helmAction]
}

// helmAction lasts until the test replies or its context ends.
type helmAction struct {
	contract.HelmRequest
	cancelled <-chan struct{}
	reply     chan contract.HelmReply
}

// scenario runs the story in a bubble of its own.
func scenario(t *testing.T, story func(t *testing.T, s *server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &server{Member: plantest.First(t, "a"), t: t, api: &kubetest.API{}}
		s.env, _ = looptest.Env(t)
		s.Node.Config.PrivateRegistry = s.Node.Paths.InData("registries.yaml")
		s.manifests = &Manifests{Env: s.env, Node: s.Node, Peering: &join.Peering{}}
		var ready latest.Value[bool]
		ready.Set(true)
		s.Keeper.Routes.Set([]link.Route{{ServerID: "a"}})
		testkit.Go(t, (&Controllers{
			Env: s.env, Node: s.Node, Roster: s.Roster, Lead: &s.lead, Presence: join.NewPresence(), Trust: keys.NewTrust(s.Record), Ready: &ready,
			Client: s.api.Client(), Routes: &s.Keeper.Routes, Manifests: s.manifests, Helm: s.helm, Conductor: &upgrade.Conductor{Roster: s.Roster},
			Ask:        func(context.Context, string, string, any, any) error { return nil },
			BackupPlan: func() backup.Plan { return backup.Plan{Off: true} },
			Senses: Senses{
				Heard: func() map[string]string { return s.heard.Get() }, HeardElsewhere: func(context.Context) map[string]string { return nil }, Answers: func(string) bool { return false },
				Echo: func(context.Context, netip.Addr, int) (time.Duration, error) { return 0, s.echo.Get() },
			},
		}).keepKubernetes)
		settle()
		story(t, s)
	})
}

// settle lets events have their effect. It is too short for any loop's regular step.
func settle() { looptest.Pass(time.Second) }

func (s *server) helm(ctx context.Context, request contract.HelmRequest) (contract.HelmReply, error) {
	action := &helmAction{request, ctx.Done(), make(chan contract.HelmReply)}
	s.actions.Update(func(all []*helmAction) []*helmAction { return append(all, action) })
	select {
	case reply := <-action.reply:
		return reply, nil
	case <-ctx.Done():
		return contract.HelmReply{}, ctx.Err()
	}
}

// leads begins a new term.
func (s *server) leads(own bool) {
	s.lead.Set(roster.Lead{Own: own, Term: s.lead.Get().Term + 1})
	settle()
}

func (s *server) change(change func(*roster.State)) {
	s.Change(s.t, change)
	settle()
}

func (s *server) write(at, patch string) {
	s.api.Write(at, patch)
	settle()
}

func (s *server) delete(at string) {
	s.api.Delete(at)
	settle()
}

func (s *server) disable(names ...string) {
	s.change(func(members *roster.State) {
		cluster := *members.Cluster
		cluster.Settings.Disabled = names
		members.Cluster = &cluster
	})
}

// cutOff fails all requests, until Intercept is called again.
func (s *server) cutOff() {
	s.api.Intercept(func(*http.Request) error { return errors.New("connection refused") })
	s.api.BreakWatches()
	settle()
}

// onWrite intercepts the writes whose path has the part.
func (s *server) onWrite(part string, intercept func(*http.Request) error) {
	s.api.Intercept(func(request *http.Request) error {
		if request.Method != http.MethodGet && strings.Contains(request.URL.Path, part) {
			return intercept(request)
		}
		return nil
	})
}

func (s *server) findings() (text string) {
	for _, f := range s.env.Board.Current() {
		text += f.Text()
	}
	return text
}

func TestOnlyTheLeaderWritesTheClustersObjects(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		const info = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
		testkit.Equal(t, s.api.Get(info), nil)
		s.leads(true)
		testkit.Contains(t, s.api.Get(info).Text("data.kubeconfig"), "192.0.2.14:6443")
		looptest.Pass(6 * time.Minute)
		testkit.Equal(t, s.findings(), "")

		// A new term trusts nothing that the last one wrote.
		s.leads(false)
		s.delete(info)
		testkit.Equal(t, s.api.Get(info), nil)
		s.leads(true)
		testkit.Contains(t, s.api.Get(info).Text("data.kubeconfig"), "192.0.2.14:6443")
	})
}
