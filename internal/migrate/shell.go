package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"muster/internal/finding"
)

// shell runs scripts as root on a node. Values go in as arguments, and never into a script's text.
type shell struct {
	node string
	// argv leads up to the script.
	argv []string
}

const searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin"

func localShell(node string) *shell { return &shell{node, []string{"/bin/sh", "-ec"}} }

func (s *shell) run(ctx context.Context, in io.Reader, out io.Writer, script string, args ...string) error {
	argv := slices.Concat(s.argv, []string{"export LC_ALL=C PATH=" + searchPath + "\n" + script, "sh"}, args)
	if in == nil {
		argv = slices.DeleteFunc(argv, func(word string) bool { return word == "--stdin" })
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = in, out, &complaints, 5*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The kernel sends the parent-death signal when the forking thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if err == nil || cmd.ProcessState != nil && cmd.ProcessState.Success() || ctx.Err() != nil {
		return ctx.Err()
	}
	said := strings.Join(strings.Fields(complaints.String()), " ")
	if strings.Contains(said, "No space left") {
		return finding.New(finding.DiskFull, "a disk of %s is full", s.node).With("error", "%.400s", said).WithFix("free some space there, and run the command again")
	}
	return finding.New(finding.MigrationBlocked, "a step on %s has failed", s.node).With("error", "%v: %.400s", err, said)
}

func (s *shell) output(ctx context.Context, script string, args ...string) (string, error) {
	var out strings.Builder
	err := s.run(ctx, nil, &out, script, args...)
	return strings.TrimSpace(out.String()), err
}

// pour gives one script's output to another, on another node.
func pour(ctx context.Context, from *shell, reading []string, to *shell, writing []string) error {
	in, out := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := from.run(ctx, nil, out, reading[0], reading[1:]...)
		sent <- err
		_ = out.Close()
	}()
	err := to.run(ctx, in, nil, writing[0], writing[1:]...)
	select {
	case sendErr := <-sent:
		return cmp.Or(sendErr, err)
	default:
		_ = in.Close()
		return cmp.Or(err, <-sent)
	}
}

// helperNamespace has a pod on each node whose folders are needed. It runs the node's own shell, so any image that the node has will do.
const helperNamespace = "muster-migration"

func helperOn(node object, image string) object {
	pod := newObject(pods, helperNamespace, fmt.Sprintf("node-%.6x", sha256.Sum256([]byte(node.GetName()))))
	folders := []string{"/", "/bin", "/lib", "/usr"}
	if text(node.Object, "status", "nodeInfo", "architecture") == "amd64" {
		folders = append(folders, "/lib64")
	}
	var volumes, mounts []any
	for _, folder := range folders {
		name := cmp.Or(folder[1:], "host")
		volumes, mounts = append(volumes, fields{"name": name, "hostPath": fields{"path": folder}}), append(mounts, fields{"name": name, "mountPath": "/" + name})
	}
	pod.Object["spec"] = fields{
		"nodeName": node.GetName(), "hostNetwork": true, "automountServiceAccountToken": false, "terminationGracePeriodSeconds": int64(1),
		"tolerations": []any{fields{"operator": "Exists"}}, "volumes": volumes,
		"containers": []any{fields{
			"name": "shell", "image": image, "imagePullPolicy": "IfNotPresent", "volumeMounts": mounts, "workingDir": "/",
			"command": []any{"/bin/sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"}, "env": []any{fields{"name": "PATH", "value": searchPath}},
			"securityContext": fields{"privileged": true, "runAsUser": int64(0)},
		}},
	}
	return pod
}

// imageOn prefers the sandbox's, which a Node's status lists only if it has few others.
func imageOn(node object, running []object, otherwise string) string {
	for _, image := range parts(node.Object, "status", "images") {
		for _, name := range texts(image, "names") {
			if strings.Contains(name, "pause") && !strings.Contains(name, "@") {
				return name
			}
		}
	}
	for _, pod := range running {
		if containers := parts(pod.podSpec(), "containers"); pod.podSpec()["nodeName"] == node.GetName() && pod.has("Ready") && len(containers) > 0 {
			return text(containers[0], "image")
		}
	}
	return otherwise
}

// shellOn starts a helper, or finds that of an earlier run.
func (c *cluster) shellOn(ctx context.Context, kubectl string, node object, image string) (*shell, error) {
	const patience = 90 * time.Second
	namespace, account, pod := newObject(namespaces, "", helperNamespace), newObject(builtIn("", "serviceaccounts", "ServiceAccount"), helperNamespace, "default"), helperOn(node, image)
	namespace.SetLabels(map[string]string{"pod-security.kubernetes.io/enforce": "privileged"})
	sh := &shell{node.GetName(), []string{kubectl, "--kubeconfig", c.kubeconfig, "--cache-dir=", "exec", "--stdin", "--namespace", helperNamespace, pod.GetName(), "--", "chroot", "/host", "/bin/sh", "-ec"}}
	obstacles, err := await(ctx, patience, func() ([]string, error) {
		for _, o := range []object{namespace, account, pod} {
			// The namespace of an earlier run may still be on its way out.
			if _, err := c.create(ctx, o, fieldManager); err != nil && !apierrors.IsAlreadyExists(err) {
				return []string{err.Error()}, nil
			}
		}
		now, err := c.get(ctx, pod)
		if err != nil {
			return []string{err.Error()}, nil
		}
		if !now.has("Ready") || now.GetDeletionTimestamp() != nil {
			return []string{fmt.Sprint(text(now.Object, "status", "phase"), " ", field(append(parts(now.Object, "status", "containerStatuses"), nil)[0], "state"))}, nil
		}
		if _, err := sh.output(ctx, "command -v tar find stat awk du df"); err != nil {
			return []string{strings.Join(strings.Fields(finding.From(err).Text()), " ")}, nil
		}
		return nil, nil
	})
	if err == nil && len(obstacles) > 0 {
		err = finding.New(finding.MigrationBlocked, "the folders of %s in %s cannot be reached", node.GetName(), c.title).With("cause", "%.500s", obstacles[0]).
			With("needed", "a privileged pod in the namespace %s, kubectl exec into it, and sh and tar on the node", helperNamespace).
			WithFix("allow that, and run the command again")
	}
	return sh, err
}

// dismissHelpers returns once they are gone.
func (c *cluster) dismissHelpers(ctx context.Context) error {
	const patience = time.Minute
	if err := c.stopPods(ctx, []string{helperNamespace}, patience, func(object) bool { return true }); err != nil {
		return err
	}
	return c.remove(ctx, newObject(namespaces, "", helperNamespace))
}
