// Package helm carries out one install, upgrade or uninstall with Helm's library.
// It reads a request from standard input, and writes a reply to standard output.
package helm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"
)

// Name is the argv[0] that selects Main.
const Name = "helm-action"

const (
	mostRequestBytes = 32 << 20
	mostMemory       = 2 << 30
)

// request and reply mirror the types of the same names in the supervisor's package charts.
type request struct {
	Kubeconfig string
	// Scratch is an empty folder that the supervisor removes afterwards.
	Scratch string

	Release, Namespace string
	// Owner is the HelmChart's namespace, and Digest stands for all that it asks for.
	Owner, Digest                             string
	Uninstall, CreateNamespace, TakeOwnership bool
	Timeout                                   time.Duration
	// FailurePolicy is retry, abort or reinstall.
	FailurePolicy string
	// Keep are the kinds that an upgrade never deletes.
	Keep []object

	Source source
	// Values are laid over one another in order, and Set over them all.
	Values []valuesFile
	Set    map[string]any
}

type source struct {
	Chart, Repo, Version string
	Content              []byte

	Username, Password, IdentityToken              string
	PassCredentials, InsecureSkipVerify, PlainHTTP bool
	// All three are PEM.
	Authorities, Certificate, Key string
}

type valuesFile struct {
	Name, Text string
	Secret     bool
}

type reply struct {
	// Action is what was done or tried: install, upgrade or uninstall. It is empty if there was nothing to do.
	Action   string
	Revision int
	Version  string
	Error    string
	// Spared are the objects of the kinds to keep that the release has lost, and Held those that it has.
	Spared, Held []object
}

// Main serves the one request.
func Main() {
	confine()
	// Given the chance, Helm marks an interrupted release as failed.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	j := &job{}
	err := json.NewDecoder(io.LimitReader(os.Stdin, mostRequestBytes)).Decode(&j.request)
	if err == nil {
		err = j.run(ctx)
	}
	if err != nil {
		j.reply.Error = j.secrets.strike(err.Error())
	}
	if err := json.NewEncoder(os.Stdout).Encode(j.reply); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// confine makes a chart that eats memory end this process, and not etcd. Each
// step is a precaution, so its failure stops nothing.
func confine() {
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	_ = syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: mostMemory, Max: mostMemory})
	debug.SetMemoryLimit(mostMemory / 2)
}
