//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
	"muster/test/obstacle"
)

// story is a subtest that shares its cluster with others.
type story struct {
	name string
	tell func(*testing.T, *harness.Cluster)
	// fixes is the code, if any, whose printed fix the story follows.
	fixes finding.Code
}

// tellAll fails a story that does not follow the fix that it claims to.
func tellAll(c *harness.Cluster, stories []story) {
	for _, s := range stories {
		c.Run(s.name, func(t *testing.T, c *harness.Cluster) {
			if s.tell(t, c); s.fixes != "" && !c.Fixed(s.fixes) {
				t.Errorf("the story did not follow the printed fix of %s", s.fixes)
			}
		})
	}
}

// startQuickly makes a cluster of one server, s1, that runs no pods.
func startQuickly(t *testing.T, family lab.Family, flags ...string) *harness.Cluster {
	c := harness.Start(t, family)
	c.Server("s1", append([]string{harness.NoPods}, flags...)...)
	return c
}

func proposesCommand(code finding.Code) bool { return len(finding.New(code, "").Commands()) > 0 }

func TestEveryPrintedFixHasAStory(t *testing.T) {
	all := slices.Concat(obstacleStories(obstacle.All()), identityStories, removalStories, otherClusterStories, crampedStories, keyStories, exposureStories, healthStories)
	for _, declared := range finding.Catalog {
		if proposesCommand(declared.Code) && !slices.ContainsFunc(all, func(s story) bool { return s.fixes == declared.Code }) {
			t.Errorf("no story follows the fix of %s: %s", declared.Code, declared.Fix)
		}
	}
}
