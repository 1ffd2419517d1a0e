package harness

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"muster/internal/finding"
)

// WantJoined waits until an agent is attached to a server and has no error, and returns who it is.
func (h *Host) WantJoined() (self Member) {
	h.c.t.Helper()
	h.await(h.Name+" has joined", func(string) error {
		status, err := h.TryStatus()
		if self = status.Node; err == nil && (!self.Online || len(finding.Errors(status.Findings)) > 0) {
			err = fmt.Errorf("it is %+v, and reports:\n%s", self, Texts(status.Findings))
		}
		return err
	})
	return self
}

// Holder returns the member that has the name. It is zero if there is none.
func (c *Cluster) Holder(name string) Member {
	c.t.Helper()
	holders := slices.DeleteFunc(c.Members(), func(m Member) bool { return m.Name != name })
	if len(holders) > 1 {
		c.t.Fatalf("one name has several holders: %+v", holders)
	}
	return append(holders, Member{})[0]
}

// WantOffline waits until the servers know that the member is not connected.
func (c *Cluster) WantOffline(member Member) {
	c.t.Helper()
	c.Eventually(member.Name+" is offline", func() error {
		if now := c.Holder(member.Name); now.Online || now.ID != member.ID {
			return fmt.Errorf("its name is held by %+v", now)
		}
		return nil
	})
}

// Node is what tests look at in a Node.
type Node struct {
	Metadata struct {
		UID                 string
		Labels, Annotations map[string]string
	}
	Status struct {
		NodeInfo   struct{ KubeletVersion string }
		Conditions []struct{ Type, Status, Reason string }
	}
}

// NodePath is where the API has the Node with that name.
func NodePath(name string) string { return "/api/v1/nodes/" + name }

// WantNode waits until there is a Node that was made for the member.
func (c *Cluster) WantNode(member Member) (node Node) {
	c.t.Helper()
	c.Eventually(member.Name+" has its Node", func() error {
		node = Node{}
		err := c.Call(http.MethodGet, NodePath(member.Name), nil, &node)
		if owner := node.Metadata.Annotations["muster/member-id"]; err == nil && owner != member.ID {
			err = fmt.Errorf("the Node is that of %s, not %s", owner, member.ID)
		}
		return err
	})
	return node
}

// WantNotFound waits until the API has nothing at the path.
func (c *Cluster) WantNotFound(path string) {
	c.t.Helper()
	c.Eventually(path+" is gone", func() error {
		switch err := c.Call(http.MethodGet, path, nil, nil); {
		case err == nil:
			return errors.New("it is there")
		case !strings.Contains(err.Error(), "404 Not Found"):
			return err
		}
		return nil
	})
}

// WantRemoved waits until neither the roster nor Kubernetes has a node of that name.
func (c *Cluster) WantRemoved(name string) {
	c.t.Helper()
	c.Eventually(name+" is off the roster", func() error {
		if holder := c.Holder(name); holder.ID != "" {
			return fmt.Errorf("its name is held by %+v", holder)
		}
		return nil
	})
	c.WantNotFound(NodePath(name))
}

// Has reports whether anything is at the path in the host.
func (h *Host) Has(path string) bool {
	h.c.t.Helper()
	return h.Run("test", "-e", path).Code == 0
}
