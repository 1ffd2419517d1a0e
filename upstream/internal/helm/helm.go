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

	"muster/contract"
)

const (
	mostRequestBytes = 32 << 20
	mostMemory       = 2 << 30
)

// Main serves the one request.
func Main() {
	confine()
	// Given the chance, Helm marks an interrupted release as failed.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	j := &job{}
	err := json.NewDecoder(io.LimitReader(os.Stdin, mostRequestBytes)).Decode(&j.HelmRequest)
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
	_ = os.WriteFile("/proc/self/comm", []byte(contract.HelmProgram), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	_ = syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: mostMemory, Max: mostMemory})
	debug.SetMemoryLimit(mostMemory / 2)
}
