package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/state"
	"muster/internal/tree"
	"muster/internal/vault"
)

const (
	// A pass that was this quick has left little for the next, so no more are made while the pods run.
	quickPass      = 3 * time.Second
	mostLivePasses = 3
	longestHook    = 10 * time.Minute
)

// hook is what a pod wants run around a backup.
type hook struct {
	Pod       string   `json:"pod"`
	UID       string   `json:"uid"`
	Container string   `json:"container"`
	Before    []string `json:"before,omitempty"`
	After     []string `json:"after,omitempty"`
}

// pause is the record, in /run, of what a crash would leave undone.
type pause struct {
	Hooks   []hook   `json:"hooks"`
	Cgroups []string `json:"cgroups"`
}

func (c *Copier) pauseFile() string { return c.Disk.Paths.InRun("volume-pause.json") }

// podsUsing returns the UIDs of those for which the kubelet has mounted the volume.
func (c *Copier) podsUsing(volume string) (uids []string) {
	mounts, _ := filepath.Glob(filepath.Join(c.KubeletDir, "pods", "*", "volumes", "kubernetes.io~local-volume", volume))
	for _, mount := range mounts {
		uids = append(uids, filepath.Base(filepath.Dir(filepath.Dir(filepath.Dir(mount)))))
	}
	return uids
}

// catchUp makes passes while the pods run, so that little is left for when they must not.
func catchUp(ctx context.Context, pass *tree.Pass) error {
	for range mostLivePasses {
		began := time.Now()
		scanned, err := pass.Run(ctx)
		if pass.Former = scanned.Tree; err != nil || time.Since(began) < quickPass {
			return err
		}
	}
	return nil
}

// capture gives the keeper the volume as it is at one moment, and returns how long its pods stood still for that.
func (c *Copier) capture(ctx context.Context, request backupRequest, pass tree.Pass) (moment tree.Scanned, stood time.Duration, err error) {
	if err := catchUp(ctx, &pass); err != nil {
		return moment, 0, err
	}
	spool := tree.NewSpool(request.Directory.Root, vault.Room(request.Directory.Root))
	defer spool.Close()
	err = c.betweenHooks(ctx, request.Hooks, func() error {
		// What a hook has written need not hold the pods up.
		if len(request.Hooks) > 0 {
			if err := catchUp(ctx, &pass); err != nil {
				return err
			}
		}
		pass.Spool = spool
		moment, stood, err = c.standStill(ctx, request, pass)
		return err
	})
	if err == nil {
		moment.Tree, err = spool.Drain(ctx, moment.Tree, pass.Keeper)
	}
	return moment, stood, err
}

// betweenHooks lets one backup pause pods at a time, since two may share a pod.
func (c *Copier) betweenHooks(ctx context.Context, hooks []hook, work func() error) (err error) {
	c.pausing.Lock()
	defer c.pausing.Unlock()
	if err := c.resume(ctx); err != nil {
		c.Disk.Log.Warn(err.Error())
	}
	for i := 0; i < len(hooks) && err == nil; i++ {
		if err = state.WriteJSON(c.pauseFile(), pause{Hooks: hooks[:i+1]}); err == nil {
			err = c.runHook(ctx, hooks[i], beforeAnnotation, hooks[i].Before)
		}
	}
	if err == nil {
		err = work()
	}
	return cmp.Or(err, c.resume(context.WithoutCancel(ctx)))
}

func (c *Copier) runHook(ctx context.Context, h hook, annotation string, command []string) error {
	if len(command) == 0 {
		return nil
	}
	if err := c.Exec(ctx, h.UID, h.Container, command, longestHook); finding.Is(err, finding.NotRunning) {
		return err
	} else if err != nil {
		return finding.New(finding.BackupFailed, "the command in %s of the pod %s has failed", annotation, h.Pod).With("cause", "%v", err).
			WithFix("try it in the container %s, and correct that annotation", h.Container)
	}
	return nil
}

