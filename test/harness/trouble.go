package harness

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"muster/internal/lab/cluster"
)

// troublePatience is short, since a dead API may be why the test failed.
const troublePatience = 5 * time.Second

// podTrouble has a line for each pod that is not ready, which no supervisor's log tells of.
// It never ends the test, so it can run in a cleanup.
func (c *Cluster) podTrouble() ([]string, error) {
	server := c.liveServer()
	if server == nil {
		return nil, nil
	}
	api, err := cluster.OpenAPI(server.Lab)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	ctx, cancel := context.WithTimeout(context.Background(), troublePatience)
	defer cancel()

	var pods struct{ Items []Pod }
	if err := api.Call(ctx, http.MethodGet, "/api/v1/pods?fieldSelector=status.phase!%3DSucceeded", nil, &pods); err != nil {
		return nil, err
	}
	var warnings struct {
		Items []struct {
			InvolvedObject struct{ UID string }
			Message        string
		}
	}
	if err := api.Call(ctx, http.MethodGet, "/api/v1/events?fieldSelector=type%3DWarning", nil, &warnings); err != nil {
		return nil, err
	}
	// Events come sorted by name, and the names of one object's events end in the time.
	lastWarning := map[string]string{}
	for _, warning := range warnings.Items {
		lastWarning[warning.InvolvedObject.UID] = warning.Message
	}
	var trouble []string
	for _, pod := range pods.Items {
		if err := pod.Ready(); err != nil {
			trouble = append(trouble, fmt.Sprintf("node %q: %.200s; last warning %.300q", pod.Spec.NodeName, err, lastWarning[pod.Metadata.UID]))
		}
	}
	return trouble, nil
}
