package controller

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"muster/internal/kube"
	"muster/internal/loop/looptest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

const podsPath = "/api/v1/namespaces/default/pods"

// withAgents adds a1 to a4, and has a1 run a pod of each kind.
func (s *server) withAgents() {
	heard := map[string]string{}
	s.change(func(members *roster.State) {
		for i := 1; i <= 4; i++ {
			name := fmt.Sprint("a", i)
			members.Members[name], heard[name] = &roster.Member{Phase: roster.Active, Peer: roster.Peer{
				ID: name, Name: name, Role: roster.Agent, Machine: rostertest.Agent(name).Machine, PodCIDRs: members.Cluster.Settings.Block(i),
			}}, "run"
		}
	})
	s.heard.Set(heard)
	s.leads(true)
	const unreachable = `{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": %d}`
	for _, pod := range []struct {
		name, owner, claim string
		seconds            int
	}{{"web", "ReplicaSet", "", 315360000}, {"patient", "ReplicaSet", "", 3600}, {"tied", "ReplicaSet", "data", 315360000}, {"member", "StatefulSet", "", 315360000}} {
		s.write(podsPath+"/"+pod.name, fmt.Sprintf(`{"metadata": {"ownerReferences": [{"kind": %q}]}, "status": {"conditions": [{"type": "Ready", "status": "True"}]},
			"spec": {"nodeName": "a1", "volumes": [{"persistentVolumeClaim": {"claimName": %q}}], "tolerations": [`+unreachable+`]}}`, pod.owner, pod.claim, pod.seconds))
	}
	s.write("/api/v1/persistentvolumes/data", `{"spec": {"local": {}, "claimRef": {"namespace": "default", "name": "data"}}}`)
	looptest.Pass(time.Minute)
}

func (s *server) silence(echo error, names ...string) {
	heard := maps.Clone(s.heard.Get())
	for _, name := range names {
		delete(heard, name)
	}
	s.echo.Set(echo)
	s.heard.Set(heard)
}

func (s *server) pods(field string) string { return fmt.Sprint(s.api.Fields(podsPath, "", field)) }

const readiness, allPods = "status.conditions.0.status", "[web patient tied member]"

func TestALostNodesPodsLeave(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.withAgents()
		s.silence(errors.New("no echo"), "a1")
		looptest.Pass(2 * time.Second)
		testkit.Equal(t, s.pods(readiness), "[False False False False]")
		testkit.Equal(t, s.api.Get("/api/v1/nodes/a1").Text("spec.taints.0.key"), kube.LostTaint)
		looptest.Pass(30 * time.Second)
		testkit.Equal(t, s.pods("metadata.name"), allPods)
		looptest.Pass(15 * time.Second)
		testkit.Equal(t, s.pods("metadata.name"), "[patient tied member]")

		s.write("/api/v1/nodes/a1", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": `+testkit.JSON(time.Now())+`}]}}`)
		looptest.Pass(6 * time.Minute)
		testkit.Equal(t, s.pods("metadata.name"), "[patient tied]")
	})
}

func TestANodeThatOnlyRestartsMusterKeepsItsPods(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.withAgents()
		s.silence(nil, "a1")
		looptest.Pass(4 * time.Minute)
		testkit.Equal(t, s.pods(readiness), "[True True True True]")
	})
}

func TestNothingIsEvictedWhenManyNodesVanish(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.withAgents()
		before := s.heard.Get()
		s.silence(errors.New("no echo"), "a1", "a2", "a3")
		looptest.Pass(time.Hour)
		testkit.Equal(t, s.pods("metadata.name"), allPods)
		s.heard.Set(before)
		looptest.Pass(2 * time.Second)
		testkit.Equal(t, s.pods(readiness), "[True True True True]")
		testkit.Equal(t, s.api.Get("/api/v1/nodes/a1").Text("spec.taints.0.key"), "")
	})
}
