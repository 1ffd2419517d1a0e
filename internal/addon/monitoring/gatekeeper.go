package monitoring

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"muster/internal/kube"
)

const (
	// admittedFor is how long a token works after its account has lost the right.
	admittedFor = time.Minute
	mostTokens  = 64
	// reviewsPerSecond bounds what strangers can make a node ask of the API. A token that has been admitted before is exempt.
	reviewsPerSecond = 10
)

// Gatekeeper admits the tokens that the API server would admit to its own /metrics.
type Gatekeeper struct {
	client   *kube.Client
	admitted *lru.Cache
	reviews  *rate.Limiter
}

// NewGatekeeper needs a client with a kubelet's rights.
func NewGatekeeper(client *kube.Client) *Gatekeeper {
	return &Gatekeeper{client, lru.New(mostTokens), rate.NewLimiter(reviewsPerSecond, reviewsPerSecond)}
}

// Admit returns an HTTP status.
func (g *Gatekeeper) Admit(ctx context.Context, token string) int {
	key := sha256.Sum256([]byte(token))
	since, known := g.admitted.Get(key)
	switch {
	case token == "":
		return http.StatusUnauthorized
	case known && time.Since(since.(time.Time)) < admittedFor:
		return http.StatusOK
	case !known && !g.reviews.Allow():
		return http.StatusTooManyRequests
	}
	status := g.review(ctx, token)
	if status == http.StatusOK {
		g.admitted.Add(key, time.Now())
	} else if status != http.StatusServiceUnavailable {
		g.admitted.Remove(key)
	}
	return status
}

func (g *Gatekeeper) review(ctx context.Context, token string) int {
	var identity struct {
		Status struct {
			Authenticated bool
			User          struct {
				Username, UID string
				Groups        []string
				Extra         map[string][]string
			}
		}
	}
	if g.post(ctx, "/apis/authentication.k8s.io/v1/tokenreviews", object{"token": token}, &identity) != nil {
		return http.StatusServiceUnavailable
	} else if !identity.Status.Authenticated {
		return http.StatusUnauthorized
	}
	var access struct{ Status struct{ Allowed bool } }
	user := identity.Status.User
	if g.post(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", object{
		"user": user.Username, "uid": user.UID, "groups": user.Groups, "extra": user.Extra, "nonResourceAttributes": object{"path": "/metrics", "verb": "get"},
	}, &access) != nil {
		return http.StatusServiceUnavailable
	} else if !access.Status.Allowed {
		return http.StatusForbidden
	}
	return http.StatusOK
}

func (g *Gatekeeper) post(ctx context.Context, path string, spec object, reply any) error {
	body, err := json.Marshal(object{"spec": spec})
	if err == nil {
		body, err = g.client.Raw().Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).Timeout(headerTimeout).DoRaw(ctx)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(body, reply)
}
