package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
)

// Kind is what a job does.
type Kind string

// The kinds.
const (
	Backup  Kind = "backup"
	Restore Kind = "restore"
	Move    Kind = "move"
)

const (
	mostJobs = 8
	// rememberedJobs is how many that have ended can still be asked about.
	rememberedJobs = 64
)

// Request asks for a job.
type Request struct {
	Kind Kind `json:"kind"`
	// Claim is NAMESPACE/NAME, and so is As: the claim that a restore is to fill instead.
	Claim string `json:"claim"`
	As    string `json:"as,omitempty"`
	// To is a node's name.
	To string `json:"to,omitempty"`
	// At has a restore pass over later backups.
	At time.Time `json:"at,omitzero"`
	// Full has a backup rely on no earlier one.
	Full bool `json:"full,omitempty"`
	// HandOver names a node that is about to go. No backup is taken then: those that it alone has are copied to another.
	HandOver string `json:"handOver,omitempty"`
}

// Job is a backup, a restore or a move, as far as it has come.
type Job struct {
	ID string `json:"id"`
	Request
	Stage string `json:"stage"`
	// Sent counts the bytes that have crossed the link, and Bytes those that the volume holds, once that is known.
	Sent  int64 `json:"sent"`
	Bytes int64 `json:"bytes"`
	Done  bool  `json:"done"`
	// Failure is nil if it went well.
	Failure *finding.Finding `json:"failure,omitempty"`
	// Node has the volume. Taken is the time of the backup that was made or restored, and Places have that backup.
	Node   string    `json:"node,omitempty"`
	Taken  time.Time `json:"taken,omitzero"`
	Places []string  `json:"places,omitempty"`
	// Pause is for how many seconds the volume's pods stood still for a backup, or were without it for a move or a restore.
	Pause float64 `json:"pause"`
	// Notes say what a person should know or do next.
	Notes []string `json:"notes,omitempty"`

	// passedOver is set if a better place for a backup was tried, and failed.
	passedOver bool
}

type job struct {
	latest.Value[Job]
	sent atomic.Int64
	// claims are those that no other job may touch meanwhile.
	claims    []string
	scheduled bool
	cancel    context.CancelCauseFunc
}

func (j *job) edit(change func(*Job)) {
	j.Update(func(now Job) Job { change(&now); return now })
}

func (j *job) stage(format string, args ...any) {
	j.edit(func(now *Job) { now.Stage = fmt.Sprintf(format, args...) })
}

func (j *job) note(format string, args ...any) {
	j.edit(func(now *Job) { now.Notes = append(slices.Clone(now.Notes), fmt.Sprintf(format, args...)) })
}

func (j *job) report() Job {
	now := j.Get()
	now.Sent = j.sent.Load()
	return now
}

func isDone(j Job) bool { return j.Done }

// Steward backs volumes up, restores and moves them. Only the server that leads has one, and
// so no backup is pruned while another is written, and no volume is in two jobs.
type Steward struct {
	Client  *kube.Client
	Members func() *roster.State
	Places  *Places
	Plan    func() backup.Plan
	Log     *slog.Logger

	// Ended is set when any job does, and Relocated when a move or a restore does.
	Ended, Relocated latest.Value[struct{}]

	mu sync.Mutex
	// leading is nil once the lead is lost.
	leading context.Context
	jobs    []*job
	running sync.WaitGroup
	// These are KeepSchedule's alone.
	attempts map[types.UID]attempt
	pruned   time.Time
}

// Lead lets jobs start, which end when ctx does. Once it has, wait returns when they have ended.
func (s *Steward) Lead(ctx context.Context) (wait func()) {
	s.leading = ctx
	return func() {
		s.mu.Lock()
		s.leading = nil
		s.mu.Unlock()
		s.running.Wait()
	}
}

// FromLeader explains the failure of a request that was passed on to the server that leads.
func FromLeader(err error) error {
	if finding.From(err).Code == finding.Unknown {
		return errLeadLost
	}
	return err
}

var (
	// ErrNotLeading is the answer of a server that has no Steward at work.
	ErrNotLeading = finding.New(finding.ServerBusy, "no server leads the cluster just now").WithFix("try again in a moment")
	errLeadLost   = finding.New(finding.ServerBusy, "the server that was doing this has stopped, or no longer leads").WithFix("run the command again")
	errCancelled  = finding.New(finding.NotAllowed, "the job was called off before it had ended").WithFix("run the command again")
)

// WasCalledOff reports whether a job has failed because a person asked for that.
func WasCalledOff(err error) bool {
	return err != nil && finding.From(err).Summary == errCancelled.Summary
}

