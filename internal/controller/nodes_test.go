package controller

import (
	"errors"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

const (
	nodes = "/api/v1/nodes/"
	pods  = "/api/v1/namespaces/default/pods/"
)

// joins returns the new member's ID.
func (s *server) joins(name string) string {
	member := roster.NewMember(pki.NewKey().PublicDER(), rostertest.Agent(name), rostertest.Epoch)
	s.change(func(members *roster.State) {
		member.Phase, member.PodCIDRs = roster.Active, members.Cluster.Settings.Block(len(members.Members))
		member.Labels, member.Taints = map[string]string{"zone": "attic"}, []string{"slow=true:NoSchedule"}
		members.Members[member.ID] = member
	})
	return member.ID
}

func (s *server) member(id string) *roster.Member { return s.Roster.Latest.Get().Members[id] }

func TestAnyServerMakesANewMembersNodeWhole(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		id := s.joins("a1")
		node := s.api.Get(nodes + "a1")
		testkit.HasJSON(t, testkit.JSON(node), `{
			"metadata": {"labels": {"zone": "attic"}, "uid": "`+s.member(id).NodeUID+`"},
			"spec": {"podCIDR": "10.42.1.0/24", "taints": [{"key": "slow", "effect": "NoSchedule"}]}
		}`)
	})
}

func TestNodeThatNoMemberOwnsMakesWayWithItsPods(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.write(nodes+"a1", `{}`)
		s.write(pods+"stale", `{"spec": {"nodeName": "a1"}}`)
		id := s.joins("a1")
		testkit.Equal(t, s.api.Get(nodes+"a1").Text("metadata.annotations.muster/member-id"), id)
		testkit.Equal(t, s.api.Get(pods+"stale"), nil)
		testkit.Equal(t, s.member(id).Phase, roster.Active)
	})
}

func TestRemovedMembersNodeAndPodsAreDeleted(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		id := s.joins("a1")
		s.write(pods+"own", `{"spec": {"nodeName": "a1"}}`)
		s.write(pods+"other", `{"spec": {"nodeName": "a"}}`)
		s.change(func(members *roster.State) { members.Bury(id, "it was removed", rostertest.Epoch) })
		testkit.Equal(t, s.api.Fields(nodes, "", "metadata.name"), []string{"a"})
		testkit.Equal(t, s.api.Fields(pods, "", "metadata.name"), []string{"other"})
		testkit.Equal(t, s.member(id).Removal.Cleaned, true)
	})
}

func TestDeletingANodeRemovesItsMemberEvenUnwatched(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		watched, unwatched, bystander := s.joins("a1"), s.joins("a2"), s.joins("a3")
		phases := func() []roster.Phase {
			return []roster.Phase{s.member(watched).Phase, s.member(unwatched).Phase, s.member(bystander).Phase}
		}
		s.delete(nodes + "a1")
		s.cutOff()
		s.delete(nodes + "a2")
		testkit.Equal(t, phases(), []roster.Phase{roster.Removed, roster.Active, roster.Active})
		s.api.Intercept(nil)
		looptest.Pass(loop.LongestRetry)
		testkit.Equal(t, phases(), []roster.Phase{roster.Removed, roster.Removed, roster.Active})
	})
}

func TestOnlyServersNodeComesBack(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		before := s.member("a").NodeUID
		s.delete(nodes + "a")
		after := s.member("a").NodeUID
		testkit.Equal(t, []any{s.member("a").Phase, after == before, s.api.Get(nodes + "a").Text("metadata.uid")}, []any{roster.Active, false, after})
	})
}

func TestRefusedNodeIsOnItsMembersRecordUntilItIsMade(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.onWrite("/nodes", func(*http.Request) error {
			return apierrors.NewForbidden(schema.GroupResource{Resource: "nodes"}, "a1", errors.New("the webhook says no"))
		})
		id := s.joins("a1")
		testkit.Code(t, s.member(id).Blocked.OrNil(), finding.NodeBlocked)
		testkit.Contains(t, s.member(id).Blocked.Text(), "the webhook says no")
		s.api.Intercept(nil)
		looptest.Pass(loop.LongestRetry)
		testkit.Equal(t, s.member(id).Blocked, nil)
		testkit.Equal(t, s.api.Fields(nodes, "", "metadata.name"), []string{"a", "a1"})
	})
}