// Resume thaws the pods that a backup of an earlier run left frozen, and runs the commands that they are owed.
func (c *Copier) Resume(ctx context.Context) error {
	c.pausing.Lock()
	defer c.pausing.Unlock()
	return c.resume(ctx)
}

func (c *Copier) resume(ctx context.Context) (err error) {
	var left pause
	data, absent := os.ReadFile(c.pauseFile())
	if absent != nil {
		return nil
	}
	_ = json.Unmarshal(data, &left)
	host.Thaw(left.Cgroups)
	for _, h := range left.Hooks {
		err = cmp.Or(err, c.runHook(ctx, h, afterAnnotation, h.After))
	}
	// The runtime may be about to start.
	if finding.Is(err, finding.NotRunning) || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	return cmp.Or(err, os.Remove(c.pauseFile()))
}

func (c *Copier) standStill(ctx context.Context, request backupRequest, pass tree.Pass) (moment tree.Scanned, stood time.Duration, err error) {
	const attempts = 3
	volume := request.Directory.volume()
	for range attempts {
		pods := c.podsUsing(volume)
		cgroups := c.cgroupsOf(pods)
		if err := state.WriteJSON(c.pauseFile(), pause{request.Hooks, cgroups}); err != nil {
			return moment, 0, err
		}
		stood, err = c.WhileFrozen(ctx, cgroups, request.LongestPause, func(ctx context.Context) (err error) {
			moment, err = pass.Run(ctx)
			return err
		})
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return moment, stood, finding.New(finding.BackupFailed, "the files that keep changing cannot be read in the %v for which their pods may stand still", request.LongestPause).
				WithFix("allow more time, by the claim's annotation %s", pauseAnnotation)
		}
		// A pod may have come meanwhile, or have had no cgroup to freeze.
		if now := c.podsUsing(volume); err != nil || slices.Equal(now, pods) && len(cgroups) == len(pods) {
			return moment, stood, err
		}
	}
	return moment, stood, finding.New(finding.BackupFailed, "the volume's pods cannot be held still, as they are starting or ending, or have no cgroup of their own").
		WithFix("try again in a moment; if the kubelet is given cgroups-per-qos or cgroup-root, remove that")
}

func (c *Copier) cgroupsOf(pods []string) (cgroups []string) {
	for _, uid := range pods {
		if cgroup := c.PodCgroup(uid); cgroup != "" {
			cgroups = append(cgroups, cgroup)
		}
	}
	return cgroups
}

// hookOf reads a pod's annotations. A command is a JSON list of words, or else a line for the container's shell.
func hookOf(p pod) (h hook, wanted bool, err error) {
	h = hook{Pod: p.Namespace + "/" + p.Name, UID: string(p.UID), Container: cmp.Or(trimmed(p.Annotations[containerAnnotation]), p.firstContainer())}
	for annotation, command := range map[string]*[]string{beforeAnnotation: &h.Before, afterAnnotation: &h.After} {
		const longestCommand = 4096
		switch text := trimmed(p.Annotations[annotation]); {
		case len(text) > longestCommand:
			err = fmt.Errorf("%s is over %d bytes", annotation, longestCommand)
		case jsonList().MatchString(text):
			if json.Unmarshal([]byte(text), command) != nil {
				err = fmt.Errorf("%s begins like a JSON list of words, and is none", annotation)
			}
		case text != "":
			*command = []string{"sh", "-c", text}
		}
	}
	if wanted = len(h.Before)+len(h.After) > 0; wanted && !p.hasContainer(h.Container) {
		err = fmt.Errorf("%s names %.64q, and there is no such container", containerAnnotation, h.Container)
	}
	if err != nil {
		err = finding.New(finding.ConfigInvalid, "on the pod %s, %v", h.Pod, err).WithFix("correct that annotation")
	}
	return h, wanted, err
}
