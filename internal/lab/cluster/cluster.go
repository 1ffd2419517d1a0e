// Package cluster runs Muster on the hosts of a lab, through its command line
// and its API alone, as a person would.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/state"
)

// The limits of a Plan.
const (
	MaxServers = 7
	MaxAgents  = 50
	MaxImages  = 64
)

// Plan is the cluster to bring up.
type Plan struct {
	Servers, Agents int
	// Images are archives on the real machine, which every host gets.
	Images []string
	// Routers are the kinds behind which the agents are put, each behind its own, in turn.
	Routers []lab.RouterKind
}

// Check refuses a plan that cannot work, before anything is made.
func (p Plan) Check() error {
	switch {
	case p.Servers < 1 || p.Servers > MaxServers:
		return finding.New(finding.ConfigInvalid, "a lab cannot have %d servers", p.Servers).WithFix("give --servers a number from 1 to %d", MaxServers)
	case p.Agents < 0 || p.Agents > MaxAgents:
		return finding.New(finding.ConfigInvalid, "a lab cannot have %d agents", p.Agents).WithFix("give --agents a number from 0 to %d", MaxAgents)
	case len(p.Images) > MaxImages:
		return finding.New(finding.ConfigInvalid, "a lab cannot take %d image archives", len(p.Images)).WithFix("give --image at most %d times", MaxImages)
	}
	for _, kind := range p.Routers {
		if err := kind.Check(); err != nil {
			return err
		}
	}
	for _, path := range p.Images {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return finding.New(finding.ConfigInvalid, "there is no file %q", path).WithFix("give --image the path of an OCI or Docker archive")
		}
	}
	return nil
}

func (p Plan) hostNames() []string {
	var names []string
	for i := range p.Servers {
		names = append(names, fmt.Sprint("s", i+1))
	}
	for i := range p.Agents {
		names = append(names, fmt.Sprint("a", i+1))
	}
	return names
}

// RoleOf returns the role of a host that Up named.
func RoleOf(name string) Role {
	if name[0] == 's' {
		return Server
	}
	return Agent
}

// Up fills an empty lab with the planned cluster, and returns when every Node is
// Ready and the kubeconfig works. forwarder is a command line that calls Forward
// on the listener that it inherits as descriptor 3.
func Up(ctx context.Context, l *lab.Lab, plan Plan, forwarder []string, progress io.Writer) error {
	began := time.Now()
	done := func(what string) {
		_, _ = fmt.Fprintf(progress, "✓ %-24s %5.1f s\n", what, time.Since(began).Seconds())
	}
	if err := keepImages(l, plan.Images); err != nil {
		return err
	}
	var hosts []*lab.Host
	for i, name := range plan.hostNames() {
		var options []lab.HostOption
		if agent := i - plan.Servers; agent >= 0 && len(plan.Routers) > 0 {
			router, err := l.AddRouter(name, plan.Routers[agent%len(plan.Routers)])
			if err != nil {
				return err
			}
			options = append(options, lab.Behind(router))
		}
		host, err := l.AddHost(name, options...)
		if err != nil {
			return err
		}
		if err := errors.Join(installImages(host), ctx.Err()); err != nil {
			return err
		}
		hosts = append(hosts, host)
	}
	done("hosts booted")
	founder := hosts[0]
	if err := Start(founder, Server, ""); err != nil {
		return err
	}
	if err := WaitReady(ctx, founder, founder); err != nil {
		return err
	}
	done(founder.Name() + " is ready")
	for _, host := range hosts[1:] {
		if err := join(ctx, host, founder); err != nil {
			return err
		}
	}
	for _, host := range hosts[1:] {
		if err := WaitReady(ctx, host, founder); err != nil {
			return err
		}
		done(host.Name() + " is ready")
	}
	return publish(ctx, founder, forwarder)
}

func join(ctx context.Context, host, server *lab.Host) error {
	role := RoleOf(host.Name())
	token, err := CreateToken(ctx, server, role)
	if err != nil {
		return err
	}
	return Start(host, role, token)
}

// Reimage empties a host's disk and joins it again, through another server.
func Reimage(ctx context.Context, host *lab.Host) error {
	servers, err := liveServers(host.Lab())
	if err != nil {
		return err
	}
	status, err := host.Status()
	if err != nil {
		return err
	}
	if status.Cut {
		return finding.New(finding.NoRoute, "%s is cut off, and could not join again", host.Name()).
			WithFix("first run %s", host.Lab().CommandLine("heal", host.Name()))
	}
	for _, server := range servers {
		if server.Name == host.Name() || server.Cut {
			continue
		}
		through, err := host.Lab().Host(server.Name)
		if err != nil {
			return err
		}
		return reimageThrough(ctx, host, through)
	}
	return finding.New(finding.QuorumAtRisk, "%s would have no server to join", host.Name()).
		WithFix("heal or reboot a server first; to start afresh, run %s", host.Lab().CommandLine("down"))
}

func reimageThrough(ctx context.Context, host, server *lab.Host) error {
	role := RoleOf(host.Name())
	// The token comes first, so that nothing is erased if there is none to be had.
	token, err := CreateToken(ctx, server, role)
	if err != nil {
		return err
	}
	if err := host.Reimage(); err != nil {
		return err
	}
	if err := installImages(host); err != nil {
		return err
	}
	if err := Start(host, role, token); err != nil {
		return err
	}
	// The name is held until the server notices that its old holder is gone.
	return WaitReady(ctx, host, server, finding.NameInUse)
}

// keepImages copies the archives into the lab, for hosts that are reimaged later.
func keepImages(l *lab.Lab, paths []string) error {
	if err := os.Mkdir(l.InDir("images"), 0o700); err != nil {
		return err
	}
	for i, path := range paths {
		// Archives from different folders may share a name.
		kept := l.InDir("images", fmt.Sprintf("%d-%s", i+1, filepath.Base(path)))
		if err := copyFile(path, kept); err != nil {
			return state.ExplainWrite(kept, err)
		}
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func installImages(host *lab.Host) error {
	entries, err := os.ReadDir(host.Lab().InDir("images"))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := AddImage(host, host.Lab().InDir("images", entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// AddImage puts an archive of the real machine in the host's drop folder.
func AddImage(host *lab.Host, archive string) error {
	return host.CopyIn(archive, filepath.Join(state.NewPaths(state.DefaultDataDir).Images(), filepath.Base(archive)))
}
