package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/lab"
	"muster/internal/latest"
	"muster/test/peer"
	"muster/test/workload/image"
)

// copyAllowance is what a volume's backup, restore or move may add to Muster's memory on a machine, in MiB.
const copyAllowance = 96

// content is what a volume holds: files of random bytes, all of one size.
type content struct {
	name        string
	files, size int
}

var oneGigabyte, tenGigabytes, smallFiles = content{"1gb", 10, 100_000_000}, content{"10gb", 100, 100_000_000}, content{"100k-files", 100_000, 4000}

// fill makes the files in the working directory. change overwrites a hundredth: one piece of each large file, or every hundredth small one.
func (c content) fill() string {
	return fmt.Sprintf(`openssl enc -aes-128-ctr -pbkdf2 -k "$PWD" </dev/zero 2>/dev/null | head -c %d | split -a 6 -d -b %d - f`, c.files*c.size, c.size)
}

func (c content) change() string {
	if c.files > 1000 {
		return fmt.Sprintf(`for file in f*00; do head -c %d /dev/urandom >"$file"; done`, c.size)
	}
	return fmt.Sprintf(`for file in f*; do dd if=/dev/urandom of="$file" bs=%d seek=37 count=1 iflag=fullblock conv=notrunc status=none; done`, c.size/100)
}

// volumeRound is a server that keeps the backups, and two agents.
type volumeRound struct {
	*round
	server, from, to *lab.Host
	// rsyncd is the URL of a folder on to.
	rsyncd string
}

func volumesOf(all ...content) story {
	return func(ctx context.Context, r *round) (err error) {
		v := volumeRound{round: r}
		if v.server, err = r.startLoneServer(ctx); err != nil {
			return err
		}
		from, fromErr := r.addSite(ctx, v.server, "a1")
		to, err := r.addSite(ctx, v.server, "a2")
		if err = errors.Join(fromErr, err); err != nil {
			return err
		}
		address, err := peer.AddressOf(to.Host)
		v.from, v.to, v.rsyncd = from.Host, to.Host, "rsync://"+netip.AddrPortFrom(address, 873).String()+"/copied"
		err = errors.Join(err, to.Service("rsyncd").Start([]string{"sh", "-ec", `mkdir /var/lib/copied
			printf '[copied]\npath = /var/lib/copied\nread only = no\nuid = 0\ngid = 0\nreverse lookup = no\n' >/root/rsyncd.conf
			exec rsync --daemon --no-detach --config /root/rsyncd.conf`}))
		for _, c := range all {
			if err == nil {
				err = v.measure(ctx, c)
			}
		}
		return err
	}
}

func (r *round) apply(ctx context.Context, server *lab.Host, manifest string) error {
	cmd := server.Command(ctx, append(r.subject.kubectl(), "apply", "-f", "-")...)
	cmd.Stdin = strings.NewReader(manifest)
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	return nil
}