func trimmed(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

// ParseClaim reads NAMESPACE/NAME, or a name in the default namespace.
func ParseClaim(text string) (string, error) {
	if !strings.Contains(text, "/") {
		text = "default/" + trimmed(text)
	}
	c, err := claimNamed(trimmed(text))
	if err != nil {
		return "", finding.From(err).WithFix("write it as NAMESPACE/NAME, each of letters, digits and hyphens")
	}
	return c.key(), nil
}

func (r Request) cleaned() (_ Request, err error) {
	r.To = strings.ToLower(trimmed(r.To))
	if r.Claim, err = ParseClaim(r.Claim); err != nil || r.As == "" {
		return r, err
	}
	if namespace, _, _ := strings.Cut(r.Claim, "/"); !strings.Contains(r.As, "/") {
		r.As = namespace + "/" + trimmed(r.As)
	}
	r.As, err = ParseClaim(r.As)
	return r, err
}

// plan is a job that has been checked, and has changed nothing yet.
type plan struct {
	claims       []string
	consequences []string
	run          func(context.Context, *job) error
}

func (s *Steward) plan(ctx context.Context, request Request) (plan, error) {
	cluster, err := survey(ctx, s.Client)
	switch {
	case err != nil:
		return plan{}, err
	case request.Kind == Backup:
		return s.planBackup(cluster, request)
	case request.Kind == Restore:
		return s.planRestore(ctx, cluster, request)
	case request.Kind == Move:
		return s.planMove(ctx, cluster, request)
	}
	return plan{}, finding.New(finding.ConfigInvalid, "%.32q is neither backup, restore nor move", request.Kind)
}

// Weigh says what would follow from the job, or fails as its start would.
func (s *Steward) Weigh(ctx context.Context, request Request) ([]string, error) {
	request, err := request.cleaned()
	if err != nil {
		return nil, err
	}
	if same := s.underWay(request); same != nil {
		return []string{"That is under way already."}, nil
	}
	if err := s.settleFor(ctx, request); err != nil {
		return nil, err
	}
	p, err := s.plan(ctx, request)
	return p.consequences, err
}

// Start returns at once. Asked again for a job that is under way, it returns that one.
func (s *Steward) Start(ctx context.Context, request Request) (Job, error) {
	request, err := request.cleaned()
	if err != nil {
		return Job{}, err
	}
	if same := s.underWay(request); same != nil {
		return same.report(), nil
	}
	if err := s.settleFor(ctx, request); err != nil {
		return Job{}, err
	}
	// A job that ends between the plan and its start would leave the plan out of date.
	for {
		ended := s.Ended.Changed()
		p, err := s.plan(ctx, request)
		if err != nil {
			return Job{}, err
		}
		j, err := s.launch(request, p, false, ended)
		if !errors.Is(err, errPlanAgain) {
			return cmp.Or(j, &job{}).report(), err
		}
		latest.Sleep(ctx, time.Second, ended)
	}
}

func (s *Steward) underWay(request Request) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if now := j.Get(); !now.Done && !j.scheduled && now.Kind == request.Kind && now.Claim == request.Claim && now.As == request.As &&
			now.To == request.To && now.At.Equal(request.At) && now.Kind != Backup {
			return j
		}
	}
	return nil
}

var errPlanAgain = errors.New("another job is ending")

// launch has the schedule's jobs give way to a person's.
func (s *Steward) launch(request Request, p plan, scheduled bool, ended <-chan struct{}) (*job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-ended:
		return nil, errPlanAgain
	default:
	}
	active := slices.DeleteFunc(slices.Clone(s.jobs), func(j *job) bool { return j.Get().Done })
	for _, other := range active {
		switch now := other.Get(); {
		case !slices.ContainsFunc(other.claims, func(claim string) bool { return slices.Contains(p.claims, claim) }):
		case other.scheduled && !scheduled:
			other.cancel(errCancelled)
			return nil, errPlanAgain
		default:
			return nil, finding.New(finding.ServerBusy, "a %s of %s is under way", now.Kind, now.Claim).With("stage", "%s", now.Stage).WithFix("wait for that to end")
		}
	}
	if s.leading == nil {
		return nil, ErrNotLeading
	}
	if len(active) >= mostJobs {
		return nil, finding.New(finding.ServerBusy, "%d backups, restores or moves are under way, which is the most at a time", mostJobs).WithFix("wait for one to end")
	}
	leading := s.leading
	ctx, cancel := context.WithCancelCause(leading)
	j := &job{claims: p.claims, scheduled: scheduled, cancel: cancel}
	j.Set(Job{ID: pki.NewID(), Request: request, Stage: "starting"})
	if len(s.jobs)-len(active) > rememberedJobs {
		oldest := slices.IndexFunc(s.jobs, func(j *job) bool { return j.Get().Done })
		s.jobs = slices.Delete(s.jobs, oldest, oldest+1)
	}
	s.jobs = append(s.jobs, j)
	s.running.Go(func() {
		defer cancel(nil)
		err := p.run(ctx, j)
		if err != nil && leading.Err() != nil {
			err = errLeadLost
		} else if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		s.finish(j, err)
	})
	return j, nil
}

func (s *Steward) finish(j *job, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.edit(func(now *Job) {
		if now.Done = true; err != nil {
			now.Failure, now.Stage = diagnosed(err, *now), "failed"
		} else {
			now.Stage = "done"
		}
	})
	s.Ended.Set(struct{}{})
	if kind := j.Get().Kind; kind == Move || kind == Restore {
		s.Relocated.Set(struct{}{})
	}
}

func diagnosed(err error, j Job) *finding.Finding {
	if f := finding.From(err); f.Code != finding.Unknown {
		return f
	}
	return finding.New(finding.VolumeCopyFailed, "the %s of %s has failed", j.Kind, j.Claim).With("while", "%s", j.Stage).With("cause", "%.600v", err)
}

func (s *Steward) job(id string) (*job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.jobs, func(j *job) bool { return j.Get().ID == id }); i >= 0 {
		return s.jobs[i], nil
	}
	return nil, errLeadLost
}

// Follow returns when the job has ended, or after a second.
func (s *Steward) Follow(ctx context.Context, id string) (Job, error) {
	j, err := s.job(id)
	if err != nil {
		return Job{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = j.Await(ctx, isDone)
	return j.report(), nil
}

// Cancel calls the job off. Unless it is past its last step, all is then as before.
func (s *Steward) Cancel(ctx context.Context, id string) (Job, error) {
	if j, err := s.job(id); err == nil {
		j.cancel(errCancelled)
	}
	return s.Follow(ctx, id)
}
