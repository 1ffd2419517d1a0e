//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// noticing is how long a node may call itself ready while it does not work. It allows for one check that was under way.
const noticing = 25 * time.Second

// wantTruth compares each node's status with what works there. A node that says it is not ready is left to
// awaitWhole, so the next episode often finds the cluster still on its way back.
func (r *run) wantTruth() {
	for _, h := range r.members() {
		r.c.Within(noticing, h.Name+" works, or says that it does not", func() error {
			status, err := h.TryStatus()
			if err != nil || !status.Ready {
				return nil
			}
			if err := r.works(h, status); err != nil {
				return fmt.Errorf("it says that it is ready, but %w", err)
			}
			return nil
		})
	}
}

// works goes by the kernel's word and by real requests, and by nothing that the supervisor says but its children's IDs.
func (r *run) works(h *harness.Host, status harness.Status) error {
	for _, child := range status.Components {
		if state := h.Run("ps", "-o", "state=", "-p", fmt.Sprint(child.PID)).Stdout; state == "" || strings.HasPrefix(state, "T") {
			return fmt.Errorf("%s is frozen or gone", child.Name)
		}
	}
	if !slices.Contains(r.servers, h) {
		_, err := h.Get("http://127.0.0.1:10248/healthz")
		return cmp.Or(err, h.Muster("crictl", "--timeout", "3s", "pods", "--quiet").Err())
	}
	api, err := cluster.OpenAPI(h.Lab)
	if err != nil {
		return err
	}
	defer api.Close()
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return api.Call(ctx, http.MethodGet, configMaps+"/"+registerName(0), nil, nil)
}
