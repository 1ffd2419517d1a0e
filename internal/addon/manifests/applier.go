package manifests

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/finding"
	"muster/internal/kube"
)

const (
	// pruneDelay lets the second of two saves arrive, when an object moves between files.
	pruneDelay = 3 * time.Second
	// refusalPatience covers a CRD that is being established, and writerPatience an ordinary copy.
	refusalPatience = 2 * time.Second
	writerPatience  = 10 * time.Second

	firstRetry   = 250 * time.Millisecond
	longestRetry = 30 * time.Second
)

// Applier applies all servers' manifests. Only one in a cluster may run at a time.
type Applier struct {
	Client *kube.Client
	Board  *finding.Board
	Log    *slog.Logger

	// inputs stands for what the last pass was given. The next is due when that changes, or at retryAt.
	inputs  string
	retryAt time.Time
	backoff time.Duration
	// applied holds each object as this applier wrote it.
	applied map[identity]version
	// since holds when each state began that is being waited out.
	since    map[any]time.Time
	reported []string
}

// Withdraw takes the findings off the board, once there is to be no further Sync.
func (a *Applier) Withdraw() { a.report(nil) }

// Stem is the name by which a file is disabled.
func Stem(file string) string {
	return strings.ToLower(strings.TrimSuffix(path.Base(file), path.Ext(file)))
}

// Builtin returns a server whose folder holds one file of Muster's own. The name
// starts with a slash, so that no user's file can have it.
func Builtin(name string, text []byte) *Server {
	return &Server{
		ID: name, Name: "Muster itself", Entries: []Entry{{Name: name, Digest: digestOf(text)}},
		Read: func(context.Context, string) ([]byte, error) { return text, nil },
	}
}

// Switches says which files are disabled.
type Switches struct {
	// Off reports whether a file's objects are to be removed.
	Off func(file string) bool
	// Version changes whenever an answer of Off may have.
	Version string
}

// Sync makes a pass if one is due. It returns when it wants to be called again, or zero if not until something changes.
func (a *Applier) Sync(ctx context.Context, servers []*Server, switches Switches) (time.Time, error) {
	given := []any{switches.Version}
	for _, server := range servers {
		given = append(given, server.ID, server.Away, server.Entries)
	}
	encoded, _ := json.Marshal(given)
	inputs := digestOf(encoded)
	if inputs != a.inputs {
		a.backoff = firstRetry
	} else if a.retryAt.IsZero() || time.Now().Before(a.retryAt) {
		return a.retryAt, nil
	}
	p := &pass{
		of: a, api: &api{a.Client, map[string][]metav1.APIResource{}}, servers: servers,
		waiting: map[any]time.Time{}, findings: map[string]*finding.Finding{},
	}
	if err := p.run(ctx, switches.Off); err != nil {
		a.inputs = ""
		return time.Time{}, err
	}
	a.report(p.findings)
	a.inputs, a.since, a.retryAt = inputs, p.waiting, time.Time{}
	if p.unfinished {
		a.retryAt, a.backoff = time.Now().Add(a.backoff), min(a.backoff*3/2, longestRetry)
	}
	return a.retryAt, nil
}

func (a *Applier) report(findings map[string]*finding.Finding) {
	files := slices.Sorted(maps.Keys(findings))
	for _, file := range slices.Concat(a.reported, files) {
		a.Board.Set("manifest:"+file, findings[file].OrNil())
	}
	a.reported = files
}
