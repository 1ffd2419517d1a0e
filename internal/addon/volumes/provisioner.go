package volumes

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/roster"
)

const (
	parallelTasks = 8
	taskTimeout   = 20 * time.Second
	retryAfter    = 5 * time.Second
	// repeatAfter is well within the hour for which Kubernetes keeps an Event.
	repeatAfter = 10 * time.Minute
)

// Provisioner makes and reclaims volumes. One server should run it at a time,
// though an overlap does no harm. Trouble with one claim or volume is an Event on it.
type Provisioner struct {
	Client  *kube.Client
	Members func() *roster.State
	// Ask makes a request of the member with the ID.
	Ask func(ctx context.Context, id, messageType string, request, reply any) error

	// ClaimsChanged calls for SyncClaims, and VolumesChanged for SyncVolumes.
	ClaimsChanged, VolumesChanged Alarm

	// cleared holds the IDs of the members that know that they have no volume.
	cleared sync.Map
	mu      sync.Mutex
	warned  map[warning]time.Time
}

// Alarm wakes a loop, at once or for a retry.
type Alarm struct {
	latest.Value[struct{}]
	retry *time.Timer
}

func (a *Alarm) ring() { a.Set(struct{}{}) }

func (a *Alarm) ringLater() {
	if a.retry != nil {
		a.retry.Stop()
	}
	a.retry = time.AfterFunc(retryAfter, a.ring)
}

func (p *Provisioner) on() bool { return p.Members().Cluster.Settings.Runs(roster.LocalStorage) }

// WatchClaims sets ClaimsChanged, until its watch ends.
func (p *Provisioner) WatchClaims(ctx context.Context) error {
	return p.Client.Notify(ctx, claimsResource, p.ClaimsChanged.ring)
}

// WatchVolumes sets VolumesChanged, until its watch ends.
func (p *Provisioner) WatchVolumes(ctx context.Context) error {
	return p.Client.Notify(ctx, volumesResource, p.VolumesChanged.ring)
}

type task func(context.Context) error

// perform runs the tasks, and calls for another round if one fails.
func perform(ctx context.Context, tasks []task, alarm *Alarm) {
	var work errgroup.Group
	work.SetLimit(parallelTasks)
	for _, run := range tasks {
		work.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, taskTimeout)
			defer cancel()
			return run(ctx)
		})
	}
	if work.Wait() != nil {
		alarm.ringLater()
	}
}

func referenceTo(kind string, m metav1.ObjectMeta) kube.Reference {
	return kube.Reference{APIVersion: "v1", Kind: kind, Namespace: m.Namespace, Name: m.Name, UID: string(m.UID)}
}

type warning struct {
	about   kube.Reference
	message string
}

// warning makes an Event of the task's failure. Half of the time is kept back for that.
func (p *Provisioner) warning(about kube.Reference, reason string, run task) task {
	return func(ctx context.Context) error {
		attempt, cancel := context.WithTimeout(ctx, taskTimeout/2)
		defer cancel()
		err := run(attempt)
		if err != nil {
			_ = p.warn(ctx, about, reason, err)
		}
		return err
	}
}

// warn records an Event, unless the same one is recent.
func (p *Provisioner) warn(ctx context.Context, about kube.Reference, reason string, trouble error) error {
	said := warning{about, fmt.Sprintf("%.1000s", finding.Printable(trouble.Error()))}
	if p.hasWarned(said) {
		return nil
	}
	err := p.Client.Record(ctx, kube.Event{About: about, Type: kube.Warning, Reason: reason, Message: said.message, Component: ProvisionerName})
	if err == nil {
		p.noteWarning(said)
	}
	return err
}

func (p *Provisioner) hasWarned(said warning) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.warned[said]) < repeatAfter
}

func (p *Provisioner) noteWarning(said warning) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.warned == nil {
		p.warned = map[warning]time.Time{}
	}
	maps.DeleteFunc(p.warned, func(_ warning, at time.Time) bool { return time.Since(at) >= repeatAfter })
	p.warned[said] = time.Now()
}