func (v volumeRound) measure(ctx context.Context, c content) error {
	claim := "v" + c.name
	user := `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + claim + `, annotations: {muster/backup: "false"}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: ` + claim + `}, spec: {terminationGracePeriodSeconds: 1, volumes: [{name: data, persistentVolumeClaim: {claimName: ` + claim + `}}],
  affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a1]}]}}]}},
  containers: [{name: c, image: "` + image.Name + `", volumeMounts: [{name: data, mountPath: /data}]}]}}`
	api, err := v.subject.openAPI(v.server)
	if err != nil {
		return err
	}
	defer api.Close()
	running := func() error { return podRunning(ctx, api, claim) }
	if _, err := v.elapsed(ctx, claim, v.from, func() error { return v.apply(ctx, v.server, "---\n"+user) }, running); err != nil {
		return err
	}
	repository, stopRepository, err := v.startRepository()
	if err != nil {
		return err
	}
	defer func() { _ = stopRepository() }()
	inVolume := func(script string) func() error {
		return func() error {
			_, err := v.from.Output(ctx, "sh", "-ec", "export RESTIC_PASSWORD=bench RESTIC_REPOSITORY="+repository+"; cd /var/lib/muster/storage/*_"+claim+"; "+script)
			return err
		}
	}
	onTarget := func(script string) func() error {
		return func() error { _, err := v.to.Output(ctx, "sh", "-ec", script); return err }
	}
	var job volumes.Job
	ours := func(figure string, args ...string) func() error {
		return func() error { return v.timeJob(ctx, figure+"/"+c.name, &job, append(args, claim)...) }
	}
	theirs := func(figure, who, script string) func() error {
		return func() error {
			took, err := v.elapsed(ctx, figure, v.from, inVolume(script))
			v.results.add(figure+"/"+c.name, "s", who, took.Seconds())
			return err
		}
	}
	record := func(figure, unit string, limit float64, sample func() float64) func() error {
		return func() error {
			v.results.add(figure+"/"+c.name, unit, v.subject.name(), sample())
			v.results.setLimit(figure+"/"+c.name, limit)
			return nil
		}
	}
	var stoppedAt time.Time
	for _, step := range []func() error{
		inVolume(c.fill() + "; restic init --quiet"),
		ours("volume-backup", "backup"), theirs("volume-backup", "restic", "restic backup --quiet ."),
		inVolume(c.change()),
		ours("volume-backup-again", "backup"), theirs("volume-backup-again", "restic", "restic backup --quiet ."),
		record("volume-sent-again", "%", 3, func() float64 { return 100 * float64(job.Sent) / float64(job.Bytes) }),
		record("volume-backup-pause", "s", 1, func() float64 { return job.Pause }),
		theirs("volume-restore", "restic", "restic restore --quiet latest --target /var/lib/restored; sync -f /var/lib/restored"),
		inVolume("rm -r /var/lib/restored"), stopRepository,
		ours("volume-restore", "restore", "--yes", "--to", "a2", "--as", "copy-"+claim),
		onTarget("find /var/lib/muster/storage/*_copy-" + claim + " -mindepth 1 -delete"),
		theirs("volume-move", "rsync", "rsync --archive --hard-links --sparse --xattrs . "+v.rsyncd+"; sync -f ."),
		onTarget("find /var/lib/copied -mindepth 1 -delete"),
		ours("volume-move", "move", "--yes", "--to", "a2"),
		func() error {
			stoppedAt = time.Now().Add(-time.Duration(job.Pause * float64(time.Second)))
			for err := running(); err != nil; err = running() {
				if !latest.Sleep(ctx, pollInterval) || time.Since(stoppedAt) > waitLimit {
					return err
				}
			}
			return nil
		},
		record("volume-move-pause", "s", 10, func() float64 { return time.Since(stoppedAt).Seconds() }),
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// startRepository gives restic one on the server.
func (v volumeRound) startRepository() (url string, stop func() error, _ error) {
	path, pathErr := os.MkdirTemp(v.lab.InDir(), "restic")
	folder, folderErr := os.OpenRoot(path)
	address, addressErr := peer.AddressOf(v.server)
	listener, err := v.server.Listen("tcp", netip.AddrPortFrom(address, 0).String())
	if err = errors.Join(pathErr, folderErr, addressErr, err); err != nil {
		return "", nil, err
	}
	return "rest:http://" + listener.Addr().String(), serveRestic(listener, folder), nil
}

// timeJob records the time of a job, and the most that Muster's memory grows meanwhile on any of the three machines.
func (v volumeRound) timeJob(ctx context.Context, figure string, job *volumes.Job, args ...string) error {
	growth := watchMemory(ctx, v.server, v.from, v.to)
	err := v.timed(ctx, figure, v.server, func() error {
		said, err := v.server.Output(ctx, append([]string{"muster", "volume"}, append(args, "-o", "json")...)...)
		return errors.Join(err, json.Unmarshal([]byte(said), job))
	})
	v.results.add(figure+"-memory", "MiB", v.subject.name(), growth())
	v.results.setLimit(figure+"-memory", copyAllowance)
	return err
}

// lostNode cuts the node that answers for a Service's address, and that has one of its two pods and the only pod of another Deployment.
func lostNode(ctx context.Context, r *round) error {
	server, err := r.startLoneServer(ctx)
	if err != nil {
		return err
	}
	address := lab.LAN.Numbered(lab.Family(r.family), 250)[0]
	_, poolErr := server.Output(ctx, "muster", "config", "set", "load-balancer-pool", netip.PrefixFrom(address, address.BitLen()).String())
	doomed, err := r.addSite(ctx, server, "a1")
	if err = errors.Join(poolErr, err); err != nil {
		return err
	}
	const template = `spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: c, image: "` + image.Name + `"}]}}}}`
	client := http.Client{Timeout: 200 * time.Millisecond, Transport: &http.Transport{DialContext: server.Dial, DisableKeepAlives: true}}
	answers := func() error {
		response, err := client.Get("http://" + netip.AddrPortFrom(address, 80).String())
		if err == nil {
			err = response.Body.Close()
		}
		return err
	}
	says := func(text string, args ...string) func() error {
		return func() error {
			said, err := server.Output(ctx, append([]string{"muster", "kubectl", "get"}, args...)...)
			if err == nil && strings.TrimSpace(said) != text {
				err = errors.New(said)
			}
			return err
		}
	}
	serving := func(service, nodes string) func() error {
		return says(nodes, "endpointslices", "-l", "kubernetes.io/service-name="+service, "-o", "jsonpath={.items[0].endpoints[?(@.conditions.ready==true)].nodeName}")
	}
	if _, err := r.elapsed(ctx, "the Services", server, func() error {
		return r.apply(ctx, server, fmt.Sprintf("---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %[1]s}, "+template, "web")+
			fmt.Sprintf("\n---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, "+template, "lone")+
			"\n---\n{apiVersion: v1, kind: Service, metadata: {name: lone}, spec: {selector: {app: lone}, ports: [{port: 8080}]}}"+
			"\n---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}")
	}, serving("lone", "a1"), answers); err != nil {
		return err
	}
	if _, err := r.addSite(ctx, server, "a2"); err != nil {
		return err
	}
	latest.Sleep(ctx, quietSpell)
	var cutAt time.Time
	begin := func() error { cutAt = time.Now(); return doomed.Cut() }
	for _, step := range []struct {
		figure string
		limit  float64
		holds  func() error
	}{{"lost/address-answers", 3, answers}, {"lost/leaves-services", 10, serving("lone", "")}, {"lost/pod-runs-elsewhere", 60, serving("lone", "a2")}} {
		if _, err := r.elapsed(ctx, step.figure, server, begin, step.holds); err != nil {
			return err
		}
		r.results.add(step.figure, "s", r.subject.name(), time.Since(cutAt).Seconds())
		r.results.setLimit(step.figure, step.limit)
		begin = nothing
	}
	return nil
}
